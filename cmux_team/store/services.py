"""Records whether the manager and the page run, whether the team is paused, and what is wrong with it."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from cmux_team.errors import TeamError
from cmux_team.model.events import Event, Paused, Resumed, TeamStarted, TeamStopped
from cmux_team.model.wait import Wait
from cmux_team.store.files import (
    atomic_write,
    is_locked,
    lock_within,
    locked,
    open_lock,
    read_or_none,
    read_text,
    write_record,
)
from cmux_team.store.history import History
from cmux_team.store.team import Team

if TYPE_CHECKING:
    from cmux_team.model.settings import Settings

ASLEEP_AFTER = 60.0  # seconds without a sign of life from the manager
STOP_POLL_SECONDS = 0.05
GIT_WAIT_SECONDS = 60.0


class ManagerRecord(Struct):
    pid: int
    tmux_socket: str
    ready: bool = False
    alerts: dict[str, Wait] = {}
    refused: dict[str, Wait] = {}  # ready tasks that it could not start
    pause: Wait | None = None  # why it starts no task, if it has a reason of its own


def manager_is_running(team: Team) -> bool:
    return is_locked(team.manager_lock_file)


def read_manager(team: Team) -> ManagerRecord | None:
    """The manager's record, or None if it does not run. After a reboot, its pid would be somebody else's."""
    if is_locked(team.run / "manager-record.lock"):
        return read_or_none(team.run / "manager.json", ManagerRecord)
    return None


@contextmanager
def manager_lock(team: Team, record: ManagerRecord | None = None) -> Iterator[bool]:
    """Try to be the one process that acts on running tasks; with a `record`, be known as the manager."""
    with ExitStack() as held:
        lock = open_lock(team.manager_lock_file)
        held.callback(os.close, lock)
        has_lock = lock_within(lock, 0.2)  # a reader's probe holds it for an instant
        if has_lock and record:
            save_manager(team, record)
            held.enter_context(locked(team.run / "manager-record.lock"))
        yield has_lock


def save_manager(team: Team, record: ManagerRecord) -> None:
    write_record(team.run / "manager.json", record, durable=False)


@contextmanager
def stop_request(team: Team, service: str) -> Iterator[None]:
    """Ask a service to exit. A signal will not do: outside its container, its pid is somebody else's.

    The request is a held lock, so one whose sender has died stops nothing.
    """
    path = _stop_lock(team, service)
    with locked(path):
        try:
            yield
        finally:
            path.unlink(missing_ok=True)  # a sandboxed command could lock it, but cannot create it


def on_stop_request(team: Team, service: str, stop: Callable[[], object]) -> None:
    """Call `stop` when asked to. It runs in a thread of its own, so that a stuck service still hears."""

    def watch() -> None:
        while True:
            with suppress(OSError):  # such as too many open files
                if is_locked(path):
                    stop()
            time.sleep(STOP_POLL_SECONDS)

    path = _stop_lock(team, service)
    threading.Thread(target=watch, name="stop request", daemon=True).start()


def note_manager_alive(team: Team, *, is_new: bool) -> None:
    """Touch the lock, whose time says when a manager last ran.

    A crash or a sleep is dated by it afterwards.
    """
    last_seen = team.manager_lock_file.stat().st_mtime
    if is_new or time.time() - last_seen > ASLEEP_AFTER:
        history = History(team)
        events: list[Event] = history.events("", kinds=(TeamStarted, TeamStopped))[-1:]
        missed = [
            TeamStopped(time=max(last_seen, each.time)) for each in events if isinstance(each, TeamStarted)
        ]
        history.append(*missed, TeamStarted())
    os.utime(team.manager_lock_file)


def git_lock(team: Team) -> Path:
    """The lock that the manager holds, as does each git that it starts until that git has finished."""
    return team.run / "git.lock"


def wait_for_git(team: Team) -> None:
    """Wait for any git command that a killed manager started, so that two never run at once."""
    deadline = time.monotonic() + GIT_WAIT_SECONDS
    while is_locked(git_lock(team)) and time.monotonic() < deadline:
        time.sleep(0.01)
    git_lock(team).unlink(missing_ok=True)  # a daemon that a git hook started may hold it for ever


def watchdog_lock(team: Team, service: str) -> Path:
    """The lock held by the wrapper that restarts the service."""
    return team.run / f"{service}-keeper.lock"


def back_off_path(team: Team, service: str) -> Path:
    """The file that exists while the wrapper waits to restart a service. Deleting it ends the wait."""
    return team.run / f"{service}.back-off"


def crash_report_path(team: Team, service: str) -> Path:
    """Where a service's wrapper leaves its last output when it stops restarting it."""
    return team.run / f"{service}.crashed"


def crash_reports(team: Team) -> dict[str, str]:
    paths = {service: crash_report_path(team, service) for service in ("manager", "proxy")}
    return {service: read_text(path) for service, path in paths.items() if path.exists()}


def is_paused(team: Team) -> bool:
    return (team.run / "paused").exists()


def set_paused(team: Team, paused: bool, by: str) -> None:
    if paused:
        atomic_write(team.run / "paused", "")
    else:
        (team.run / "paused").unlink(missing_ok=True)
    History(team).append(Paused(by=by) if paused else Resumed(by=by))


def first_branch_path(team: Team) -> Path:
    """Holds the branch that was checked out at the first `start`, for when team.json names none."""
    return team.run / "first-branch"


def base_branch(team: Team, settings: "Settings") -> str:
    if settings.base_branch:
        return settings.base_branch
    if not first_branch_path(team).exists():
        raise TeamError('It is not known where work lands. Set "base_branch" in .team/team.json.')
    return read_text(first_branch_path(team)).strip()


def _stop_lock(team: Team, service: str) -> Path:
    return team.run / f"{service}-stop.lock"


@contextmanager
def published_address(team: Team, url: str) -> Iterator[None]:
    """Several pages may be served at once, so each has a record of its own, and a lock beside it."""
    record = team.run / "web" / f"{time.time_ns()}.json"
    try:
        with locked(record.with_suffix(".lock")):
            write_record(record, url, durable=False)
            yield
    finally:
        for path in (record, record.with_suffix(".lock")):
            path.unlink(missing_ok=True)


def page_link(team: Team, task_id: str | None) -> str | None:
    """A link to the newest of the team's web pages, without its token. None while none is served."""
    served = [path for path in team.run.glob("web/*.json") if is_locked(path.with_suffix(".lock"))]
    url = read_or_none(max(served), str) if served else None
    return url and (f"{url}/tasks/{task_id}" if task_id else f"{url}/")
