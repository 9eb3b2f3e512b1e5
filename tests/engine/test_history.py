"""What a restart, a stop or `git clean` must not make the team forget."""

import os
import shutil
import time

import pytest

from cmux_team.actions import review
from cmux_team.errors import TeamError
from cmux_team.model.events import Delivered, Messaged, SentBack, TeamStarted, TeamStopped
from cmux_team.model.permissions import PERSON
from cmux_team.model.task import Status
from cmux_team.prompts.briefs import render_additions
from cmux_team.store import summaries
from cmux_team.store.history import History
from cmux_team.store.services import note_manager_alive
from cmux_team.store.task_sync import read_tasks
from cmux_team.views.timeline import latest_spans
from tests.engine.gates.shop import held, put, says
from tests.engine.gates.test_lost_work import MINE, land_refunds
from tests.store.test_state_file import edit

BLOCKED = "\n## Outcome\nBlocked: Which port?\n"


def wait_for_approval(sim):
    sim.run(2)
    sim.run_until(lambda: sim.attention() == ["approval"], seconds=100)


def reject(sim, task, reason):
    review.reject(sim.team, PERSON, [task], reason=reason)


# Holds.


@pytest.mark.parametrize("commands", [["restart-task"], ["abort-task", "restart-task"]])
@pytest.mark.slow(forked=True)
def test_a_restart_does_not_lift_the_hold_on_dropped_work(project, commands):
    project.commit({"shop.py": ""})
    steps = f"1) {put('shop.py', MINE)}; gate go;; 2) git checkout --ours shop.py;;"
    task = project.start().task(f"case $LAUNCH in {steps} esac")
    other = land_refunds(project)
    held(project, task)
    for command in commands:
        project.run(command, task)
    assert f"drops the work of task {other}" in held(project, task)
    assert project.landed() == [other]


def test_a_restart_does_not_land_a_change_that_a_person_has_rejected(sim):
    sim.configure(approve=True)
    task = sim.task({"work": "good"})
    wait_for_approval(sim)
    reject(sim, task, "Not like this")
    sim.request(task, Status.READY)
    sim.configure(approve=False)
    wait_for_approval(sim)
    assert "rejected this very change" in sim.overview().waits[task].reason
    events = read_tasks(sim.team).history.events(task)
    assert "Not like this" in render_additions(sim.team, sim.overview().runs[task], events)


# Approvals.


def test_with_the_team_stopped_no_review_erases_another(sim):
    sim.configure(approve=True)
    task = sim.task({"work": "first"}, {"work": "second"})
    wait_for_approval(sim)

    def review():
        sim.approve(task)
        reject(sim, task, "Too slow")
        with pytest.raises(TeamError, match=r"was rejected.*Too slow"):
            sim.approve(task)
        reject(sim, task, "No tests")

    sim.restart(between=review)
    wait_for_approval(sim)
    [sent_back] = History(sim.team).events(task, kinds=[SentBack])
    assert (sent_back.evidence, sim.world.landed()) == ("Too slow\n\nNo tests", [])


def test_an_old_approval_does_not_cover_the_new_work_of_a_restarted_task(sim):
    sim.configure(approve=True)
    task = sim.task({"work": "seen"}, {"work": "never seen"})
    wait_for_approval(sim)
    sim.approve(task)
    sim.request(task, Status.READY)
    sim.run(100)
    assert (sim.world.landed(), sim.attention()) == ([], ["approval"])


def test_one_approval_is_enough_after_approve_is_turned_on_for_work_that_is_held(sim):
    task = sim.task({"work": "good", "output": "## Outcome\nGave up"})
    wait_for_approval(sim)
    sim.configure(approve=True)
    sim.run(5)
    sim.approve(task)
    sim.drain(seconds=100)
    assert sim.world.landed() == [task]


# Defaults.


@pytest.mark.parametrize("check", [None, "", " "])
def test_with_no_check_work_waits_for_approval(sim, check):
    sim.configure(check=check)
    task = sim.task({"work": "good"})
    wait_for_approval(sim)
    assert 'team.json has no "check"' in sim.overview().waits[task].reason
    sim.approve(task)
    sim.drain()
    assert sim.world.landed() == [task]


@pytest.mark.parametrize("delivery", ["merge", "branch"])
def test_work_that_waits_for_want_of_a_check_has_to_pass_the_one_that_is_set(sim, delivery):
    sim.configure(check=None, delivery=delivery, max_attempts=1)
    task = sim.task({"work": "bad"})
    wait_for_approval(sim)
    sim.configure(check="check")
    sim.drain()
    assert sim.entry(task).status is Status.ABORTED


def test_a_check_of_true_lands_work_without_running_anything(sim):
    sim.configure(check="true")
    task = sim.task({"work": "bad"})
    sim.drain()
    assert (sim.world.landed(), sim.world.jobs) == ([task], [])


def test_the_guards_are_on_under_settings_that_do_not_name_them(sim):
    sim.world.commit_to_base({"test_a.py": "def test_a():\n    assert f()\n"})
    sim.task({"test_a.py": "\n"})
    sim.task({"config": "a key"})
    sim.run(200)
    assert (sim.world.landed(), sorted(sim.attention())) == ([], ["aborted", "approval"])


# Ids and keys.


@pytest.mark.parametrize(("is_history_kept", "new_id"), [(True, "002"), (False, "001")])
def test_aborted_work_never_lands_with_a_new_task_of_the_same_slug(project, is_history_kept, new_id):
    project.start().task("touch aborted; gate never", title="古い仕事")
    project.reached("never")
    project.run("abort-task", "1")
    project.run("stop")
    project.git("clean", "-fdx")
    if not is_history_kept:
        shutil.rmtree(project.team.run)
    assert project.start().task("touch new", title="新しい仕事") == new_id
    project.wait(new_id)
    assert project.git("ls-files").split() == ["README.md", "new"]
    assert project.git("ls-tree", "--name-only", "team/001-task").split() == ["README.md", "aborted"]


@pytest.mark.parametrize("is_history_kept", [True, False])
def test_a_landed_task_does_not_land_again(project, is_history_kept):
    task = project.task("echo once >> work", ready=False)
    project.arrange("update-task", task, "--title", "Renamed", "--ready")
    project.start().wait(task)
    project.run("stop")
    project.git("add", ".team")
    project.git("commit", "-qm", "Track the team")
    project.git("clean", "-fdx")
    if not is_history_kept:  # as in another clone
        shutil.rmtree(project.team.run)
        project.arrange("update-task", task, "--ready")
    project.start().wait(task)
    assert (project.landed(), (project.root / "work").read_text()) == ([task], "once\n")


# What the lead said.


def test_blocked_counts_after_more_than_a_megabyte_of_output(sim):
    sim.task({"work": "good", "output": f"{'x' * 99}\n" * 11_000 + BLOCKED})
    sim.run(60)
    assert (sim.world.landed(), sim.attention()) == ([], ["blocker"])
    assert sim.entry("002").task.title == "Which port?"


def test_an_output_too_long_to_read_is_not_taken_for_done(sim, monkeypatch):
    monkeypatch.setattr(summaries, "MAX_OUTPUT", 100)
    task = sim.task({"work": "good", "output": "x" * 100 + BLOCKED})
    wait_for_approval(sim)
    assert "was not read" in sim.overview().waits[task].reason


@pytest.mark.parametrize("is_stopped", [False, True])
def test_a_lead_whose_blocked_was_deleted_is_asked_again(project, is_stopped):
    task = project.start(max_attempts=1).task(f"touch work; {says(BLOCKED)}\n! first || gate go")
    project.reached("go")
    if is_stopped:
        project.run("stop")
    shutil.rmtree(project.team.outputs)
    project.open_gate("go")
    assert "Which port?" in held(project.start(), task, "blocker")
    assert project.landed() == []


# Messages.


def test_a_message_that_is_queued_at_a_restart_reaches_the_new_lead(project):
    task = project.start().task("touch work\n! first || gate never")
    project.reached("never")
    project.run("send-agent", "001-implementer", "Use the blue one")
    project.run("restart-task", task)
    assert "never delivered" not in project.wait(task)
    assert [prompt.count("the blue one") for prompt in project.prompts("001-implementer")] == [0, 1]


def test_a_message_to_a_sub_agent_of_an_aborted_run_is_mentioned_and_then_goes_to_the_next_lead(sim):
    task, history = sim.task({"work": "good"}), History(sim.team)
    sim.run(3)
    number = history.append(Messaged("Look at the log", "001-tester", task_id=task, by="person"))
    sim.request(task, Status.ABORTED)
    sim.drain()
    assert "To 001-tester: Look at the log" in summaries.read_summary(sim.team, sim.entry(task)).body
    sim.request(task, Status.READY)
    sim.drain()
    [receipt] = history.events(task, kinds=[Delivered])
    assert (receipt.agent_id, receipt.message) == ("001-implementer", number)


# The timeline.


def test_a_restart_leaves_the_earlier_run_on_the_timeline(sim):
    task = sim.task({"work": "good"})
    sim.run(3)
    sim.request(task, Status.READY)
    sim.drain()
    runs = [span.run for span in latest_spans(sim.overview(), 10)]
    assert [(run.number, run.result.status) for run in runs] == [(1, Status.READY), (2, Status.CLOSED)]


@pytest.mark.parametrize("how", ["stop", "crash", "sleep"])
def test_time_without_a_manager_is_not_work(sim, how):
    history = History(sim.team)
    sim.task({"work": "good"})
    sim.run(3)
    history.append(TeamStarted(time=1))
    os.utime(sim.team.manager_lock_file, (stopped_at := time.time(),) * 2)
    if how == "stop":
        history.append(TeamStopped(time=stopped_at))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(time, "time", lambda now=time.time: now() + 8 * 3600)
        note_manager_alive(sim.team, is_new=how != "sleep")
        sim.drain()
        [span] = latest_spans(sim.overview(), 10)
    longest = max(span.intervals, key=lambda interval: interval.end - interval.start)
    assert (longest.activity, round((longest.end - longest.start) / 3600)) == ("wait", 8)


# The state file.


def test_the_manager_starts_and_aborts_a_task_whose_status_is_edited(sim):
    sim.world.work_seconds = 100
    task = sim.task({"work": "good"}, ready=False)
    sim.run(2)
    edit(sim.team, task, status="ready")
    sim.run(5)
    assert sim.world.launches.total() == 1
    edit(sim.team, task, status="aborted")
    sim.drain()
    assert (sim.entry(task).status, sim.world.landed(), sim.world.worktrees) == (Status.ABORTED, [], {})
