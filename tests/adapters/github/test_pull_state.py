"""What is read from a pull request through the real `gh`: CI, branch rules and GitHub's merge queue."""

import pytest

from cmux_team.adapters.github.pulls import failed_checks, open_pull, read_pull
from cmux_team.adapters.github.session import Session
from cmux_team.errors import ToolError
from cmux_team.model.settings import Settings
from tests.support.github_server import forbidden


@pytest.fixture
def session(project, github):
    return Session(project.team, Settings())


@pytest.fixture
def pull(github):
    github.git("branch", "work", "main")
    return github.open_pull("Work", "", "work", "main")


def failures(session, pull, seen=()):
    return failed_checks(session, read_pull(session, pull.url), seen)


def test_a_log_with_terminal_escapes_arrives_as_plain_text(github, session, pull):
    colour = "\x1b[1;31mFAILED\x1b[0m\x1b(B\x1b[K \x1b[?25l"
    link = "\x1b]8;;file:///a.py\x1b\\test_greeting\x1b]8;;\x07"
    github.run_ci(pull, "FAILURE", f"\ufeff2026-01-05T10:00:00.0Z {colour}{link}\n##[error]Exit 1\nCleaning")
    [report] = failures(session, pull).values()
    assert report.endswith("\nFAILED test_greeting\n##[error]Exit 1")


def test_a_job_that_timed_out_is_a_failure_and_one_that_a_person_cancelled_is_not(github, session, pull):
    github.run_ci(pull, "CANCELLED", annotations=["The run was canceled by @writer."])
    assert failures(session, pull) == {}
    timeout = "The job has exceeded the maximum execution time of 5m0s"
    github.run_ci(pull, "CANCELLED", "test_slow ...", annotations=["The operation was canceled.", timeout])
    [report] = failures(session, pull).values()
    assert report.startswith("tests: timed out\n")
    assert report.endswith("test_slow ...")


def test_it_is_behind_only_where_github_requires_the_base_and_it_is_not_queued(github, session, pull):
    github.push("main", {"theirs.txt": "theirs"})
    assert not read_pull(session, pull.url).is_behind
    github.requires_up_to_date = True
    assert read_pull(session, pull.url).is_behind
    pull.is_queued = True
    assert not read_pull(session, pull.url).is_behind


@pytest.mark.slow(forked=True)
def test_a_blocked_pull_request_says_what_a_person_must_do(github, session, pull):
    assert read_pull(session, pull.url).obstacle == ""
    pull.is_blocked = True
    reasons = {None: "A rule of main", "CHANGES_REQUESTED": "review it again", "REVIEW_REQUIRED": "approving"}
    for pull.review_decision, reason in reasons.items():
        assert reason in read_pull(session, pull.url).obstacle
    pull.is_draft = True
    assert "ready for review" in read_pull(session, pull.url).obstacle


@pytest.mark.parametrize("conclusion", [None, "FAILURE"])
def test_running_or_red_ci_is_no_obstacle_although_github_says_blocked(github, session, pull, conclusion):
    pull.is_blocked = True
    github.run_ci(pull, conclusion)
    assert read_pull(session, pull.url).obstacle == ""


@pytest.mark.slow(forked=True)
def test_a_failure_in_github_s_merge_queue_is_reported_once_and_not_after_a_push(github, session, pull):
    github.run_ci(pull, "SUCCESS")
    github.remove_from_queue(pull, "failed_checks", log="FAILED test_together")
    reports = failures(session, pull)
    [report] = reports.values()
    assert report.startswith("In GitHub's merge queue")
    assert report.endswith("FAILED test_together")
    assert failures(session, pull, seen=reports) == {}

    github.push("work", {"fix.txt": "fixed"})
    assert failures(session, pull) == {}
    assert "(failed checks). Add it to the queue again." in read_pull(session, pull.url).obstacle
    pull.is_queued = True
    assert read_pull(session, pull.url).obstacle == ""


def test_a_removal_by_a_person_or_by_the_merge_is_no_failure(github, session, pull):
    github.remove_from_queue(pull, "manual", log="An optional job failed")
    assert failures(session, pull) == {}
    assert "(manual)" in read_pull(session, pull.url).obstacle
    github.remove_from_queue(pull, "merged")
    assert read_pull(session, pull.url).obstacle == ""


def test_a_token_that_may_not_read_ci_still_follows_the_pull_request(github, session, pull):
    error = forbidden("repository", "pullRequest", "statusCheckRollup")
    github.server.rewrite["Pull"] = lambda reply: reply.update(errors=[error])
    assert "needs this permission: Checks and Commit statuses" in read_pull(session, pull.url).obstacle
    github.merge(pull)
    merged = read_pull(session, pull.url)
    assert (merged.state, merged.obstacle) == ("MERGED", "")


def test_readable_checks_are_reported_and_then_the_permission_for_the_others(github, session, pull):
    def hide_check_run(reply):
        reply["data"]["node"]["contexts"]["nodes"][0] = None
        reply["errors"] = [forbidden("node", "contexts", "nodes", 0)]

    github.server.rewrite["Checks"] = hide_check_run
    github.run_ci(pull, "FAILURE")
    github.checks[pull.last_head][1]["state"] = "FAILURE"
    assert failures(session, pull) == {"SC_1": "lint: failure"}
    with pytest.raises(ToolError, match="needs this permission: Checks"):
        failures(session, pull, seen={"SC_1"})


@pytest.mark.slow(forked=True)
def test_a_refused_log_or_write_names_the_permission(github, session, pull):
    github.run_ci(pull, "FAILURE")
    github.rest = lambda _: (403, {"X-Accepted-GitHub-Permissions": "actions=read"}, {"message": "No"})
    [report] = failures(session, pull).values()
    assert "needs this permission: actions=read" in report

    pull.state = "CLOSED"
    refusal = {"data": {"createPullRequest": None}, "errors": [forbidden("createPullRequest")]}
    github.server.rewrite["CreatePullRequest"] = lambda reply: reply.update(refusal)
    with pytest.raises(ToolError, match=r"needs this permission: Pull requests \(write\)"):
        open_pull(session, "marker", branch="work", base="main", title="Work", body="")
