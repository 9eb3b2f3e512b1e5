"""A lead's honest ways out, and what happens when its words and its work disagree."""

import pytest

from tests.engine.gates.shop import follow_up, held, says, summary

NO_CHANGE = says("It is there already.\n## Outcome\nNo change needed.\n")


@pytest.mark.slow(forked=True)
def test_a_lead_that_gives_up_lands_nothing_until_its_question_is_answered(project):
    project.start(max_attempts=1)
    blocked = says("Half is done.\n## Outcome\n**Blocked.** Which port?\n")
    done = says("## Outcome\ndone\n")
    task = project.task(f"if heard 8080; then touch rest; {done}; else touch half; {blocked}; fi")
    dependant = project.task("test -e rest; touch more", "--depends-on", task)

    assert "Which port?" in held(project, task, "blocker")
    assert (project.landed(), project.state(dependant)["status"]) == ([], "ready")
    project.run("close-task", project.attention("blocker")["blocker_id"], "--journal", "Use 8080")
    project.wait(task, dependant)
    assert project.landed() == [task, dependant]
    assert "- Outcome: Done" in summary(project, task)


@pytest.mark.slow(forked=True)
def test_an_outcome_has_to_be_readable_and_agree_with_the_change(project):
    project.start(max_attempts=2)
    no_change = project.task(NO_CHANGE)
    idle = project.task(says("## Outcome\nDone\n"))
    untrue = project.task(f"touch work; {NO_CHANGE}")
    gave_up = project.task("touch half; " + says("## Outcome\nGave up on the parser\n"))
    project.wait(no_change, idle)

    assert "No change needed, so nothing landed." in summary(project, no_change)
    assert "second look" not in summary(project, no_change)
    assert "`Done`, but it changes nothing" in follow_up(project, idle)
    assert "Worth a second look: nothing was changed." in summary(project, idle)
    assert "Gave up on the parser" in held(project, gave_up)
    assert "its outcome is not clear" in follow_up(project, gave_up)
    assert "`No change needed`, but it changes files" in project.wait(untrue, code=1)
    assert project.landed() == []


def test_no_change_is_reviewed_before_dependants_start(project):
    project.script("reviewer", "gate go; " + says("## Verdict\nChanges Requested\n\nThe flag is missing.\n"))
    project.start(review=True, max_attempts=1)
    task = project.task(NO_CHANGE)
    dependant = project.task("touch more", "--depends-on", task)
    project.reached("go")
    assert "changed nothing" in project.prompts("001-reviewer")[0]
    project.open_gate("go")
    assert "The flag is missing." in project.wait(task, code=1)
    assert project.prompts(f"{dependant}-implementer") == []
