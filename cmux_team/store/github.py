"""Stores the state of the sync with GitHub, and the lock for writing to GitHub."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from cmux_team.errors import TeamError
from cmux_team.store.files import (
    atomic_write,
    file_signature,
    locked,
    open_lock,
    read_or_none,
    try_lock,
    write_record,
)
from cmux_team.store.runs import run_folder
from cmux_team.store.task_files import read_task_file
from cmux_team.store.team import Team

WRITE_LOCK_TIMEOUT = 300.0


class SyncState(Struct):
    """What earlier syncs found, mostly to save calls.

    It is the markers on GitHub that prevent double writes.
    """

    limited_until: float = 0  # when the rate limit ends
    tasks: dict[str, str] = {}  # task id by the issue's node id, which survives renaming the repository
    chosen: set[str] = set()  # the tasks whose issues the last sync listed
    reported: set[str] = set()  # the closed tasks that need no more reporting
    unpushed: dict[str, str] = {}  # by task, the remote commit that did not have its work
    pushed: dict[str, list[str]] = {}  # by branch, the commits that we may replace with a force push


def read_sync_state(team: Team) -> SyncState:
    return read_or_none(team.run / "github.json", SyncState) or SyncState()


@contextmanager
def edit_sync_state(team: Team) -> Iterator[SyncState]:
    with locked(team.run / "github.lock"):
        state = read_sync_state(team)
        before = msgspec.json.encode(state)
        yield state
        if (after := msgspec.json.encode(state)) != before:
            atomic_write(team.run / "github.json", after)


@contextmanager
def github_write_lock(team: Team) -> Iterator[int]:
    """Hold this while looking for a marker and writing. Yields a descriptor for `gh` to inherit."""
    path = team.run / "github-writer.lock"
    deadline = time.monotonic() + WRITE_LOCK_TIMEOUT
    while not (lock := _try_lock(path)):
        if time.monotonic() > deadline:  # the holder is a hung `gh` whose parent was killed
            path.unlink(missing_ok=True)
        time.sleep(0.05)
    try:
        yield lock
    finally:
        fcntl.flock(lock, fcntl.LOCK_UN)  # a daemon that gh started may still have it open
        os.close(lock)


def request_poll(team: Team) -> None:
    """Make everything that polls GitHub do so now."""
    atomic_write(team.run / "github-nudge", "", durable=False)


def last_poll_request(team: Team) -> str:
    return file_signature(team.run / "github-nudge")


def read_seen_feedback(team: Team, task_id: str) -> dict[str, int]:
    """The ids of comments and failed checks, each with the number of the rework that gave it to the lead."""
    return read_or_none(run_folder(team, task_id) / "heard.json", dict[str, int]) or {}


def save_seen_feedback(team: Team, task_id: str, seen: dict[str, int]) -> None:
    write_record(run_folder(team, task_id) / "heard.json", seen)


def archived_issues(team: Team) -> set[str]:
    """The issue URLs of deleted tasks. They are read from the files, because a fresh clone has no state."""
    urls = set()
    for path in (team.tasks / "archived").glob("*.md"):
        with suppress(TeamError):
            task = read_task_file(team, f"archived/{path.name}").task
            urls.add(task.issue.lower())
    return urls


def _try_lock(path: Path) -> int | None:
    """The file is opened for each try, since another process that waits may have replaced it."""
    if try_lock(lock := open_lock(path)):
        return lock
    os.close(lock)
    return None
