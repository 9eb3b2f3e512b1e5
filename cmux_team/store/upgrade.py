"""Creates a team's history, from whatever an earlier version has left in `.team/`.

A kill at any point loses nothing. What the earlier version stored is only read until the history is
complete. It is moved or deleted after that, and the history gets its name last.
"""

import os
import shutil
import signal
import time
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from cmux_team.errors import TeamError
from cmux_team.store import old_formats
from cmux_team.store.files import atomic_write, is_locked, locked, read_or_none, read_text, write_record
from cmux_team.store.history import History
from cmux_team.store.import_tasks import import_tasks
from cmux_team.store.old_formats import old_run_folder, read_live_runs, renamed
from cmux_team.store.team import FORMAT, Team, git_folder

STOP_SECONDS = 20.0
STILL_RUNNING = (
    "An earlier version of cmux-team is still running this team. "
    "Run `cmux-team stop`, then `cmux-team start`. All work is kept."
)

# These are all below the old `.team/run/`.
_LOCKS_OF_PROCESSES = (
    "manager.lock",
    "*-keeper.lock",
    "proxy.lock",
    "master/pane.lock",
    "tasks/*/*/pane.lock",
)
_KEPT_OF_TEAM = ("paused", "first-branch", "meter.json", "visit.json", "shared-git-folder.json", "git.lock")
_KEPT_OF_TASK = ("worktree.json", "review.json", "pod.json", "review-pod.json", "heard.json", "git.excludes")
_KEPT_OF_AGENT = ("brief.md", "home")
_RENAMED_KEYS = {"github.json": {"settled": "reported"}, "notified.json": {"matters": "items"}}


def create_history(team: Team) -> None:
    old_folder = old_run_folder(team)
    complete = team.history_file.with_suffix(".complete")
    with locked(team.run / "upgrade.lock"):
        if team.history_file.exists():
            return
        if is_earlier_version_running(team):
            raise TeamError(STILL_RUNNING)
        # A command of the earlier version may be in the middle of a change.
        has_own_lock = old_folder.is_dir() and old_folder != team.run
        with locked(old_folder / "team.lock") if has_own_lock else nullcontext():
            if not complete.exists():
                _build(team).replace(complete)
            _move_old_files(team)
        complete.replace(team.history_file)


def is_earlier_version_running(team: Team) -> bool:
    if team.history_file.exists():
        return False
    locks = (path for pattern in _LOCKS_OF_PROCESSES for path in old_run_folder(team).glob(pattern))
    return any(map(is_locked, [*locks, _old_private_folder(team) / "manager.lock"]))


def stop_earlier_version(team: Team, tag: str) -> None:
    """End its manager, its proxy and the processes with this tag. Its work is made to survive that."""
    from cmux_team.system import process_tree
    from cmux_team.system.tmux import Tmux

    if not is_earlier_version_running(team):
        return
    folder, deadline = old_run_folder(team), time.monotonic() + STOP_SECONDS
    if record := read_or_none(folder / "manager.json", dict[str, Any]):
        process_tree.signal_holder(record["pid"], folder / "manager-record.lock", signal.SIGUSR1)
    while is_earlier_version_running(team):
        if time.monotonic() > deadline:
            raise TeamError(
                "An earlier version of cmux-team runs this team, and cannot be ended from here. "
                "Run `cmux-team stop` as the user who started it, and in its container if it has one."
            )
        Tmux(team.key).kill_server()
        process_tree.kill_tagged(tag)
        time.sleep(0.01)


def _build(team: Team) -> Path:
    live_runs = read_live_runs(team)
    imported = import_tasks(team, live_runs)
    if not team.format_file.exists() or read_text(team.format_file).strip() != str(FORMAT):
        old_formats.convert_settings(team)
        atomic_write(team.format_file, f"{FORMAT}\n")  # from here on, earlier versions refuse the team
    for live_run in live_runs.values():
        live_run.write_live_files()
    draft = team.history_file.with_suffix(".new")
    for path in (draft, draft.with_suffix(".new-journal")):
        path.unlink(missing_ok=True)
    History(team, draft).commit(events=imported.merged_events(), entries=imported.entries, runs=imported.runs)
    return draft


def _move_old_files(team: Team) -> None:
    old_folder, old_traces = old_run_folder(team), team.folder / "traces"
    for path in old_traces.glob("requests.db*"):  # with its write-ahead log
        team.traces.mkdir(mode=0o700, exist_ok=True)
        shutil.move(path, team.traces / path.name)
    with suppress(OSError):  # it may still hold the TypeScript version's traces
        old_traces.rmdir()
    for path in team.outputs.glob("*/history.json"):
        path.unlink()
    shutil.rmtree(_old_private_folder(team), ignore_errors=True)
    if old_folder == team.run:  # the team is in no repository
        return
    for name, new_keys in _RENAMED_KEYS.items():
        if record := read_or_none(old_folder / name, dict[str, object]):
            write_record(team.run / name, renamed(record, new_keys))
    for path in list(_files_to_keep(old_folder)):
        target = team.run / path.relative_to(old_folder)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        shutil.move(path, target)
    shutil.rmtree(old_folder, ignore_errors=True)


def _files_to_keep(old_folder: Path) -> Iterator[Path]:
    """The files to move, one by one: a folder's move to another disk cannot be repeated after a kill."""
    patterns = [
        *_KEPT_OF_TEAM,
        *(f"tasks/*/{name}" for name in _KEPT_OF_TASK),
        *(f"{agent}/{name}" for agent in ("master", "tasks/*/*") for name in _KEPT_OF_AGENT),
    ]
    for path in (path for pattern in patterns for path in old_folder.glob(pattern)):
        below = (Path(parent, name) for parent, *names in os.walk(path) for name in names[0] + names[1])
        yield from (each for each in (path, *below) if each.is_symlink() or each.is_file())


def _old_private_folder(team: Team) -> Path:
    """The folder in which an earlier version kept its backup of `.team/`, and a second lock."""
    return git_folder(team.repository) / "cmux-team" / team.key
