"""`iterate` and `review --project`."""

import pytest

from tests.support.github_replies import PROJECT

WRITES_ITS_OWN_FILE = "touch work-$CMUX_TEAM_TASK_ID"
WANTS_A_FAREWELL = r"""
cp .team/output/requirements.md $SCRATCH; ls > $SCRATCH/seen; echo scribble > README.md
if [ -e work-003 ]; then printf '## Verdict\nApproved\n' > $OUTPUT
else printf '### Gap: No farewell\nAdd one.\n## Verdict\nChanges Requested\n' > $OUTPUT; fi
"""


@pytest.fixture(autouse=True)
def _with_no_github_setting(project, github):
    project.start(github=None)


@pytest.mark.slow
def test_iterate_works_until_the_issue_is_done_within_its_limit_and_resumes(project, github):
    issue = github.issue(labels=())
    project.configure(max_attempts=1)
    project.script("conductor", "echo try $LAUNCH >> hello.txt; [ $LAUNCH = 3 ]")
    stopped = project.run("iterate", "--issue", 1, "--iterate-max", 2, code=1).stderr
    assert "Round 2 of at most 2" in stopped
    assert "not done after 2 rounds" in stopped

    assert "push it" in project.run("iterate", "--issue", 1).stdout
    assert (project.root / "hello.txt").read_text() == "try 1\ntry 2\ntry 3\n"
    project.git("push", "-q")
    assert "done and closed" in project.run("iterate", "--issue", 1).stdout
    assert (issue.state, len(issue.ours), project.landed()) == ("CLOSED", 1, ["001"])
    assert "closed already" in project.run("iterate", "--issue", 1).stdout


@pytest.mark.slow
def test_iterate_times_out_with_its_reason_and_refuses_what_is_not_there(project, github):
    github.issue()
    project.run("pause")
    assert "the pause to end" in project.run("iterate", "--issue", 1, "--timeout", 0, code=2).stderr
    assert "number of 7" in project.run("iterate", "--issue", 7, code=1).stderr
    assert "has no issue" in project.run("iterate", "--project", PROJECT, code=1).stderr
    project.run("iterate", code=64)


@pytest.mark.slow
def test_iterate_goes_round_a_project_again_on_the_gaps(project, github):
    github.project.append(github.issue("Greet", "Say hello and goodbye."))
    project.configure(delivery="branch")  # so the Reviewer needs more than the base
    project.script("conductor", WRITES_ITS_OWN_FILE)
    project.script("reviewer", WANTS_A_FAREWELL)
    assert "found no gap" in project.run("iterate", "--project", PROJECT).stdout

    titles = ["Greet", "Review Project 5", "No farewell"]
    assert [task["title"] for task in project.json("tasks")] == titles
    assert "Say hello and goodbye." in (project.scratch / "requirements.md").read_text()
    assert (project.scratch / "seen").read_text().split() == ["README.md", "work-001", "work-003"]
    assert (project.root / "README.md").read_text() == "A project\n"


@pytest.mark.slow
def test_iterate_starts_nothing_past_its_limit_and_stops_at_a_gap_that_stays(project, github):
    github.project.append(github.issue(state="CLOSED"))
    project.script("reviewer", WANTS_A_FAREWELL)
    assert "not done" in project.run("iterate", "--project", PROJECT, "--iterate-max", 1, code=1).stderr
    assert len(project.json("tasks")) == 1
    assert "worked on or closed already" in project.run("iterate", "--project", PROJECT, code=1).stderr
    assert len(github.issues) == 2


@pytest.mark.slow
def test_a_review_files_a_gap_once_and_lands_nothing(project, github):
    github.project.append(github.issue())
    project.script("reviewer", WANTS_A_FAREWELL)
    [gap] = project.json("review", "--project", PROJECT)
    assert gap == {"title": "No farewell", "url": github.issues[2].url, "new": True}
    github.issues[2].title = "Reworded by a person"
    assert [gap["new"] for gap in project.json("review", "--project", PROJECT)] == [False]
    assert (len(github.issues), project.landed(), project.branches()) == (2, [], [])

    project.script("reviewer", "echo 'Hard to say' > $OUTPUT")
    assert "neither approved nor named a gap" in project.run("review", "--project", PROJECT, code=1).stderr


@pytest.mark.slow
def test_the_rounds_go_on_without_the_command(project, github):
    github.issue()
    project.configure(max_attempts=1)
    project.script("conductor", "echo try $LAUNCH >> hello.txt; [ $LAUNCH = 2 ]")
    project.run("iterate", "--issue", 1, "--timeout", 0, code=2)
    project.wait("2")
    assert (project.landed(), project.status()["attention"]) == (["001"], [])


@pytest.mark.slow
def test_an_issue_that_is_done_in_parts_closes_once_they_are_pushed(project, github):
    issue = github.issue()
    plan = '## Plan\n[{"key": 1, "title": "Half", "done": "Yes"}]\n## Outcome\nBlocked: too large'
    project.script("conductor", f"[ $CMUX_TEAM_TASK_ID = 001 ] && echo '{plan}' > $OUTPUT || touch half")
    project.run("iterate", "--issue", 1, "--timeout", 0, code=2)
    project.attention("parts")
    project.run("update-task", 1, "--ready")
    assert "push it" in project.run("iterate", "--issue", 1).stdout
    assert issue.state == "OPEN"
    project.git("push", "-q")
    assert "done and closed" in project.run("iterate", "--issue", 1).stdout
