"""Checks that run as Kubernetes Jobs: the slots that they take, and a Job that is lost again and again."""

from itertools import pairwise

import pytest

from cmux_team.errors import JobLost
from cmux_team.model.job import MAX_LOST_JOBS
from cmux_team.model.run import Phase
from cmux_team.model.task import Status
from tests.support.fakes import FakeExecutor

RUN = FakeExecutor.run


def use_jobs(sim, *, max_jobs, **settings):
    executor = {"kind": "kubernetes", "image": "any", "max_jobs": max_jobs}
    sim.configure(executor=executor, min_proof="none", **settings)


def phases_at_work(sim):
    return sorted(run.phase for run in sim.manager.scheduler.runs.values() if not run.waiting)


def test_max_jobs_alone_sets_how_many_are_checked_at_once_and_work_does_not_pile_up(sim):
    use_jobs(sim, max_jobs=4, max_conductors=1)
    sim.world.check_seconds = 200
    tasks = [sim.task({f"file-{number}": "good"}) for number in range(7)]
    sim.run(1)
    sim.run_until(lambda: phases_at_work(sim) == [*[Phase.CHECKING] * 4, Phase.WORKING])
    assert sim.overview().describe_slots() == "1 of 1 slots in use"
    sim.run(40)
    assert phases_at_work(sim) == [Phase.CHECKING] * 5  # The fifth waits for a Job, with its slot.
    sim.restart()
    assert phases_at_work(sim) == [Phase.CHECKING] * 5
    sim.drain()
    assert sorted(sim.world.landed()) == tasks


def test_work_that_comes_back_from_its_job_waits_for_a_conductors_slot(sim):
    use_jobs(sim, max_jobs=4, max_conductors=1, review=True)
    sim.world.work_seconds = 30
    tasks = [sim.task({name: "bad"}, {name: "good"}) for name in "abc"]
    while len(sim.world.landed()) < len(tasks):
        sim.run(1)
        assert sum(phase in (Phase.WORKING, Phase.REVIEWING) for phase in phases_at_work(sim)) <= 1
        assert sim.now < 1000


def test_the_job_that_tries_a_verifiers_tests_holds_no_conductors_slot(sim):
    use_jobs(sim, max_jobs=4, max_conductors=1)
    sim.world.check_seconds, sim.world.work_seconds = 200, 30
    tasks = [sim.task({f"{name}.py": "right"}, verify=True) for name in "ab"]
    for task, name in zip(tasks, "ab", strict=True):
        sim.world.verifiers[task] = [{f"tests/{name}.txt": "wants right"}]
    sim.run(1)
    sim.run_until(lambda: phases_at_work(sim) == [Phase.VERIFYING] * 2)
    assert (sim.now < 200, sim.overview().describe_slots()) == (True, "0 of 1 slots in use")
    sim.restart()
    sim.drain()
    assert sorted(sim.world.landed()) == tasks


def test_a_task_that_runs_alone_also_waits_for_the_jobs(sim):
    use_jobs(sim, max_jobs=4, max_conductors=1)
    sim.world.check_seconds = 60
    first, alone = sim.task({"a": "good"}), sim.task({"b": "good"}, exclusive=True)
    sim.run_until(lambda: sim.entry(alone).status is not Status.READY)
    assert sim.world.landed() == [first]


@pytest.fixture
def evictions(sim, monkeypatch):
    """Every Job is evicted. Returns the times at which that happened."""
    times = []

    async def evict(executor, job):
        times.append(sim.now)
        raise JobLost("Its pod was evicted: low on memory")

    use_jobs(sim, max_jobs=4, max_attempts=1)
    monkeypatch.setattr(FakeExecutor, "run", evict)
    return times


def test_a_job_that_is_always_evicted_backs_off_and_ends_by_asking_a_person(sim, evictions):
    task = sim.task({"a": "good"})
    sim.run(900)
    gaps = [round(later - earlier, -1) for earlier, later in pairwise(evictions)]
    assert (len(evictions), gaps) == (MAX_LOST_JOBS, [0, 20, 30, 60, 120])
    [item] = sim.overview().attention
    assert (item.task_id, item.kind, sim.overview().slots_in_use) == (task, "executor", 0)
    assert "no more are started. The last time: Its pod was evicted: low on memory" in item.reason


def test_it_goes_on_when_the_settings_change_and_has_cost_no_attempt(sim, evictions, monkeypatch):
    task = sim.task({"a": "good"})
    sim.run_until(lambda: len(evictions) == MAX_LOST_JOBS)
    monkeypatch.setattr(FakeExecutor, "run", RUN)
    use_jobs(sim, max_jobs=2)
    sim.drain()
    assert (sim.world.landed(), sim.world.launches[f"{task}-implementer"]) == ([task], 1)
