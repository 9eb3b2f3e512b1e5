"""Slots, a red base, and kills. On fake ports."""

import pytest

from cmux_team.model.task import Status
from tests.support.fakes import APPROVED, CRASH


def checks(sim, name):
    return [job for job in sim.world.jobs if job.steps[0].name == name]


def test_a_fixed_base_lets_waiting_tasks_be_checked_within_the_slot_limit(sim):
    sim.configure(max_conductors=4)
    sim.world.commit_to_base({"health": "bad"})
    tasks = [sim.task({f"file-{number}": "good"}) for number in range(4)]
    sim.run(200)
    assert sim.attention() == ["red_base"]
    sim.configure(max_conductors=1)
    sim.run(2)
    sim.world.most_busy = 0
    sim.world.commit_to_base({"health": "good"})
    sim.drain()
    assert (sorted(sim.world.landed()), sim.world.most_busy) == (tasks, 1)


def test_a_red_base_costs_few_launches_and_one_check_for_each_commit(sim):
    sim.world.commit_to_base({"health": "bad"})
    for number in range(16):
        sim.task({f"file-{number}": "good"})
    sim.run(120)
    assert sim.world.launches.total() <= 2 * 3
    before = len(sim.world.jobs)
    sim.world.commit_to_base({"unrelated": "good"})
    sim.run(15)
    assert [job.steps[0].name for job in sim.world.jobs[before:]] == ["base-check"]


def test_a_task_that_is_filed_to_fix_a_red_base_starts_and_frees_the_rest(sim):
    sim.world.commit_to_base({"health": "bad"})
    tasks = [sim.task({f"file-{number}": "good"}) for number in range(6)]
    sim.run(120)
    fix = sim.task({"health": "good"}, priority="high")
    sim.drain()
    assert sim.world.landed()[0] == fix
    assert sorted(sim.world.landed()) == [*tasks, fix]


def test_an_old_green_result_for_the_base_is_not_trusted_before_a_task_is_blamed(sim):
    sim.configure(max_attempts=1)
    sim.task({"first": "good"})
    sim.drain()
    sim.world.is_flaky = lambda job: True  # as when a service that the tests need has gone down
    task = sim.task({"second": "good"})
    sim.run_until(lambda: sim.attention() == ["red_base"])
    sim.world.is_flaky = lambda job: False
    sim.drain()
    assert sim.entry(task).status is Status.CLOSED


def test_status_never_counts_more_slots_than_there_are(sim):
    sim.configure(max_conductors=4)
    for number in range(4):
        sim.task({f"file-{number}": "good"})
    sim.run(3)
    assert sim.overview().describe_slots() == "4 of 4 slots in use"
    sim.configure(max_conductors=1)
    assert sim.overview().describe_slots() == "4 tasks at work; from now on at most 1"


def test_tasks_that_name_the_same_files_do_not_start_together_if_others_can(sim):
    sim.configure(max_conductors=2)
    for number, files in enumerate([["src/a.py"], ["src/*.py"], ["docs/"], ["src/"]]):
        sim.task({f"file-{number}": "good"}, files=files)
    sim.run(3)
    assert list(sim.overview().runs) == ["001", "003"]


@pytest.mark.parametrize(
    "path",
    [".gemini/settings.json", ".qwen/.env", ".opencode/plugin/a.js", "opencode.json", ".github/hooks/a.json"],
)
def test_a_change_to_an_agents_settings_waits_for_a_person(sim, path):
    sim.task({path: "good"})
    sim.run_until(lambda: sim.attention() == ["approval"])
    assert sim.world.landed() == []


def test_a_crashed_reviewer_costs_no_attempt_and_the_lead_does_not_run_again(sim):
    sim.configure(review=True, max_attempts=1)
    task = sim.task({"work": "good"})
    sim.world.reviews[task] = [CRASH] * 3 + [APPROVED]
    sim.run_until(lambda: sim.world.launches.total() == 4 and sim.attention() == ["error"])
    sim.drain()
    assert (sim.world.landed(), sim.world.launches[f"{task}-implementer"]) == ([task], 1)


def test_a_kill_on_either_side_of_every_write_lands_the_task_once(sim):
    sim.configure(review=True)
    sim.task({"first": "bad"}, {"first": "good"})
    sim.drain()
    writes = int(sim.writes)
    for side in range(2 * writes):
        sim.task({f"file-{side}": "bad"}, {f"file-{side}": "good"})
        sim.kill(after_writes=side / 2)
        sim.drain()
    assert sim.kills > writes
    assert sim.world.landed() == list(sim.world.turns)
