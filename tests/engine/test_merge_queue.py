"""Order, speculation and conflicts. On fake ports."""

import pytest

from cmux_team.model.task import Status
from tests.support.fakes import adding


def test_tasks_that_finish_together_land_in_the_time_of_one_check(sim):
    sim.configure(max_conductors=8)
    sim.world.check_seconds = 60
    for number in range(8):
        sim.task({f"file-{number}": "good"})
    sim.drain()
    assert len(sim.world.landed()) == 8
    assert [job.steps[0].name for job in sim.world.jobs] == ["check"] * 8 + ["base-check"]
    assert sim.now < 80


def test_the_tasks_behind_one_that_fails_are_checked_again_without_it(sim):
    sim.configure(max_attempts=1)
    failing = sim.task({"first": "bad"})
    others = [sim.task({name: "good"}) for name in ("second", "third")]
    sim.drain()
    assert sorted(sim.world.landed()) == others
    assert sim.entry(failing).status is Status.ABORTED


@pytest.mark.parametrize("method", ["run", "create_commit", "move_base"])
def test_a_bug_ends_its_own_task_and_holds_up_nobody_in_the_queue(sim, method, capsys):
    first, second = (sim.task({name: "good"}) for name in ("first", "second"))
    sim.world.bugs[method] = first
    sim.drain(seconds=30)
    assert sim.world.landed() == [second]
    assert "ZeroDivisionError" in sim.entry(first).journal
    assert sim.manager.queues["main"].places == []


def test_tasks_that_all_change_one_file_need_at_most_two_launches_each(sim):
    sim.configure(max_conductors=10)
    tasks = [sim.task({"shared": adding(f"item_{number}")}) for number in range(20)]
    sim.drain()
    assert sorted(sim.world.landed()) == tasks
    assert max(sim.world.launches.values()) <= 2


def test_where_checks_often_fail_a_task_is_checked_alone_before_it_joins_a_deep_queue(sim):
    sim.configure(max_conductors=48, max_attempts=1)
    sim.world.check_seconds = 20
    for batch in (range(48), range(48, 96)):  # the second finishes all at once, and finds the queue empty
        for number in batch:
            sim.task({f"file-{number}": "good" if number % 4 else "bad"})
        sim.drain()
    assert len(sim.world.landed()) == 72
    later_checks = [job for job in sim.world.jobs if int(job.run.id) > 48 and job.steps[0].name == "check"]
    # Four tasks join unchecked, and each of those that fails restarts the checks behind it. Which four they
    # are is chance. If all joined, there would be over 900 checks.
    assert len(later_checks) < 8 * 48
