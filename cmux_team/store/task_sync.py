"""Opens the task store, and brings it up to date with files that people added, edited, moved or removed."""

import os
import re
import shlex
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from cmux_team.errors import TeamError, ToolError
from cmux_team.model.ids import format_id
from cmux_team.model.task import MAX_OPEN_TASKS, Status, Task, TaskEntry
from cmux_team.model.text import printable
from cmux_team.model.times import epoch
from cmux_team.model.wait import AttentionKind, Wait
from cmux_team.store.files import atomic_write, file_signature
from cmux_team.store.legacy_typescript import latest_summary
from cmux_team.store.task_files import (
    TaskFile,
    is_task_file,
    list_tasks_folder,
    number_in_name,
    read_task_file,
    task_signature,
)
from cmux_team.store.task_store import MAX_ID_GAP, TaskNames, TaskStore, finish_staging, staging_folder
from cmux_team.store.team import FORMAT, Team, git_folder

WARN_OF_BUSY_GIT_AFTER = 5.0  # seconds
FILE_FROM_GIT = "Its file arrived through git, so it waits as a draft."
ACCEPT_FROM_GIT = "Its `accept` command changed through git. Read the command, then make it ready again."
LEFT_BY_TYPESCRIPT = "Left unfinished by the TypeScript cmux-team, so it waits as a draft."

_READ_AT_EACH_SCAN = "stale"  # a signature that no file has
_BACKLOG_NAME = re.compile(r"(?:to-?do|tasks|backlog)\.(?:md|markdown)", re.IGNORECASE)
# Folders of finished tasks, pictures that tasks refer to, and the file that Vim makes to test a folder.
_NEEDS_NO_MENTION = re.compile(r"archived|closed|.*\.(?:png|jpe?g|gif|svg|webp)|\d+", re.IGNORECASE)


def read_tasks(team: Team, *, thorough: bool = False) -> TaskStore:
    """Only a `thorough` reading looks at the files of finished tasks."""
    store = TaskStore(team)
    is_staging = os.path.exists(staging_folder(team))
    changed = is_staging or _Reconciler(store).run(thorough)
    # A team that the TypeScript version left is not written to until a command changes something.
    if is_staging or (changed and team.is_migrated):
        with suppress(OSError), edit_tasks(team, thorough=thorough) as saved:  # reading needs no free disk
            return saved
    return store


@contextmanager
def edit_tasks(
    team: Team, *, thorough: bool = False, previous: TaskStore | None = None
) -> Iterator[TaskStore]:
    """The store, under the team's lock. It is saved if the block raises nothing.

    A caller that watches `tasks/`, and calls `read_tasks` when a file there changes, may pass its
    `previous` store. Unless the state file or the folder has changed, no task file is then looked at.
    """
    with team.lock():
        store = previous.copy() if previous and _is_current(previous) else _load(team, thorough)
        before = team.state_file.read_bytes() if store.signature else None
        try:
            yield store
            if (after := store.encode()) != before:
                store.save(after)
            if not team.is_migrated:
                atomic_write(team.format_file, f"{FORMAT}\n")
            if not team.initialized_marker.exists():
                team.initialized_marker.touch()
        finally:
            _finish_staging(team)


def unseen_edit_remedy(task_id: str) -> str:
    return (
        f"Its lead has the text that it started with. `cmux-team restart-task {task_id}` gives it the new "
        "text, and keeps its work."
    )


def _is_current(store: TaskStore) -> bool:
    return (
        bool(store.folder_signature)
        and store.folder_signature == task_signature(store.team.tasks)
        and store.signature == file_signature(store.team.state_file)
    )


def _load(team: Team, thorough: bool) -> TaskStore:
    _finish_staging(team)  # a command that staged files may have been killed
    store = TaskStore(team)
    _Reconciler(store).run(thorough)
    return store


def _finish_staging(team: Team) -> None:
    if os.path.exists(staging_folder(team)):
        finish_staging(team, TaskStore(team).entries)


class _Change(NamedTuple):
    """A file that is new or was edited."""

    name: str
    signature: str
    file: TaskFile


class _Reconciler:
    def __init__(self, store: TaskStore) -> None:
        self.store, self.team = store, store.team
        self.store.folder_signature = task_signature(self.team.tasks)
        self.names, self.other_names = list_tasks_folder(self.team)
        self.by_file = {entry.file: entry for entry in store.entries.values() if entry.file}
        # Files that are older than our state were not written for this team to run.
        self.is_first_scan = not (store.signature and self.team.is_migrated)
        self.changed = self.is_first_scan

    def run(self, thorough: bool) -> bool:
        """Returns whether the store needs saving."""
        folder = str(self.team.tasks)
        edited = [
            name
            for name, entry in self.by_file.items()
            if (thorough or entry.is_open)
            and name in self.names
            and task_signature(f"{folder}/{name}") != entry.signature
        ]
        self.store.new_files = sorted(filter(is_task_file, self.names - self.by_file.keys()))
        if names := edited + self.store.new_files:
            changes = [change for name in names if (change := self._read(name))]
            self._apply_all(changes)
        self._note_missing_files()
        self._note_unseen_edits()
        self._note_other_files()
        return self.changed

    def _read(self, name: str) -> _Change | None:
        signature = task_signature(self.team.tasks / name)  # first, so that a later edit is noticed
        try:
            file = read_task_file(self.team, name)
        except TeamError as error:
            self._refuse(name, str(error))
            return None
        if name not in self.by_file and _is_backlog(name, file):
            self.other_names.append(name)
            return None
        return _Change(name, signature, file)

    def _refuse(self, name: str, reason: str) -> None:
        entry = self.by_file.get(name)
        if not entry:
            self.store.problems.append(printable(reason))
        elif entry.is_open:
            self.store.held[entry.id] = Wait(printable(reason), AttentionKind.FILE)

    def _apply_all(self, changes: list[_Change]) -> None:
        changes, dependencies = self._find_dependencies(changes)
        ids = self._assign_ids(changes)
        self.room = self.store.room()
        for change in sorted(changes, key=lambda change: not change.file.task.id):
            named = [ids.get(entry.file, entry.id) for entry in dependencies.get(change.name, ())]
            depends_on = tuple(dict.fromkeys([*change.file.task.depends_on, *named]))
            try:
                self._apply(change, replace(change.file.task, id=ids[change.name], depends_on=depends_on))
            except TeamError as error:
                self._refuse(change.name, str(error))

    def _find_dependencies(self, changes: list[_Change]) -> tuple[list[_Change], dict[str, list[TaskEntry]]]:
        """The changes whose `depends_on` names all exist, and for each file the tasks that it names."""
        while any(change.file.depends_on_names for change in changes):
            names = self._task_names(changes)
            found = {}
            for name, _, file in changes:
                try:
                    found[name] = [entry for text in file.depends_on_names for entry in names.find(text)]
                except TeamError as error:
                    self._refuse(name, f"{self.team.tasks / name}: `depends_on`: {error}")
            if len(found) == len(changes):
                return changes, found
            # Look again, since another file may name one that was refused.
            changes = [change for change in changes if change.name in found]
        return changes, {}

    def _task_names(self, changes: list[_Change]) -> TaskNames:
        entries = {
            name: entry
            for name, entry in self.by_file.items()
            if name in self.names and entry.status is not Status.DELETED
        }
        for name, _, file in changes:
            status = entries[name].status if name in entries else Status.DRAFT
            entries[name] = TaskEntry(status, file=name, task=file.task)
        return TaskNames(entries.values())

    def _assign_ids(self, changes: list[_Change]) -> dict[str, str]:
        """For each file: the id that it states, or else the one that it had, or else a new one."""
        ids = {}
        for name, _, file in changes:
            if file.task.id:
                ids[name] = file.task.id
            elif name in self.by_file:
                ids[name] = self.by_file[name].id
        if len(ids) < len(changes):
            ids |= self._ids_that_go_on_counting(changes, ids)
        if unnumbered := [change.name for change in changes if change.name not in ids]:
            first = self.store.next_number(also_taken=ids.values())
            ids |= {name: format_id(number) for number, name in enumerate(unnumbered, first)}
        return ids

    def _ids_that_go_on_counting(self, changes: list[_Change], ids: dict[str, str]) -> dict[str, str]:
        """A number that looks like a year is an id all the same, if it is free and follows another."""
        taken = {int(entry.id) for entry in self.by_file.values()} | set(map(int, ids.values()))
        numbered = [(number_in_name(name) or 0, name) for name, _, _ in changes if name not in ids]
        found = {}
        for number, name in sorted(numbered):
            if number not in taken and not taken.isdisjoint(range(number - MAX_ID_GAP, number)):
                taken.add(number)
                found[name] = format_id(number)
        return found

    def _apply(self, change: _Change, task: Task) -> None:
        entry = self.store.entries.get(task.id) or self._new_entry(change.name, task)
        if entry.file != change.name:
            self._rename(entry, change.name, task)
        previous = entry.task
        entry.task = task
        entry.file = change.name
        entry.signature = change.signature
        entry.edited_at = int(change.signature.rpartition("-")[2]) / 1e9
        self.changed = True
        if not self.is_first_scan:
            self._follow_status(entry, previous)

    def _new_entry(self, name: str, task: Task) -> TaskEntry:
        ran_before = latest_summary(self.team, name) is not None
        if self.room <= 0 and not ran_before:
            raise TeamError(f"{self.team.tasks / name} is past the limit of {MAX_OPEN_TASKS:,} open tasks.")
        self.room -= 1
        entry = TaskEntry(Status.CLOSED if ran_before else Status.DRAFT, file=name)
        self.store.entries[task.id] = entry
        self._detach_from_old_entry(name, entry)
        return entry

    def _detach_from_old_entry(self, name: str, owner: TaskEntry) -> None:
        """A file whose id was edited is another task from now on."""
        previous = self.by_file.get(name)
        if previous and previous is not owner:
            previous.file = ""

    def _rename(self, entry: TaskEntry, name: str, task: Task) -> None:
        is_another_task = bool(entry.task.title) and entry.task.title != task.title
        if entry.file in self.names:
            raise self._id_taken(name, f"has id {task.id}, and so has {self.team.tasks / entry.file}")
        if is_another_task and entry.status not in (Status.DRAFT, Status.READY):
            raise self._id_taken(name, f"has id {task.id}, which was {entry.task.title!r}")
        if not entry.task.title and entry.status in (Status.READY, Status.ASSIGNED):
            entry.status = Status.DRAFT
            entry.journal = LEFT_BY_TYPESCRIPT
        elif is_another_task and entry.status is Status.READY:
            entry.move(Status.DRAFT, "Its file was replaced by another with the same id.")
        self._detach_from_old_entry(name, entry)

    def _id_taken(self, name: str, cause: str) -> TeamError:
        free = format_id(self.store.next_number())
        remedy = f"Give it a free id, such as {free}, in its name and its `id:`."
        return TeamError(f"{self.team.tasks / name} {cause}. {remedy}")

    def _follow_status(self, entry: TaskEntry, previous: Task) -> None:
        """Act on an edit to `status` or `accept`. Only what a person wrote here may run."""
        new_status = entry.task.status if entry.task.status != previous.status else ""
        if entry.status is Status.DRAFT and new_status == Status.READY:
            self._make_ready(entry, previous)
        elif entry.status is Status.READY and new_status not in ("", Status.READY):
            entry.move(Status.DRAFT)
        elif entry.status is Status.READY and entry.task.accept != previous.accept:
            self._review_accept(entry, previous)
        elif entry.status is Status.ASSIGNED and entry.task.accept != previous.accept:
            # A restart would run it, so it is reviewed once the task has stopped running.
            self._read_again_later(entry, replace(entry.task, accept=previous.accept), _READ_AT_EACH_SCAN)

    def _make_ready(self, entry: TaskEntry, previous: Task) -> None:
        if self._files_from_git is None:
            self._read_again_later(entry, replace(entry.task, status=previous.status))
            if time.time() - entry.edited_at > WARN_OF_BUSY_GIT_AFTER:
                remedy = f"Let git finish, or run `cmux-team update-task {entry.id} --ready`."
                self.store.problems.append(f"{entry.path} says ready, but git is busy here. {remedy}")
        elif entry.file in self._files_from_git or self._is_accept_started_by_git(entry):
            entry.journal = FILE_FROM_GIT
        else:
            entry.move(Status.READY)

    def _review_accept(self, entry: TaskEntry, previous: Task) -> None:
        if self._files_from_git is None:
            self._read_again_later(entry, previous)
            self.store.held[entry.id] = Wait("git to finish writing its file")
        elif entry.file in self._files_from_git or (
            entry.task.accept == (_staged_fields(self.team, entry.file).get("accept") or None)
        ):
            entry.move(Status.DRAFT, ACCEPT_FROM_GIT)

    def _is_accept_started_by_git(self, entry: TaskEntry) -> bool:
        """A person who edits another line of a pulled file has not made it ready."""
        staged = _staged_fields(self.team, entry.file) if entry.task.accept else {}
        return bool(staged.get("accept")) and str(staged.get("status")).lower() == Status.READY

    def _read_again_later(self, entry: TaskEntry, task: Task, signature: str = "") -> None:
        """With no signature, the manager looks again at once."""
        entry.task = task
        entry.signature = signature
        self.store.folder_signature = ""

    @cached_property
    def _files_from_git(self) -> set[str] | None:
        """The task files that are as git has them, or None while git is still writing."""
        from cmux_team.system.git import Git

        folder = git_folder(self.team.repository)
        if not folder.exists():
            return set()
        if (folder / "index.lock").exists():
            return None
        try:
            git = Git(self.team.tasks)
            conflicted = git.paths("ls-files", "--unmerged")
            edited = set() if conflicted else set(git.paths("ls-files", "--modified"))
            return set(git.paths("ls-files", "--cached")) - edited
        except ToolError:
            return None

    def _note_missing_files(self) -> None:
        for entry in self.store.entries.values():
            if entry.file in self.names or not entry.is_open:
                continue
            if not entry.task.title:  # the TypeScript version's entry, which never had a file here
                entry.status = Status.DRAFT
            self.store.missing.add(entry.id)
            if entry.status is not Status.DRAFT:
                command = "abort-task" if entry.status is Status.ASSIGNED else "delete-task"
                reason = (
                    f"Its file {entry.path} is gone. Restore it, or run `cmux-team {command} {entry.id}`."
                )
                self.store.held[entry.id] = Wait(reason, AttentionKind.FILE)

    def _note_unseen_edits(self) -> None:
        for entry in self.store.entries.values():
            is_suspect = entry.status is Status.ASSIGNED and entry.edited_at > epoch(entry.assigned_at)
            if is_suspect and _differs_from_run(self.team, entry):
                cause = f"{entry.path} was edited after task {entry.id} started."
                self.store.problems.append(printable(f"{cause} {unseen_edit_remedy(entry.id)}"))

    def _note_other_files(self) -> None:
        """Name each file or folder that is not a task, until it has been imported."""
        names = [name for name in self.other_names if is_task_file(name)]
        for name in sorted(name for name in names if not _NEEDS_NO_MENTION.fullmatch(name)):
            path = f".team/tasks/{name}"
            sources = (entry.task.source for entry in self.store.entries.values())
            is_imported = any(f"{path}#" in source or f"{path}/" in source for source in sources)
            if not (is_imported or _has_nothing_to_import(f"{self.team.tasks}/{name}")):
                remedy = f"Run `cmux-team import {shlex.quote(path)}`, or move it elsewhere."
                self.store.problems.append(printable(f"{path} is not read as a task. {remedy}"))


def _is_backlog(name: str, file: TaskFile) -> bool:
    """Whether it is a list of tasks, such as a `TODO.md`, and not one task."""
    if not _BACKLOG_NAME.fullmatch(name) or file.task.id or file.task.status:
        return False
    return len(re.findall(r"^(?:[-*+] |\d+\. |## )", file.body, re.MULTILINE)) > 1


def _has_nothing_to_import(path: str) -> bool:
    if not os.path.isdir(path):
        return False
    names = (name for _, _, files in os.walk(path) for name in files)
    return all(_NEEDS_NO_MENTION.fullmatch(name) or not is_task_file(name) for name in names)


def _differs_from_run(team: Team, entry: TaskEntry) -> bool:
    """Whether the file now says something else to the lead than when the task started."""
    from cmux_team.store.runs import read_run, task_text_path

    try:
        file, run = read_task_file(team, entry.file), read_run(team, entry.id)
        body = task_text_path(team, entry.id).read_bytes().decode()
    except (TeamError, OSError):  # a broken file and a lost record are each reported elsewhere
        return False
    now = (file.body.split(), file.task.title, file.task.accept)
    return run is not None and now != (body.split(), run.task.title, run.task.accept)


def _staged_fields(team: Team, name: str) -> dict[str, object]:
    """The front matter in git's index, if any. A person may have edited another line since git wrote it."""
    from cmux_team.store import front_matter
    from cmux_team.system.git import Git

    staged = Git(team.tasks).run("cat-file", "blob", f":./{name}").out
    try:
        text = staged.removeprefix("\ufeff").replace("\r\n", "\n")
        return front_matter.parse(text, name).fields
    except TeamError:
        return {}
