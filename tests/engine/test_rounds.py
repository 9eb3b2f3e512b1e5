"""Tasks with parts, and goals, over the simulation. Its `accept` fails while a file says `unfinished`."""

import json

import pytest

from cmux_team.actions import backlog, control, tasks
from cmux_team.errors import TeamError
from cmux_team.model.events import Planned, Restarted
from cmux_team.model.parts import has_landed
from cmux_team.model.permissions import PERSON, Caller, CallerKind
from cmux_team.model.task import Status
from cmux_team.store.runs import AgentFiles
from cmux_team.store.task_sync import read_tasks
from cmux_team.ui.web import pages
from cmux_team.ui.web.rendering import Visit
from cmux_team.views.report import build_report
from cmux_team.views.states import State, ending

MASTER = Caller(CallerKind.MASTER, "master")


def plan(*parts, outcome="Done"):
    """A planner's output. A part is its key, or its fields."""
    fields = [part if isinstance(part, dict) else {"key": part} for part in parts]
    listed = [{"title": f"Do {each['key']}", "done": "It works"} | each for each in fields]
    return f"## Plan\n```json\n{json.dumps(listed)}\n```\n## Outcome\n{outcome}\n"


def script(sim, **turns):
    """As in `script(sim, t2={"a": "fixed"})`, for tasks that will be filed later."""
    for name, each in turns.items():
        sim.world.turns[f"{int(name[1:]):03d}"] = each if isinstance(each, list) else [each]


def split(sim, *plans, ready=False, **fields):
    task = sim.task(*plans, ready=False, body="The whole of it.", **fields)
    backlog.split_task(sim.team, PERSON, task, ready=ready)
    return task


def goal(sim, *plans, unfinished="ab", ready=True):
    sim.world.commit_to_base(dict.fromkeys(unfinished, "unfinished"))
    script(sim, t1=list(plans))
    return backlog.plan(sim.team, PERSON, "Finish it", accept="accept", ready=ready).entry.id


def statuses(sim):
    return [entry.status for entry in read_tasks(sim.team).entries.values()]


def until(sim, task, status):
    sim.run_until(lambda: sim.entry(task).status is status)
    return sim.entry(task)


def question(sim):
    sim.run_until(lambda: "parts" in sim.attention())
    return next(item for item in sim.overview().attention if item.kind == "parts")


def is_landed(sim, task):
    return has_landed(sim.entry(task), read_tasks(sim.team).entries)


# A task that is split.


def test_a_split_task_is_never_run_itself_and_its_dependants_wait_for_every_part(sim):
    parent = split(sim, plan("a", {"key": "b", "depends_on": ["a"]}), priority="low")
    dependant = sim.task({"c": "1"}, depends_on=[parent])
    script(sim, t3={"a": "1"}, t4={"b": "1"})
    assert question(sim).task_id == parent
    part = sim.entry("003")
    assert (sim.entry(parent).parts, part.parent, part.task.priority) == (("003", "004"), parent, "low")
    assert "> The whole of it." in read_tasks(sim.team).file(part).body

    tasks.make_ready(sim.team, PERSON, tasks.draft_ids(sim.team))
    sim.drain()
    assert sim.world.landed() == ["003", "004", dependant]
    assert [agent for agent in sim.world.launches if agent.startswith(parent)] == [f"{parent}-planner"]
    assert (ending(sim.entry(parent)), is_landed(sim, parent)) == (State.DONE_IN_PARTS, True)
    assert [type(each) for each in sim.live.history.events(kinds=(Planned, Restarted))] == [Planned]


def test_a_task_is_planned_at_once_and_its_parts_wait_for_what_it_depends_on(sim):
    first = sim.task({"first": "1"}, ready=False)
    parent = split(sim, plan("a"), ready=True, depends_on=[first])
    script(sim, t3={"a": "1"})
    sim.run(600)
    assert (sim.entry("003").task.depends_on, sim.world.landed()) == ((first,), [])
    with pytest.raises(TeamError, match="cycle"):
        tasks.update_tasks(sim.team, PERSON, [first], depends_on=[parent])
    tasks.make_ready(sim.team, PERSON, [first])
    sim.drain()
    assert sim.world.landed() == [first, "003"]


def test_parts_become_ready_and_drafts_with_their_parent(sim):
    parent = split(sim, plan("a", {"key": "b", "accept": "true"}))
    question(sim)
    with pytest.raises(TeamError, match="only a person"):
        tasks.make_ready(sim.team, MASTER, [parent])
    assert "will run its `accept` command: true" in str(tasks.make_ready(sim.team, PERSON, [parent]).hints)
    assert statuses(sim) == ["ready"] * 3
    tasks.update_tasks(sim.team, PERSON, [parent], status=Status.DRAFT)
    assert statuses(sim) == ["draft"] * 3


def test_a_failed_part_holds_its_parent_until_a_person_decides(sim):
    parent = split(sim, plan("a", "b"), ready=True)
    script(sim, t2={"a": "1"}, t3={"b": "bad"})
    sim.run_until(lambda: "dependency" in sim.attention())
    assert str(sim.overview().waits[parent]).startswith("Its part 003 was aborted.")
    control.close_tasks(sim.team, PERSON, ["003"])
    assert until(sim, parent, Status.CLOSED).journal == "It was done in parts 2-3."


def test_abort_restart_and_delete_reach_the_parts_and_leave_an_unread_command_a_draft(sim):
    parent = split(sim, plan("a", {"key": "b", "accept": "true"}))
    question(sim)
    with pytest.raises(TeamError, match=r"has open parts \(2-3\)"):
        control.close_tasks(sim.team, PERSON, [parent])
    control.abort_tasks(sim.team, PERSON, [parent])
    assert statuses(sim) == ["aborted"] * 3
    control.restart_tasks(sim.team, PERSON, [parent])
    assert statuses(sim) == ["ready", "ready", "draft"]
    control.delete_tasks(sim.team, PERSON, [parent])
    assert statuses(sim) == ["deleted"] * 3


def test_a_task_whose_parts_are_all_deleted_is_a_whole_draft_again(sim):
    parent = split(sim, plan("a", "b"))
    question(sim)
    with pytest.raises(TeamError, match="has parts already: 2-3"):
        backlog.split_task(sim.team, PERSON, parent)
    control.delete_tasks(sim.team, PERSON, ["002", "003"])
    assert (sim.entry(parent).status, sim.entry(parent).parts) == ("draft", ())
    script(sim, t1={"whole": "1"})
    tasks.make_ready(sim.team, PERSON, [parent])
    sim.drain()
    assert sim.world.landed() == [parent]


def test_what_an_approved_part_left_undone_is_one_more_part(sim):
    parent = split(sim, plan("a"), ready=True)
    script(sim, t2={"a": "1", "output": "## Not done\n- The docs\n## Outcome\nDone"})
    sim.run_until(lambda: "approval" in sim.attention())
    sim.approve("002")
    until(sim, "002", Status.CLOSED)
    assert (question(sim).task_id, sim.entry(parent).parts) == (parent, ("002", "003"))


def test_a_planner_that_proposes_nothing_does_not_close_the_task(sim):
    parent = split(sim, "## Outcome\nNo change needed")
    entry = until(sim, parent, Status.ABORTED)
    assert (entry.failed, entry.split) == (True, None)


def test_a_parent_is_reverted_while_all_its_parts_are_and_landed_while_none_is(sim):
    parent = split(sim, plan("a", "b"), ready=True)
    script(sim, t2={"a": "1"}, t3={"b": "1"})
    sim.drain()
    sim.revert("002")
    sim.drain()
    assert (sim.entry(parent).reverted_by, is_landed(sim, parent)) == ("", False)
    last = sim.revert("003")
    sim.drain()
    assert (sim.entry(parent).reverted_by, ending(sim.entry(parent))) == (last, State.REVERTED)
    sim.revert(last)
    sim.drain()
    assert sim.entry(parent).reverted_by == ""


# A lead that proposes parts.


def test_a_lead_proposes_parts_as_a_question_and_mends_a_plan_that_cannot_be_used(sim):
    too_large = "Blocked: it is two changes"
    bad, good = (
        plan({"key": "a", "depends_on": ["001"]}, outcome=too_large),
        plan("a", "b", outcome=too_large),
    )
    parent = sim.task({"half": "1", "output": bad}, good)
    script(sim, t2={"a": "1"}, t3={"b": "1"})
    assert "Its lead proposes to split it. it is two changes" in question(sim).facts
    assert (sim.attention(), statuses(sim)) == (["parts"], ["ready", "draft", "draft"])
    assert sim.entry(parent).branch  # for the case that the person says no
    tasks.make_ready(sim.team, PERSON, [parent])
    sim.drain()
    assert sorted(sim.world.files(sim.world.base)) == ["a", "b"]


def test_a_blocked_lead_that_lists_its_own_steps_asks_an_ordinary_question(sim):
    sim.task("## Plan\n1. Read [the docs]\n## Outcome\nBlocked: which file?")
    sim.run_until(sim.attention)
    assert sim.attention() == ["blocker"]


# Goals.


def test_a_goal_is_planned_again_until_its_command_passes(sim):
    task = goal(sim, plan("a"), plan("b"))
    script(sim, t2={"a": "fixed"}, t3={"b": "fixed"})
    sim.run_until(lambda: sim.world.launches["001-planner"] == 2)
    assert "`accept` exited with 1 on main" in AgentFiles(sim.team, "001-planner").brief.read_text()
    sim.drain()
    assert (sim.world.landed(), sim.world.launches["001-planner"]) == (["002", "003"], 2)
    assert sim.entry(task).journal.startswith("It was done in parts 2-3. `accept` passes on main")


def test_the_page_and_the_report_list_a_finished_goal_as_done_in_parts(sim):
    task = goal(sim, plan("a"), unfinished="a")
    script(sim, t2={"a": "fixed"})
    sim.drain()
    assert [each.id for each in build_report(sim.team, 0).done_in_parts] == [task]
    page = pages.needs_you(Visit(sim.team, PERSON, "/", {}, is_read_only=False))
    assert ("Done in parts" in page, "Ended without landing" in page) == (True, False)


def test_a_goal_survives_a_kill_at_any_write(sim):
    task = goal(sim, plan("a"), plan("b"))
    script(sim, t2={"a": "fixed"}, t3={"b": "fixed"})
    while sim.entry(task).is_open:
        kills = sim.kills
        sim.kill(after_writes=1.5 + kills % 4 / 2)
        sim.run_until(lambda kills=kills: sim.kills > kills or not sim.entry(task).is_open)
        assert kills < 500
    assert (statuses(sim), sim.world.landed()) == (["closed"] * 3, ["002", "003"])


def test_a_goal_whose_command_passes_already_is_still_planned(sim):
    goal(sim, plan("a"), unfinished="")
    script(sim, t2={"a": "new"})
    sim.drain()
    assert sim.world.landed() == ["002"]


def test_a_goal_stops_after_max_attempts_rounds_and_a_restart_gives_it_more(sim):
    sim.configure(max_attempts=2)
    task = goal(sim, plan("a"), plan("b"), plan("c"), unfinished="abc")
    script(sim, t2={"a": "fixed"}, t3={"b": "fixed"}, t4={"c": "fixed"})
    assert until(sim, task, Status.ABORTED).journal.startswith("The goal is not reached after 2 rounds.")
    assert (sim.attention(), len(statuses(sim))) == (["aborted"], 3)
    control.restart_tasks(sim.team, PERSON, [task])
    sim.drain()
    assert statuses(sim) == ["closed"] * 4


@pytest.mark.parametrize("turn", [{"a": "bad"}, "## Outcome\nNo change needed"])
def test_a_goal_stops_after_a_round_that_lands_nothing(sim, turn):
    task = goal(sim, plan("a"))
    script(sim, t2=turn)
    assert "after round 1, which landed nothing" in until(sim, task, Status.ABORTED).journal
    assert sim.world.launches["001-planner"] == 1


def test_a_goal_waits_under_attention_at_the_cap_and_goes_on_when_it_is_raised(sim):
    task = goal(sim, plan("a"), plan("b"))
    script(sim, t2={"a": "fixed"}, t3={"b": "fixed"})
    sim.run_until(lambda: sim.world.launches["002-conductor"])
    sim.configure(budget={"day_usd": 0})
    sim.run(600)
    assert (sim.world.launches["001-planner"], "budget" in sim.attention()) == (1, True)
    sim.configure(budget={})
    until(sim, task, Status.CLOSED)


def test_the_next_round_takes_the_place_of_a_failed_part_and_of_those_behind_it(sim):
    task = goal(sim, plan("a", "b", {"key": "c", "depends_on": ["b"]}), plan("b again"))
    script(sim, t2={"a": "fixed"}, t3={"b": "bad"}, t5={"b": "fixed"})
    sim.run_until(lambda: sim.world.launches["001-planner"] == 2)
    assert "- 003 Do b: Gave up" in AgentFiles(sim.team, "001-planner").brief.read_text()
    until(sim, task, Status.CLOSED)
    assert (sim.world.landed(), sim.attention()) == (["002", "005"], [])
    assert sim.entry("003").journal.startswith("Round 2 of task 001 takes its place. Gave up")


def test_a_goal_does_not_close_over_a_part_that_failed_though_its_command_passes(sim):
    task = goal(sim, plan("a", "b"), unfinished="a")
    script(sim, t2={"a": "fixed"}, t3={"b": "bad"})
    assert "But part 3 has not landed." in until(sim, task, Status.ABORTED).journal


def test_a_goal_waits_for_a_person_who_has_aborted_a_part(sim):
    task = goal(sim, plan("a", "b"), ready=False)
    question(sim)
    control.abort_tasks(sim.team, PERSON, ["002", "003"])
    sim.run(600)
    assert (sim.entry(task).status, sim.attention()) == ("ready", ["dependency"])


def test_no_command_runs_that_a_person_has_not_read(sim):
    goal(sim, plan("a", {"key": "b", "accept": "the planner's"}))
    script(sim, t2={"a": "fixed"}, t3={"b": "fixed"})
    assert "003 Do b (will run: the planner's)" in question(sim).facts
    by_master = backlog.plan(sim.team, MASTER, "More", accept="the Master's", ready=True).entry
    sim.run(600)
    assert {step.command for job in sim.world.jobs for step in job.steps} == {"check", "accept"}
    assert (sim.world.landed(), sim.entry(by_master.id).status) == (["002"], "draft")
    with pytest.raises(TeamError, match="only a person"):
        backlog.split_task(sim.team, MASTER, by_master.id)
    with pytest.raises(TeamError, match="which planning would run: the planner's"):
        backlog.split_task(sim.team, PERSON, "003")
    assert backlog.split_task(sim.team, PERSON, "003", accept="the planner's").entry.is_goal


def test_a_part_can_be_split_again(sim):
    parent = split(sim, plan("a", "b"))
    question(sim)
    script(sim, t2={"a": "1"}, t3=plan("c", "d"), t4={"c": "1"}, t5={"d": "1"})
    backlog.split_task(sim.team, PERSON, "003")
    sim.run_until(lambda: sim.entry("003").parts and sim.entry("003").status is Status.READY)
    tasks.make_ready(sim.team, PERSON, [parent])
    sim.drain()
    assert (sorted(sim.world.landed()), is_landed(sim, parent)) == (["002", "004", "005"], True)


def test_a_task_is_not_verified_while_it_is_planned(sim):
    sim.configure(verify=True)
    split(sim, plan("a"))
    question(sim)
    assert list(sim.world.launches) == ["001-planner"]
