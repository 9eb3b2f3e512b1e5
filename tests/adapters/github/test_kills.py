"""A kill in the middle of each write to GitHub repeats none of them."""

import time

import pytest

from tests.support.github_replies import PROJECT

ASKS = "if first; then cmux-team create-task --type blocker --title 'Which?'; else echo hi > hello.txt; fi"
GAP = "printf '## Verdict\\nChanges Requested\\n### Gap: No farewell\\nAdd one.\\n' > $OUTPUT"
MOMENTS = ["lost", "in flight"]  # the write never arrives; or it does, and its reply is heard by nobody


def kill_manager_at_each_write(project, github, moment):
    """Returns the writes that have met a kill, the killed pids, and whether a new manager runs.

    A write is known by its name and its turn.
    """
    met, done, killed = [], [], []

    def is_back():
        return project.status()["manager"]["pid"] not in (None, *killed)

    def around(name, do):
        if (write := (name, done.count(name))) in met:
            done.append(name)
            return do()
        met.append(write)
        killed.append(project.kill_manager())
        if moment == "lost":
            return None
        done.append(name)
        github.local.until(is_back)
        time.sleep(1)  # a slow network: the successor has its chance to write the same again
        return do()

    github.server.around_write = around
    return met, killed, is_back


@pytest.mark.parametrize("moment", MOMENTS)
@pytest.mark.slow
def test_a_killed_manager_repeats_no_comment_or_pull_request(project, github, moment):
    met, killed, is_back = kill_manager_at_each_write(project, github, moment)
    issue = github.issue()
    project.script("conductor", ASKS)
    project.start(delivery="pr")
    github.until(lambda: issue.ours)
    issue.comments.append(("writer", "That one"))
    github.merge(github.pull())
    github.until(lambda: issue.state == "CLOSED" and len(killed) == 4 and is_back())
    project.run("github", "sync")

    assert [name for name, _ in met] == ["AddComment", "CreatePullRequest", "AddComment", "CloseIssue"]
    assert (len(issue.ours), len(github.pulls), len(project.json("tasks"))) == (2, 1, 2)


@pytest.mark.parametrize("moment", MOMENTS)
@pytest.mark.slow
def test_a_review_files_its_gap_once_though_the_manager_is_killed(project, github, moment):
    github.project.append(github.issue(labels=(), state="CLOSED"))
    project.script("reviewer", GAP)
    project.start(github=None)
    met, _, _ = kill_manager_at_each_write(project, github, moment)
    project.run("review", "--project", PROJECT)

    assert [name for name, _ in met] == ["CreateIssue", "AddProjectV2ItemById"]
    assert [issue.title for issue in github.project[1:]] == ["No farewell"]
    assert (len(github.issues), len(project.prompts("001-reviewer")), len(project.json("tasks"))) == (2, 1, 1)
