"""One fault never aborts the backlog: tasks wait under one item, and go on when it is fixed."""

from types import SimpleNamespace

import pytest

from cmux_team.engine.circuit_breaker import FIRST_PROBE_RETRY, CircuitBreaker, Failure
from cmux_team.store.live import LiveTeam
from cmux_team.store.services import ManagerRecord
from tests.support.messages_api import Refusal
from tests.support.protocol import report

FAILURE = Failure("setup", "`setup` exited with 1", "no network", seconds=0)


def statuses(project):
    return [entry["status"] for entry in project.states().values()]


def held_under_one_item(project, kind, count):
    """Wait until `count` tasks or more wait, and the only item under attention is about them all."""

    def only_item():
        status = project.status()
        items = [item for item in status["attention"] if (item["kind"], item["task_id"]) == (kind, None)]
        is_settled = items == status["attention"] and len(status["conductors"]) >= count
        return (
            is_settled
            and items
            and items[0]["reason"].rpartition("Waiting:")[2].partition("\n")[0].count("00") >= count
            and items
        )

    [item] = project.until(only_item)
    assert "aborted" not in statuses(project)
    return item["reason"]


@pytest.mark.slow
def test_a_failing_setup_holds_the_backlog_until_the_machine_is_fixed(project):
    tasks = [project.task(f"touch {number}", title=str(number)) for number in range(6)]
    project.start(setup=f"cat '{project.scratch}/tool'", max_conductors=1)
    assert "No such file" in held_under_one_item(project, "setup", 3)
    assert "ready" in statuses(project)
    (project.scratch / "tool").touch()
    project.wait()
    assert sorted(project.landed()) == tasks
    assert project.status()["attention"] == []


@pytest.mark.slow
def test_a_missing_program_costs_no_attempt_and_is_not_launched_in_a_loop(project):
    script = f'echo "$CMUX_TEAM_TASK_ID" >> "{project.scratch}/launches"; no-such-agent'
    working = project.settings["agents"]
    tasks = [project.task(f"touch {number}", title=str(number)) for number in range(6)]
    project.start(agents={"scripted": {"command": ["sh", "-c", script]}}, max_conductors=1, max_attempts=2)
    assert "no-such-agent" in held_under_one_item(project, "setup", 3)
    project.until(lambda: (project.scratch / "launches").read_text().split().count("003") == 2)
    assert len((project.scratch / "launches").read_text().split()) <= 10
    assert "ready" in statuses(project)
    project.configure(agents=working)
    project.wait()
    assert sorted(project.landed()) == tasks
    assert project.status()["attention"] == []


@pytest.mark.slow
def test_tasks_that_fail_alike_while_others_pass_are_aborted(project):
    broken = [project.task("echo cannot do this; exit 1", title=name) for name in "ab"]
    sound = project.task("touch work")
    project.start(max_conductors=1, max_attempts=2)
    project.wait(code=1)
    assert [project.state(task)["status"] for task in broken] == ["aborted", "aborted"]
    assert project.landed() == [sound]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("refusal", "kind"),
    [
        (Refusal(401, "authentication_error"), "login"),
        (Refusal(529, "overloaded_error"), "api_error"),
        (Refusal(404, "not_found_error"), "setup"),
    ],
    ids=["login", "outage", "unknown model"],
)
def test_an_api_that_refuses_every_agent_is_one_item(project, claude, refusal, kind):
    fault, finished = SimpleNamespace(is_fixed=False), set()

    def model(turn):
        if not fault.is_fixed:
            return refusal
        return "Done." if turn.title in finished else finished.add(turn.title) or report()

    claude.scripts["implementer"] = [model] * 100
    for name in "abcdef":
        project.task(title=name)
    project.start(max_conductors=2, max_attempts=1)
    project.until(lambda: project.status()["attention"], timeout=180)
    held_under_one_item(project, kind, 2)
    assert "ready" in statuses(project)
    fault.is_fixed = True
    project.run("await-task", "--all", "--timeout", 240)
    assert project.status()["attention"] == []


@pytest.fixture
async def live(project):
    return LiveTeam(project.team, ManagerRecord(pid=0, tmux_socket=""))


def fail(breaker, *task_ids):
    """Which of them are held, once all have failed."""
    for task_id in task_ids:
        breaker.record_failure(task_id, FAILURE)
    held = [task_id for task_id in task_ids if breaker.is_shared(task_id, FAILURE)]
    for task_id in held:
        breaker.hold(task_id, FAILURE)
    return held


@pytest.mark.anyio
async def test_a_pass_that_began_before_the_fault_does_not_get_the_held_tasks_aborted(live):
    breaker = CircuitBreaker(live)
    assert fail(breaker, "002", "003") == ["002", "003"]
    breaker.record_success("001", "setup")
    assert fail(breaker, "002", "003") == []
    assert fail(breaker, "004", "002", "003") == ["004", "002", "003"]


@pytest.mark.anyio
async def test_three_tasks_with_a_fault_of_their_own_do_not_pause_the_team_for_good(live):
    breaker = CircuitBreaker(live)
    for _ in range(FIRST_PROBE_RETRY):
        fail(breaker, "001", "002", "003")
        assert live.record.pause
    fail(breaker, "001", "002", "003")
    assert not live.record.pause
    fail(breaker, "004")
    assert live.record.pause
