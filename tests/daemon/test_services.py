"""How the manager and the proxy are stopped, and started again when they die."""

import json
import signal
import subprocess

import pytest

from cmux_team.errors import TeamError
from cmux_team.lifecycle import start_stop
from cmux_team.model.permissions import PERSON
from cmux_team.store import services
from cmux_team.store.files import locked
from cmux_team.store.runs import AgentFiles
from cmux_team.system import pane_wrapper
from tests.support.project import is_alive


@pytest.fixture
def stranger():
    with subprocess.Popen(["sleep", "600"]) as process:
        yield process
        process.kill()


@pytest.fixture
def impatient(monkeypatch):
    for name, seconds in (("CLOSE_PANES_AFTER", 0), ("MANAGER_STOP_SECONDS", 0.5), ("STOP_SECONDS", 0.2)):
        monkeypatch.setattr(start_stop, name, seconds)


def store_pid(project, service, pid):
    """This is how a team in a container looks from outside it."""
    path = project.team.run / f"{service}.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"pid": pid}))


@pytest.mark.end_to_end
def test_stop_signals_no_stored_pid(project, stranger):
    status = project.start(trace={}).status()
    for service in ("manager", "proxy"):
        store_pid(project, service, stranger.pid)
    project.run("stop")
    assert stranger.poll() is None
    project.until(lambda: not any(is_alive(status[service]["pid"]) for service in ("manager", "proxy")))


@pytest.mark.end_to_end
def test_a_proxy_is_restarted_for_a_new_network_without_its_stored_pid(project, stranger):
    old = project.start(trace={}).status()["proxy"]["pid"]
    store_pid(project, "proxy", stranger.pid)
    project.run("start", "--no-dashboard", env={"NO_PROXY": "example.test"})
    project.until(lambda: not is_alive(old) and project.status()["proxy"]["pid"])
    assert stranger.poll() is None


@pytest.mark.end_to_end
def test_stop_gives_up_on_a_manager_that_does_not_answer(project, stranger, impatient):
    with (
        services.manager_lock(project.team, services.ManagerRecord(stranger.pid, "")),
        pytest.raises(TeamError, match=f"did not stop.*pid there is {stranger.pid}"),
    ):
        start_stop.stop(project.team, PERSON)
    assert stranger.poll() is None
    assert project.start().status()["manager"]["running"]


def test_stop_gives_up_on_a_command_that_holds_the_managers_lock(project, impatient):
    with services.manager_lock(project.team), pytest.raises(TeamError, match="Another command"):
        start_stop.stop(project.team, PERSON)


def test_stop_says_so_if_an_agent_is_out_of_its_reach(project, impatient):
    with (
        locked(AgentFiles(project.team, "001-implementer").pane_lock),
        pytest.raises(TeamError, match="cannot be ended from here"),
    ):
        start_stop.stop(project.team, PERSON)


@pytest.mark.end_to_end
def test_a_manager_that_does_not_answer_ends_with_its_pane(project, monkeypatch):
    manager = project.start().status()["manager"]["pid"]
    monkeypatch.setattr(start_stop, "CLOSE_PANES_AFTER", 0)
    monkeypatch.setattr(services, "_stop_lock", lambda team, service: team.run / f"unheard-{service}.lock")
    start_stop.stop(project.team, PERSON)
    assert not is_alive(manager)


def waits_between(runs, tmp_path, monkeypatch):
    """Plays a service that dies after each of these many seconds, and gives the wait before each restart."""
    now, starts, ends, remaining = [0.0], [], [], list(runs)

    def sleep(seconds):
        now[0] += seconds

    def wait(_):
        if not remaining:
            return 0
        sleep(remaining.pop(0))
        ends.append(now[0])
        return -signal.SIGKILL

    clock = type("Clock", (), {"monotonic": lambda: now[0], "sleep": sleep})
    fakes = {"time": clock, "wait": wait, "spawn": lambda *_: starts.append(now[0]), "take_lock": bool}
    for name, fake in (fakes | {"environment": lambda _: {}, "last_output": lambda: "Why"}).items():
        monkeypatch.setattr(pane_wrapper, name, fake)
    pane_wrapper.keep_alive("manager", str(tmp_path / "crashed"), str(tmp_path / "back-off"), "lock")
    return [round(start - end) for end, start in zip(ends, starts[1:], strict=False)]


def test_a_service_that_keeps_dying_waits_longer_each_time_until_it_has_run_well(tmp_path, monkeypatch):
    waits = waits_between([30] * 14 + [3600, 30], tmp_path, monkeypatch)
    assert waits == [0, 0, 0, 0, 0, 1, 2, 4, 8, 16, 32, 64, 120, 120, 0, 0]


@pytest.mark.end_to_end
def test_a_service_that_cannot_start_is_given_up(tmp_path, monkeypatch):
    assert len(waits_between([1] * 20, tmp_path, monkeypatch)) == 9
    assert (tmp_path / "crashed").read_text() == "Why"


@pytest.mark.slow
def test_start_ends_the_back_off(project):
    def kill():
        starts = project.log().count("manager_started")
        project.kill_manager()
        return lambda: project.log().count("manager_started") > starts

    back_off = services.back_off_path(project.start().team, "manager")
    for _ in range(pane_wrapper.IMMEDIATE_RESTARTS + 2):
        project.until(kill())
    kill()
    project.until(back_off.exists)
    project.start()
    project.until(kill())
    panes = project.tmux("list-panes", "-s", "-t", "=team:", "-F", "#{pane_id}").split()
    said = "".join(map(project.tmux.text, panes))
    assert ("again in 4 s" in said, "again in 8 s" in said) == (True, False)
