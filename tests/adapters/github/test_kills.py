"""A kill in the middle of each write to GitHub repeats none of them."""

import time

import pytest

from tests.support.github_replies import PROJECT

ASKS = "if first; then cmux-team create-task --type blocker --title 'Which?'; else echo hi > hello.txt; fi"
GAP = "printf '## Verdict\\nChanges Requested\\n### Gap: No farewell\\nAdd one.\\n' > $OUTPUT"
MOMENTS = ["lost", "in flight"]  # the write never arrives; or it does, and its reply is heard by nobody


def kill_at_each_write(github, moment, kill, is_back=lambda: True):
    """Returns the list of writes that have met a kill. A write is known by its name and its turn."""
    met, done = [], []

    def around(name, do):
        if (write := (name, done.count(name))) in met:
            done.append(name)
            return do()
        met.append(write)
        kill()
        if moment == "lost":
            return None
        done.append(name)
        github.local.until(is_back)
        time.sleep(1)  # a slow network: the successor has its chance to write the same again
        return do()

    github.server.around_write = around
    return met


@pytest.mark.parametrize("moment", MOMENTS)
@pytest.mark.slow
def test_a_killed_manager_repeats_no_comment_or_pull_request(project, github, moment):
    killed = []

    def is_back():
        return project.status()["manager"]["pid"] not in (None, *killed)

    met = kill_at_each_write(github, moment, lambda: killed.append(project.kill_manager()), is_back)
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
    killed = []

    def is_back():
        return project.status()["manager"]["pid"] not in (None, *killed)

    met = kill_at_each_write(github, moment, lambda: killed.append(project.kill_manager()), is_back)
    project.run("review", "--project", PROJECT)

    assert [name for name, _ in met] == ["CreateIssue", "AddProjectV2ItemById"]
    assert [issue.title for issue in github.project[1:]] == ["No farewell"]
    assert (len(github.issues), len(project.prompts("001-reviewer")), len(project.json("tasks"))) == (2, 1, 1)
