"""What the team remembers of its dealings with GitHub, and the lock that writers to it take."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from cmux_team.errors import TeamError
from cmux_team.store.files import atomic_write, file_signature, locked, open_lock, read_or_none, write_record
from cmux_team.store.runs import run_folder
from cmux_team.store.task_files import read_task_file
from cmux_team.store.team import Team

LONGEST_WRITER = 300.0


class SyncState(Struct):
    """It saves calls. What keeps a write from being repeated is the mark that it left on GitHub."""

    limited_until: float = 0
    tasks: dict[str, str] = {}  # by the issue's node id, which outlasts a renamed repository
    chosen: set[str] = set()  # the tasks whose issues the last sync listed
    settled: set[str] = set()  # the closed tasks of which GitHub has been told all
    unpushed: dict[str, str] = {}  # by task, the remote commit that did not have its work
    pushed: dict[str, list[str]] = {}  # by branch, the commits that are ours to replace


def read_sync_state(team: Team) -> SyncState:
    return read_or_none(team.run / "github.json", SyncState) or SyncState()


@contextmanager
def edit_sync_state(team: Team) -> Iterator[SyncState]:
    with locked(team.run / "github.lock"):
        ledger = read_sync_state(team)
        before = msgspec.json.encode(ledger)
        yield ledger
        if (after := msgspec.json.encode(ledger)) != before:
            atomic_write(team.run / "github.json", after)


@contextmanager
def github_write_lock(team: Team) -> Iterator[int]:
    """Held from looking whether a write is needed until it is done, by a `gh` that outlives us too."""
    path, deadline = team.run / "github-writer.lock", time.monotonic() + LONGEST_WRITER
    while not (lock := _try_lock(path)):
        if time.monotonic() > deadline:  # a hung gh, which has nobody left to end it
            path.unlink(missing_ok=True)
        time.sleep(0.05)
    try:
        yield lock
    finally:
        fcntl.flock(lock, fcntl.LOCK_UN)  # a daemon that gh started may still have it open
        os.close(lock)


def nudge(team: Team) -> None:
    """Have whatever waits on GitHub look now."""
    atomic_write(team.run / "github-nudge", "", durable=False)


def last_nudge(team: Team) -> str:
    return file_signature(team.run / "github-nudge")


def read_seen_feedback(team: Team, task_id: str) -> dict[str, int]:
    """The ids of comments and failed checks, each with the number of the setback that passes it on."""
    return read_or_none(run_folder(team, task_id) / "heard.json", dict[str, int]) or {}


def save_seen_feedback(team: Team, task_id: str, heard: dict[str, int]) -> None:
    write_record(run_folder(team, task_id) / "heard.json", heard)


def archived_issues(team: Team) -> set[str]:
    """The issues of deleted tasks, of which a fresh clone has only the files."""
    found = set()
    for path in (team.tasks / "archived").glob("*.md"):
        with suppress(TeamError):
            found.add(read_task_file(team, f"archived/{path.name}").task.issue.lower())
    return found


def _try_lock(path: Path) -> int | None:
    lock = open_lock(path)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(lock)
        return None
    return lock
