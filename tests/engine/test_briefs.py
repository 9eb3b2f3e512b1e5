"""Every agent gets the whole task, and is told nothing that is untrue of it."""

import pytest

from cmux_team.actions import control
from cmux_team.model.events import Answered, Asked, Delivered, Messaged, SentBack
from cmux_team.model.permissions import PERSON
from cmux_team.prompts.briefs import render_additions
from cmux_team.store.runs import AgentFiles, last_ended_run
from cmux_team.views.report import build_report
from tests.engine.gates.shop import says
from tests.support.fakes import APPROVED

DONE = "\n## Outcome\nDone\n"


def brief(sim, agent_id):
    path = AgentFiles(sim.team, agent_id).brief
    sim.run_until(path.exists)
    return path.read_text()


@pytest.mark.slow(forked=True)
def test_an_answer_reaches_a_command_leads_later_launch_and_each_reviewer(project):
    blocked, done = says("## Outcome\nBlocked: Anything else?\n"), says(DONE)
    project.script("implementer", f"if first; then {blocked}; else echo $LAUNCH > a; touch b; {done}; fi")
    refuse = says("## Verdict\nChanges Requested\n\nIt has no README section.\n")
    project.script("reviewer", f"gate go; {refuse}")
    project.script("reviewer-2", says(APPROVED))
    task = project.start(review=True).task()
    project.attention("blocker")
    project.run("answer", task, "Add a README section")
    project.reached("go")
    project.commit({"theirs": "A person's line\n"})
    project.open_gate("go")
    project.wait(task)

    prompts = [
        each for role in ("implementer", "reviewer", "reviewer-2") for each in project.prompts(f"001-{role}")
    ]
    assert [prompt.count("Add a README section") for prompt in prompts] == [0, 1, 1, 1, 1]
    assert all("> Anything else?" in prompt for prompt in prompts[2:])
    assert "reviewed before" not in prompts[3]
    earlier, _, rest = prompts[4].partition("What has changed since the last review")
    assert "It has no README section." in earlier
    assert "only if it is serious" in earlier
    since = rest.partition("Every file that it changes")[0]
    assert "-2\n+3\n" in since
    assert since.count("diff --git") == 1


def test_a_reviewer_gets_the_advice_that_a_task_was_restarted_with(sim):
    sim.configure(review=True, max_attempts=1)
    task = sim.task({"file": "bad"}, {"file": "good"})
    sim.drain()
    control.restart_tasks(sim.team, PERSON, [task], advice="Round half up")
    assert "> Round half up" in brief(sim, f"{task}-reviewer")


def test_only_what_others_have_told_the_lead_is_part_of_the_task(sim):
    task = sim.task({"file": "good"})
    sim.drain()
    lead = f"{task}-implementer"
    events = [
        Asked("Blue?", "002", by=lead),
        Answered("Yes", "002", by="person"),
        Asked("Round?", "003", by=lead),
        Answered("Yes", "003", by="person"),
        Answered("Skip the rest", "004", by=lead),
        Messaged("Mind the cat", lead, number=1, by="person"),
        Delivered(lead, 1),
        Messaged("Withdrawn", lead, number=2, by="person"),
        SentBack("comments", "there are comments", "Rename it"),
        SentBack("check", "the check failed", "A traceback"),
    ]
    text = render_additions(sim.team, last_ended_run(sim.team, task), events, ['"Round?":\n\nYes\n'])
    quoted = [line for line in text.splitlines() if line.startswith(">")]
    assert quoted == ["> Blue?", "> Yes", "> Mind the cat", "> Rename it"]


def test_a_reviewers_caveats_reach_the_report(sim):
    sim.configure(review=True)
    doubted, plain = sim.task({"one": "good"}), sim.task({"two": "good"})
    sim.world.reviews[doubted] = [f"{APPROVED}\n\n## Caveats\n- It was not run on Windows.\n"]
    sim.world.reviews[plain] = [f"{APPROVED}\n\n## Caveats\nNone.\n"]
    sim.drain()
    first, second = build_report(sim.team, 0).landed
    assert (first.id, first.flags, second.flags) == (doubted, ("its Reviewer has caveats",), ())
    assert any("It was not run on Windows." in line for line in first.evidence)


def test_a_lead_is_told_of_setup_and_a_read_only_one_is_not_told_that_its_work_lands(sim):
    sim.configure(setup="npm ci")
    working, reading = sim.task({"file": "good"}), sim.task(DONE, read_only=True)
    assert "`npm ci` sets up this worktree" in brief(sim, f"{working}-implementer")
    text = brief(sim, f"{reading}-implementer")
    assert "thrown away" in text
    assert "lands" not in text


def test_a_dependant_gets_what_was_done_first_and_all_of_a_report_that_is_the_work(sim):
    built = sim.task({"file": "good", "output": f"Added `total()`.\n\n## Findings\nI ran make.{DONE}"})
    studied = sim.task(f"I looked.\n\n## Findings\nUse the second API.{DONE}", read_only=True)
    text = brief(sim, f"{sim.task({'more': 'good'}, depends_on=(built, studied))}-implementer")
    assert "Task 001: A task\nAdded `total()`.\nIt changed file.\n" in text
    assert "Use the second API." in text
    assert "Gate" not in text
    assert "I ran make." not in text


def test_the_reviewer_and_a_dependant_are_told_what_is_not_done(sim):
    sim.configure(review=True)
    half = sim.task({"file": "good", "output": f"Added the export.\n\n## Not done\nThe import.{DONE}"})
    dependant = sim.task({"more": "good"}, depends_on=(half,))
    assert "The import." in brief(sim, f"{half}-reviewer").partition("request no changes for that")[2]
    sim.run_until(lambda: sim.attention() == ["approval"])
    sim.approve(half)
    assert "It left this undone: The import." in brief(sim, f"{dependant}-implementer")
