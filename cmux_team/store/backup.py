"""Hard links to the files of `.team/`, kept in the git folder for as long as the manager runs.

`git clean -fdx` deletes all of `.team/` that is not tracked. A file that is linked back is the very same
file, so the locks on it are still held, and the agents and the proxy go on without noticing.
"""

import os
import shutil
import threading
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cmux_team.store.inbox import inbox_folder
from cmux_team.store.team import Team

MAX_DEPTH = 4  # down to an agent's folder; below it are the agent program's own files
DELETE_AFTER = 2.0  # a file that is gone may be the first that `git clean` has taken
_CLOCK_TICK_NS = 50_000_000  # two changes to a folder within it may leave the same time
_NOT_KEPT = (".tmp", ".cache", ".call", "command.json")  # short-lived, or only a cache


class _Listing(NamedTuple):
    modified_ns: int | None  # None if it has to be listed again
    folders: list[str]


class Backup:
    """Every method blocks. Where the git folder is on another disk, nothing can be linked or restored."""

    def __init__(self, team: Team) -> None:
        self._team, self._folder = team, _backup_folder(team)
        self._lock = threading.Lock()
        self._inbox, self._outputs = str(inbox_folder(team)), str(team.outputs)
        self._listings: dict[str, _Listing] = {}
        self._gone_since: dict[tuple[str, str], float] = {}  # by the file and its link
        self._running: Collection[str] = ()

    def update(self, running: Collection[str]) -> None:
        """Of the many folders in `output/`, only new ones and those of running tasks are looked at."""
        with self._lock:
            if not self._listings:
                delete_backup(self._team)
            active, self._running = {*running, *self._running}, running
            earlier, self._listings = self._listings, {}
            self._link_folder(str(self._team.folder), str(self._folder), 0, earlier, active)
            if self._team.manager_lock_file.exists():
                self._delete_old_links()

    def restore(self) -> None:
        """The manager's lock comes last: commands take it as the sign that all is back."""
        team = self._team
        with self._lock:
            for parent, _, names in os.walk(self._folder):
                target = team.folder / os.path.relpath(parent, self._folder)
                target.mkdir(parents=True, exist_ok=True)
                for path in (target / name for name in names):
                    # A lock or a state that was made in the meantime knows nothing of what went before.
                    is_wanted = path.suffix == ".lock" or path == team.state_file or not os.path.lexists(path)
                    if is_wanted and path != team.manager_lock_file:
                        _link(os.path.join(parent, path.name), str(path))
            _link(
                str(self._folder / team.manager_lock_file.relative_to(team.folder)),
                str(team.manager_lock_file),
            )
            self._gone_since.clear()

    def _link_folder(
        self, source: str, target: str, depth: int, earlier: dict[str, _Listing], active: set[str]
    ) -> None:
        with suppress(OSError):  # it was deleted just now, or the disk is full
            modified_ns, listing = os.stat(source).st_mtime_ns, earlier.get(source)
            new_folders: list[str] = []
            if not listing or listing.modified_ns != modified_ns:
                is_settled = time.time_ns() - modified_ns > _CLOCK_TICK_NS
                folders, new_folders = self._link_files(source, target)
                listing = _Listing(modified_ns if is_settled else None, folders)
            self._listings[source] = listing
            names = {*active, *new_folders} if source == self._outputs else listing.folders
            for name in names if depth < MAX_DEPTH else ():
                self._link_folder(f"{source}/{name}", f"{target}/{name}", depth + 1, earlier, active)

    def _link_files(self, source: str, target: str) -> tuple[list[str], list[str]]:
        """Returns the folders in it, and those of them that the backup does not have yet."""
        os.makedirs(target, exist_ok=True)
        linked = {entry.name: entry.inode() for entry in os.scandir(target)}
        entries = [] if source == self._inbox else list(os.scandir(source))
        folders = []
        for entry in entries:
            if entry.name.endswith(_NOT_KEPT):
                continue
            if entry.is_dir(follow_symlinks=False):
                folders.append(entry.name)
            elif linked.get(entry.name) != entry.inode():
                _link(entry.path, f"{target}/{entry.name}")
        for name in linked.keys() - {entry.name for entry in entries}:
            self._gone_since.setdefault((f"{source}/{name}", f"{target}/{name}"), time.monotonic())
        return folders, [name for name in folders if name not in linked]

    def _delete_old_links(self) -> None:
        for (source, link), since in list(self._gone_since.items()):
            if time.monotonic() - since > DELETE_AFTER:
                del self._gone_since[source, link]
                if not os.path.lexists(source):
                    shutil.rmtree(link, ignore_errors=True)
                    with suppress(OSError):
                        os.unlink(link)


def delete_backup(team: Team) -> None:
    shutil.rmtree(_backup_folder(team), ignore_errors=True)


def _backup_folder(team: Team) -> Path:
    return team.private_folder / "backup"


def _link(source: str, target: str) -> None:
    with suppress(OSError):  # the source was deleted just now, or it is on another disk
        if os.path.lexists(target):
            os.stat(source, follow_symlinks=False)  # raises, so that the only copy stays
            os.unlink(target)
        os.link(source, target, follow_symlinks=False)
