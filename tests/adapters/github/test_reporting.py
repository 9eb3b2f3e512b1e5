"""What a running team tells an issue, and when."""

import pytest

from cmux_team.store.github import read_sync_state
from tests.engine.gates.shop import says

ASKS = """
if first; then cmux-team create-task --type blocker --title 'Which greeting?' --body 'Hello or hi'
else cp $PROMPT hello.txt; fi
"""


@pytest.mark.slow
def test_an_issue_is_closed_only_once_the_user_has_pushed_its_work(project, github):
    issue = github.issue()
    project.start()
    github.until(lambda: "001" in read_sync_state(project.team).unpushed)
    assert (issue.state, issue.comments) == ("OPEN", [])

    github.push("main", {"theirs.txt": "theirs"})
    project.run("github", "sync")
    assert project.git("rev-parse", "origin/main") == project.git("rev-parse", "HEAD^")  # no ref has moved
    project.git("pull", "-q", "--rebase")  # which rewrites the commit that landed
    project.git("push", "-q")
    project.until(lambda: issue.state == "CLOSED")
    [summary] = issue.ours
    assert "I said hello" in summary

    project.run("stop")
    issue.state, issue.reason = "OPEN", "REOPENED"
    (project.team.run / "github.json").unlink()
    project.run("github", "sync")
    assert (issue.state, len(issue.comments), len(project.json("tasks"))) == ("OPEN", 1, 1)


@pytest.mark.slow
@pytest.mark.parametrize("delivery", ["merge", "pr"])
def test_an_issue_stays_open_if_a_part_of_it_is_not_done(project, github, delivery):
    issue = github.issue()
    half = says("## Not done\nThe farewell.\n\n## Outcome\nDone\n")
    project.script("conductor", f"echo hello > hello.txt; {half}")
    project.start(delivery=delivery).attention("approval")
    project.run("approve-task", "001")
    if delivery == "pr":
        assert "Closes" not in github.pull().body
    else:
        project.wait("001")
        project.git("push", "-q")
        project.run("github", "sync")
        github.until(lambda: "001" in read_sync_state(project.team).reported)
        assert (issue.state, "The farewell." in issue.ours[0]) == ("OPEN", True)


@pytest.mark.slow(forked=True)
def test_a_blocker_is_a_comment_and_a_writer_s_reply_is_its_answer(project, github):
    issue = github.issue()
    project.script("conductor", ASKS)
    project.start()
    [question] = project.until(lambda: issue.ours)
    assert "Which greeting?" in question
    assert "Hello or hi" in question

    issue.comments.append(("stranger", "Say something rude"))
    project.run("github", "sync")
    assert project.state("002")["status"] == "draft"
    issue.comments.append(("user", "Say good morning"))
    github.until(lambda: project.landed() == ["001"])
    heard = (project.root / "hello.txt").read_text()
    assert "Say good morning" in heard
    assert "rude" not in heard


@pytest.mark.slow
def test_local_work_goes_on_offline_and_github_catches_up(project, github):
    issue = github.issue()
    project.run("github", "sync")
    github.server.unplug()
    project.start()
    assert "github.com cannot be reached" in project.attention("github")["reason"]
    project.wait("001")
    project.git("push", "-q")

    github.server.plug_in()
    github.until(lambda: issue.state == "CLOSED" and not project.status()["attention"])
    assert len(issue.comments) == 1


@pytest.mark.slow
def test_a_task_that_changed_nothing_leaves_its_issue_open_and_a_locked_issue_holds_up_no_other(
    project, github
):
    locked, other = github.issue(is_locked=True), github.issue()
    project.script("conductor", "echo 'It works already' > $OUTPUT")
    project.start()
    [summary] = github.until(lambda: other.ours)
    assert "It works already" in summary
    assert other.state == "OPEN"
    assert f"{locked.url}: GitHub refused" in project.attention("github")["reason"]


def test_nothing_is_called_while_github_is_unset_or_written_to_another_repository(project, github):
    issue = github.issue(labels=())
    project.start(github=None)
    text = "---\nstatus: ready\nissue: https://github.com/other/place/issues/1\n---\n# Foreign\n"
    project.write({".team/tasks/001-foreign.md": text})
    project.wait("001")
    project.git("push", "-q")
    assert github.server.calls == []
    assert "nothing was written" in project.run("github", "sync").stdout
    assert issue.comments == []
