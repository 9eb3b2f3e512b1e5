"""`github sync`: issues in, one task each."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.github_replies import PROJECT
from tests.support.github_server import forbidden


def sync(project, code=0, **options):
    return project.run("github", "sync", code=code, **options)


def titles(project):
    return [task["title"] for task in project.json("tasks")]


@pytest.mark.slow(forked=True)
def test_a_project_of_250_issues_is_synced_whole_and_once(project, github):
    issues = [github.issue(f"Issue {number}", labels=()) for number in range(250)]
    draft, hidden = {}, None
    others = [github.issue(state="CLOSED"), github.issue(repository="R_other"), draft, hidden]
    github.project += [*issues[:120], *others, *issues[120:]]
    project.configure(github={"project": PROJECT})
    with ThreadPoolExecutor() as pool:
        both = list(pool.map(lambda _: project.json("github", "sync")["created"], range(2)))

    assert len(both[0] + both[1]) == 250
    assert titles(project) == [issue.title for issue in issues]
    assert len(project.json("tasks", "--status", "ready")) == 250
    github.server.calls.clear()
    assert sync(project).stdout == "Nothing is new.\n"
    assert github.server.calls == ["ProjectItems"] * 3 + ["RepositoryId"]


@pytest.mark.slow(forked=True)
def test_an_issue_never_gets_a_second_task(project, github):
    github.issue("Deleted")
    github.project.append(github.issue("Labelled and on the Project"))
    github.issue("Not chosen", labels=("other",))
    project.configure(github={"label": "team", "project": PROJECT})
    sync(project)
    project.run("delete-task", 2)
    sync(project)
    shutil.rmtree(project.team.run)  # what a fresh clone lacks
    project.team.state_file.unlink()
    sync(project)
    assert titles(project) == ["Labelled and on the Project"]


def test_a_renamed_repository_keeps_its_tasks(project, github):
    github.issue()
    sync(project)
    github.names.append("acme/gadgets")
    assert project.json("github", "sync")["created"] == []


def test_issue_text_is_quoted_and_only_writers_are_heard(project, github):
    body = "---\r\nstatus: closed\r\n---\r\n```\r\n{uv-url} $(date) 認証"
    issue = github.issue('A: "title"\n# of two lines', body)
    issue.comments += [("stranger", "Noise")] * 100
    issue.comments += [(None, "Noise"), ("helper[bot]", "Noise"), ("writer", "Use the short form")]
    sync(project)

    [task] = project.json("tasks")
    text = (project.root / task["file"]).read_text()
    assert (task["title"], task["status"]) == ('A: "title" # of two lines', "ready")
    assert body.replace("\r", "") + "\n````\n" in text
    assert "writer wrote:\nUse the short form" in text
    assert "Noise" not in text


def test_a_task_does_not_start_once_its_issue_is_closed_or_unlabelled(project, github):
    closed, unlabelled, _ = (github.issue() for _ in range(3))
    sync(project)
    closed.state, unlabelled.labels = "CLOSED", ()
    sync(project)
    assert [task["status"] for task in project.json("tasks")] == ["aborted", "draft", "ready"]


@pytest.mark.parametrize("secondary", [False, True])
def test_no_call_is_made_until_a_rate_limit_lifts(project, github, secondary):
    github.server.limit(1000, secondary=secondary)
    for _ in range(2):
        assert "rate limit is reached. It lifts at" in sync(project, 1).stderr
    assert len(github.server.calls) == 1


@pytest.mark.slow(forked=True)
def test_the_sync_catches_up_once_the_rate_limit_has_lifted(project, github):
    github.issue("Later")
    github.server.limit(1, secondary=True)
    sync(project, 1)
    github.server.outage, lifted = None, time.time() + 1
    project.until(lambda: time.time() > lifted)
    assert "Later" in sync(project).stdout


@pytest.mark.slow(forked=True)
def test_each_failure_names_its_cause(project, github):
    assert "Run `gh auth login`" in sync(project, 1, env={"GH_TOKEN": ""}).stderr
    scopes = {"errors": [{"type": "INSUFFICIENT_SCOPES", "message": "It needs ['read:project']."}]}
    outages = {
        "Run `gh auth login`": (401, {}, {"message": "Bad credentials"}),
        "github.com cannot be reached": (502, {}, "Bad gateway"),
        "Something other than github.com answered": (200, {}, "<html>Log in to the network</html>"),
        "gh auth refresh --scopes project": (200, {}, scopes),
    }
    for cause, github.server.outage in outages.items():
        assert cause in sync(project, 1).stderr
    github.server.outage = None
    project.configure(github={"project": 6})
    assert "a Project of acme's" in sync(project, 1).stderr
    project.configure(github={"repo": "widgets"})
    assert "'widgets' does not name a repository" in sync(project, 1).stderr


def test_on_github_enterprise_each_remedy_names_the_repository_s_host(project, github):
    project.git("remote", "set-url", "origin", "git@git.acme.test:acme/widgets.git")
    assert '{"repo": "git.acme.test/acme/widgets"}' in sync(project, 1).stderr
    project.configure(github={"repo": "git.acme.test/acme/widgets", "label": "team"})
    login = "`gh auth login --hostname git.acme.test`"
    assert login in sync(project, 1, env={"GH_TOKEN": ""}).stderr
    github.server.outage = 401, {}, {"message": "Bad credentials"}
    assert login in sync(project, 1).stderr
    github.server.outage = 200, {}, {"errors": [{"type": "INSUFFICIENT_SCOPES", "message": "No."}]}
    assert "`gh auth refresh --scopes project --hostname git.acme.test`" in sync(project, 1).stderr
    github.server.outage = None
    github.issue("Internal")
    assert "Internal" in sync(project, env={"GH_ENTERPRISE_TOKEN": "dummy"}).stdout


def test_data_that_comes_with_errors_is_used_and_the_missing_permission_is_named(project, github):
    github.project += [github.issue("Readable"), github.issue("Deleted just now"), None]
    project.configure(github={"project": PROJECT})
    hidden = forbidden("repository", "owner", "projectV2", "items", "nodes", 2, "content")
    github.server.rewrite["ProjectItems"] = lambda reply: reply.update(errors=[hidden])

    def delete_second(reply):
        reply["data"]["nodes"][1] = None
        reply["errors"] = [{"type": "NOT_FOUND", "path": ["nodes", 1], "message": "Could not resolve."}]

    github.server.rewrite["Issues"] = delete_second
    assert "needs this permission: Issues (read)" in sync(project, 1).stderr
    assert titles(project) == ["Readable"]


def test_an_issue_that_the_token_may_not_read_is_not_taken_for_closed(project, github):
    issue = github.issue()
    sync(project)
    issue.labels = ()
    refusal = {"data": {"repository": {"issue": None}}, "errors": [forbidden("repository", "issue")]}
    github.server.rewrite["Issue"] = lambda reply: reply.update(refusal)
    assert "needs this permission: Issues (read)" in sync(project, 1).stderr
    assert project.state("001")["status"] == "ready"


def test_a_user_s_display_settings_do_not_reach_gh(project, github):
    github.issue("Plain")
    assert "Plain" in sync(project, env={"GH_FORCE_TTY": "80", "CLICOLOR_FORCE": "1", "DEBUG": "1"}).stdout


def test_a_task_s_agent_may_not_sync(project, github):
    assert "may not" in sync(project, 1, env={"CMUX_TEAM_AGENT_ID": "001-conductor"}).stderr
    assert github.server.calls == []


def test_doctor_says_whether_github_is_within_reach(project, github):
    assert "acme/widgets is within reach" in project.run("doctor").stdout
    assert "gh auth login" in project.run("doctor", env={"GH_TOKEN": ""}, code=1).stdout
