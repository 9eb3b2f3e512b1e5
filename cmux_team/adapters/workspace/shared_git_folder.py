"""Puts back what tasks change in the hooks and the configuration that worktrees share with the user.

The user may change the same files at the same time, and those changes must stay. So a change counts as a
task's only on proof: it names one of our checkouts, or a task's git command, by git's trace, made that very
change. A hook that only changed at a suspicious moment stays, and the user is asked.
"""

import json
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import NamedTuple

from cmux_team.adapters.workspace.stash import remember_users_stash
from cmux_team.store.files import atomic_write, file_signature, locked
from cmux_team.store.hooks import earlier_hooks
from cmux_team.store.log import log, read_tail
from cmux_team.store.runs import worktrees_folder
from cmux_team.store.settings import live_settings
from cmux_team.store.team import Team, common_git_folder
from cmux_team.system.git import Git

EVIDENCE_SECONDS = 5.0  # a command explains a change that follows it within this time
MAX_TRACE_BYTES = 4 * 1024 * 1024
_HOOK = "hooks/"
_LINK = "link"
_EARLIER_MTIME = 1  # tells a hook that the user has moved back from one that is newly written
_NO_HOOK = [str(0o600), ""]
_BARE = "core.bare"  # a `git init` under a hook's GIT_DIR sets it, and the user's checkout stops working

# A configuration key has its values. `hooks/<name>` has its mode and its content.
Snapshot = dict[str, list[str]]


class _Command(NamedTuple):
    argv: list[str]
    started: float


@cache
def shared_git_folder(team: Team) -> "SharedGitFolder":
    return SharedGitFolder(team)


class SharedGitFolder:
    """`look` and `put_back` block, and start no process unless a file has changed."""

    def __init__(self, team: Team) -> None:
        self._team, self._folder = team, common_git_folder(team.repository)
        self._record = team.run / "shared-git-folder.json"
        self._git = Git(Path("/"))  # in the repository, a broken configuration could stop git itself
        self._signature: list[str] = []
        self._users: Snapshot = {}  # as the user wants it
        self._seen: Snapshot = {}  # as it was at the last look
        self._running_setups = 0

    def look(self) -> None:
        """Take in the user's own changes. Undo only what cannot wait for the end of a task's step."""
        with locked(self._team.run / "shared-git-folder.lock"):
            remember_users_stash(self._team)
            self._update()
            self._restore([name for name in self._changed_by_tasks() if name in (_BARE, "core.worktree")])
            with suppress(FileNotFoundError):
                if self._team.git_trace.stat().st_size > MAX_TRACE_BYTES:
                    os.truncate(self._team.git_trace, 0)

    def put_back(self) -> None:
        """Not under a running `setup`, which may need what it has just set. Its own end does it."""
        with locked(self._team.run / "shared-git-folder.lock"):
            self._update()
            if not self._running_setups and (names := self._changed_by_tasks()):
                self._restore(names)
                self._team.git_trace.unlink(missing_ok=True)  # the user may make the same change next

    @contextmanager
    def during_setup(self) -> Iterator[None]:
        self._running_setups += 1
        try:
            yield
        finally:
            self._running_setups -= 1

    def _changed_by_tasks(self) -> list[str]:
        return _differences(self._users, self._seen)

    def _update(self) -> None:
        signature = [file_signature(self._folder / "config"), *map(_hook_signature, self._hooks())]
        if signature == self._signature:
            return
        now = self._read_config() | {_HOOK + path.name: _read_hook(path) for path in self._hooks()}
        if record := self._read_record():  # another process may have looked since we did
            self._users, self._seen = record
        elif not self._signature:
            self._users, self._seen = dict(now), now
        changed = _differences(self._seen, now)
        commands = self._traced_commands() if changed else []
        for name in changed:
            if not self._is_by_task(name, values := now.get(name, []), commands):
                if name.startswith(_HOOK):
                    self._ask_if_in_doubt(name, values, commands)
                self._users[name] = values
        self._seen, self._signature = now, signature
        self._save_record()

    def _restore(self, names: list[str]) -> None:
        for name in names:
            wanted = self._users.get(name, [])
            if name.startswith(_HOOK):
                if found := self._seen.get(name):  # in case it was the user's after all
                    _write_hook(self._team.logs / "removed-hooks" / name.removeprefix(_HOOK), found)
                _write_hook(self._folder / name, wanted)
            else:
                self._write_config(name, wanted)
            self._seen[name] = wanted
            self._save_record()
            log(self._team, "git_change_undone", name=name)

    def _read_record(self) -> tuple[Snapshot, Snapshot] | None:
        with suppress(FileNotFoundError, ValueError):
            users, seen = json.loads(self._record.read_bytes())
            return users, seen
        return None

    def _save_record(self) -> None:
        with suppress(OSError):  # only a manager that is killed would miss it
            atomic_write(self._record, json.dumps([self._users, self._seen]), mode=0o600, durable=False)

    # Whose change it is.

    def _is_by_task(self, name: str, values: list[str], commands: list[_Command]) -> bool:
        if any(map(self._checkouts_pattern().search, values)) or (name, values) == (_BARE, ["true"]):
            return True
        before, recent = self._seen.get(name, []), _just_before(self._folder / "config", commands)
        return not name.startswith(_HOOK) and any(_sets(argv, name, before, values) for argv in recent)

    def _ask_if_in_doubt(self, name: str, hook: list[str], commands: list[_Command]) -> None:
        path, earlier = self._folder / name, earlier_hooks(self._team) / name.removeprefix(_HOOK)
        if path.parent.is_symlink():  # It leads to tracked files, which a landing may change.
            return
        if os.path.lexists(earlier):
            if _read_hook(earlier) == (hook or _NO_HOOK):
                earlier.unlink()
            return
        is_undone = bool(hook) and path.lstat().st_mtime == _EARLIER_MTIME
        recent = _just_before(path if hook else path.parent, commands)
        if (
            not is_undone
            and hook != (users := self._users.get(name, []))
            and any(map(_locates_hooks, recent))
        ):
            _write_hook(earlier, users or _NO_HOOK)
            os.utime(earlier, (_EARLIER_MTIME, _EARLIER_MTIME), follow_symlinks=False)

    def _checkouts_pattern(self) -> re.Pattern[str]:
        folder = worktrees_folder(self._team, live_settings(self._team).settings)
        return re.compile(rf"{re.escape(str(folder))}/(\d+|checks)\b")

    def _traced_commands(self) -> list[_Command]:
        """Those that ran in this repository. A project's tests may run many in others."""
        started, found, checkouts = {}, [], self._checkouts_pattern()

        def is_here(checkout: str) -> bool:
            return bool(checkouts.match(checkout)) or checkout == str(self._team.repository)

        for line in read_tail(self._team.git_trace, 2 * MAX_TRACE_BYTES).split("\n"):
            with suppress(ValueError, KeyError):  # a line may be cut off
                event = json.loads(line, strict=False)
                if event["event"] == "start":
                    time = datetime.fromisoformat(event["time"]).timestamp()
                    started[event["sid"]] = _Command(event["argv"], time)
                elif event["event"] == "def_repo" and is_here(event["worktree"]):
                    found.append(started[event["sid"]])
        return found

    # The files.

    def _hooks(self) -> list[Path]:
        paths = sorted(path for path in (self._folder / "hooks").glob("*") if path.suffix != ".sample")
        return [path for path in paths if path.is_symlink() or path.is_file()]

    def _read_config(self) -> Snapshot:
        found: Snapshot = {}
        for entry in self._git.paths("config", f"--file={self._folder / 'config'}", "--list"):
            key, has_value, value = entry.partition("\n")
            found.setdefault(key, []).append(value if has_value else "true")
        return found

    def _write_config(self, key: str, values: list[str]) -> None:
        config = ("config", f"--file={self._folder / 'config'}")
        if not values:
            self._git(*config, "--unset-all", "--", key)
        for number, value in enumerate(values):
            self._git(*config, "--add" if number else "--replace-all", "--", key, value)


def _differences(old: Snapshot, new: Snapshot) -> list[str]:
    return sorted(name for name in old.keys() | new.keys() if old.get(name, []) != new.get(name, []))


def _just_before(path: Path, commands: list[_Command]) -> list[list[str]]:
    """The commands that started shortly before this file last changed. A file's clock lags a little."""
    changed = path.lstat().st_ctime if os.path.lexists(path) else datetime.now().timestamp()
    return [command.argv for command in commands if -0.02 < changed - command.started < EVIDENCE_SECONDS]


def _sets(argv: list[str], key: str, before: list[str], values: list[str]) -> bool:
    """Whether this git command would make this very change to the key."""
    words = {word.lower().removeprefix("--") for word in argv}
    section, _, variable = key.lower().rpartition(".")
    added, remote = set(values) - set(before), section.removeprefix("remote.")
    if "config" in words:
        removes = bool(words & {"unset", "unset-all", "remove-section", "rename-section"})
        is_explained = added <= set(argv) if added else removes or not set(values).isdisjoint(argv)
        return bool(words & {key.lower(), section}) and is_explained
    if not ("remote" in words and section.startswith("remote.") and remote in words):
        return False
    if words & {"remove", "rm", "rename"}:
        return not values or ("rename" in words and not before)
    if variable == "fetch":
        return "add" in words and not before
    return bool(words & {"add", "set-url"}) and bool(added) and added <= set(argv)


def _locates_hooks(argv: list[str]) -> bool:
    """In a worktree `.git` is a file, so an installer has to ask git where the hooks are."""
    return "rev-parse" in argv and any(word.startswith(("--git-common-dir", "hooks")) for word in argv)


def _hook_signature(path: Path) -> str:
    status = path.lstat()
    return f"{path.name}-{status.st_ino}-{status.st_size}-{status.st_ctime_ns}"


def _read_hook(path: Path) -> list[str]:
    if path.is_symlink():
        return [_LINK, os.readlink(path)]
    return [str(stat.S_IMODE(path.stat().st_mode)), os.fsdecode(path.read_bytes())]


def _write_hook(path: Path, hook: list[str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    match hook:
        case [mode, content] if mode != _LINK:
            atomic_write(path, os.fsencode(content))
            path.chmod(int(mode))
        case [_, target]:
            path.unlink(missing_ok=True)
            path.symlink_to(target)
        case _:
            path.unlink(missing_ok=True)
