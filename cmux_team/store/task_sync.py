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
from cmux_team.model.events import Edited, Filed, Started, TeamCreated, after_last, of_kind
from cmux_team.model.task import MAX_OPEN_TASKS, TRANSITIONS, RunResult, Status, Task, TaskEntry, format_id
from cmux_team.model.text import printable
from cmux_team.model.times import epoch
from cmux_team.model.wait import AttentionKind, Wait
from cmux_team.remedies import Hint, Remedy
from cmux_team.store.history import History
from cmux_team.store.inbox import wake_manager
from cmux_team.store.log import log
from cmux_team.store.restore import find_lost_files, restore_files, restore_outputs
from cmux_team.store.state_file import (
    is_state_file_current,
    parse_status,
    read_status_edits,
    write_state_file,
)
from cmux_team.store.task_files import (
    ARCHIVE,
    TaskFile,
    is_task_file,
    list_tasks_folder,
    number_in_name,
    parse_task_file,
    read_task_text,
    task_signature,
)
from cmux_team.store.task_store import MAX_ID_GAP, TaskNames, TaskStore
from cmux_team.store.team import Team, git_folder

WARN_OF_BUSY_GIT_AFTER = 5.0  # seconds
FILE_FROM_GIT = "Its file arrived through git, so it waits as a draft."
ACCEPT_FROM_GIT = "Its `accept` command changed through git. Read the command, then make it ready again."

_READ_AT_EACH_SCAN = "stale"  # a signature that no file has
_BACKLOG_NAME = re.compile(r"(?:to-?do|tasks|backlog)\.(?:md|markdown)", re.IGNORECASE)
# Folders of finished tasks, pictures that tasks refer to, and the file that Vim makes to test a folder.
_NEEDS_NO_MENTION = re.compile(r"archived|closed|.*\.(?:png|jpe?g|gif|svg|webp)|\d+", re.IGNORECASE)


def read_tasks(team: Team, *, thorough: bool = False) -> TaskStore:
    """The store, up to date with the task files.

    Only a `thorough` reading looks at those of finished tasks.
    """
    store = TaskStore(team)
    if _Reconciler(store).run(thorough):
        with suppress(OSError):  # reading needs no free disk
            with edit_tasks(team, thorough=thorough) as saved:
                pass
            return saved
    return store


@contextmanager
def edit_tasks(
    team: Team, *, thorough: bool = False, previous: TaskStore | None = None
) -> Iterator[TaskStore]:
    """The store, under the team's lock. It is saved if the block raises nothing.

    A caller that watches `tasks/`, and calls `read_tasks` when a file there changes, may pass its
    `previous` store. Unless a task or the folder has changed, no task file is then looked at.
    """
    with team.lock():
        reconciler = None
        if previous and _is_current(previous):
            store = previous.copy()
        else:
            store = TaskStore(team).copy()
            (reconciler := _Reconciler(store)).run(thorough)
        yield store
        has_changed = store.save()
        with suppress(OSError):  # all of this is done again at the next reading
            if reconciler and reconciler.lost_files:
                restore_files(team, reconciler.lost_files)
            if not (team.state_file.exists() and team.outputs.exists()):
                restore_outputs(team, store.entries)
            may_be_half_edited = reconciler and reconciler.is_state_file_broken and not has_changed
            if not (may_be_half_edited or is_state_file_current(team, store.position.version)):
                write_state_file(team, store.position.version)
    if has_changed and not previous:
        wake_manager(team)


def starting_text(team: Team, entry: TaskEntry) -> TaskFile:
    """The task's file as it was when the task last started. Its agents and its gates have this one."""
    events = History(team).events(entry.id, kinds=(Edited, Started))
    edits = of_kind(events[: len(events) - len(after_last(events, Started))], Edited)
    return parse_task_file(team, entry.file, edits[-1].text) if edits else TaskFile(entry.task, "", {})


def unseen_edit(task_id: str, cause: str) -> Hint:
    """What to tell a person who has edited a running task."""
    remedy = Remedy("Give it the new text, and keep its work,", "restart", task_id)
    return Hint(f"{cause} Its lead has the text that it started with.", (remedy,))


def _is_current(store: TaskStore) -> bool:
    return (
        bool(store.folder_signature)
        and store.folder_signature == task_signature(store.team.tasks)
        and store.position.version == store.history.position().version
        and is_state_file_current(store.team, store.position.version)
    )


class _Change(NamedTuple):
    """A file that is new or was edited."""

    name: str
    signature: str
    file: TaskFile
    text: str


class _Reconciler:
    def __init__(self, store: TaskStore) -> None:
        self.store, self.team = store, store.team
        self.store.folder_signature = task_signature(self.team.tasks)
        self.names, self.other_names = list_tasks_folder(self.team)
        self.by_file = {entry.file: entry for entry in store.entries.values() if entry.file}
        # Files that are older than our state were not written for this team to run.
        self.is_first_scan = not store.history.latest(TeamCreated, [""])
        self.changed = self.is_first_scan
        self.lost_files: dict[str, str] = {}
        self.is_state_file_broken = False

    def run(self, thorough: bool) -> bool:
        """Returns whether the store needs saving."""
        if self.is_first_scan:
            self.store.record(TeamCreated())
        self._follow_state_file()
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
            self._follow_renames()
            changes = [change for name in names if (change := self._read(name))]
            self._apply_all(changes)
        self._find_lost_files()
        self._note_unseen_edits()
        self._note_other_files()
        return self.changed

    def _follow_state_file(self) -> None:
        """Act on the statuses that were edited in `task-state.json`, where the move is legal."""
        store = self.store
        if is_state_file_current(self.team, store.position.version):
            return
        try:
            edits = read_status_edits(self.team, store.entries)
        except TeamError as error:
            store.problems[self.team.state_file.name] = Hint(printable(str(error)))
            self.is_state_file_broken, store.folder_signature = True, ""
            return
        self.changed = True
        for entry, edit in ((store[task_id], edit) for task_id, edit in edits.items()):
            status = parse_status(edit.status)
            if status and status in TRANSITIONS[entry.status] - {Status.ASSIGNED}:
                journal = edit.journal if edit.journal != entry.journal else ""
                store.request(entry, RunResult(status, journal, by="person"))
            else:
                log(self.team, "status_edit_refused", task=entry.id, status=entry.status, edit=edit.status)

    def _follow_renames(self) -> None:
        """Find the renamed files.

        One with no id of its own is known by its size and time, which a rename keeps.
        """
        gone = {entry.signature: entry for name, entry in self.by_file.items() if name not in self.names}
        for name in self.store.new_files if gone else ():
            if entry := gone.pop(task_signature(self.team.tasks / name), None):
                self.by_file[name] = entry

    def _read(self, name: str) -> _Change | None:
        signature = task_signature(self.team.tasks / name)  # first, so that a later edit is noticed
        try:
            text = read_task_text(self.team, name)
            file = parse_task_file(self.team, name, text)
        except TeamError as error:
            self._refuse(name, str(error))
            return None
        if name not in self.by_file and _is_backlog(name, file):
            self.other_names.append(name)
            return None
        return _Change(name, signature, file, text)

    def _refuse(self, name: str, reason: str) -> None:
        entry = self.by_file.get(name)
        if not entry:
            self.store.problems[name] = Hint(printable(reason))
        elif entry.is_open:
            self.store.held[entry.id] = Wait(printable(reason), AttentionKind.FILE)

    def _apply_all(self, changes: list[_Change]) -> None:
        changes, dependencies = self._find_dependencies(changes)
        ids = self._assign_ids(changes)
        self.room = self.store.room()
        self.saved_texts = self.store.history.latest(Edited, ids.values())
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
            for name, _, file, _ in changes:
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
            if entry.status is not Status.DELETED and not self._is_replaced(entry, changes)
        }
        for name, _, file, _ in changes:
            status = entries[name].status if name in entries else Status.DRAFT
            entries[name] = TaskEntry(status, file=name, task=file.task)
        return TaskNames(entries.values())

    def _is_replaced(self, entry: TaskEntry, changes: list[_Change]) -> bool:
        return entry.file not in self.names and any(change.file.task.id == entry.id for change in changes)

    def _assign_ids(self, changes: list[_Change]) -> dict[str, str]:
        """For each file: the id that it states, or else the one that it had, or else a new one."""
        ids = {}
        for name, _, file, _ in changes:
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
        numbered = [(number_in_name(name) or 0, name) for name, *_ in changes if name not in ids]
        found = {}
        for number, name in sorted(numbered):
            if number not in taken and not taken.isdisjoint(range(number - MAX_ID_GAP, number)):
                taken.add(number)
                found[name] = format_id(number)
        return found

    def _apply(self, change: _Change, task: Task) -> None:
        entry = self.store.entries.get(task.id) or self._new_entry(change, task)
        if entry.task.id and entry.file != change.name:
            self._rename(entry, change.name, task)
        elif (
            entry.assigned_at and entry.task.title != task.title and entry.task.created_at != task.created_at
        ):
            raise self._id_taken(change.name, f"has id {task.id}, which was {entry.task.title!r}")
        saved = self.saved_texts.get(task.id)
        if not saved or saved.text != change.text:
            self.store.record((Edited if saved else Filed)(task.title, change.text, task_id=task.id))
            entry.edited_at = int(change.signature.rpartition("-")[2]) / 1e9
        previous = entry.task
        if not entry.assigned_at:
            entry.key = task.new_key(change.file.body)
        entry.task, entry.file, entry.signature = task, change.name, change.signature
        self.changed = True
        if not self.is_first_scan:
            self._follow_status(entry, previous)

    def _new_entry(self, change: _Change, task: Task) -> TaskEntry:
        if self.room <= 0:
            path = self.team.tasks / change.name
            raise TeamError(f"{path} is past the limit of {MAX_OPEN_TASKS:,} open tasks.")
        self.room -= 1
        entry = self.store.entries[task.id] = TaskEntry(Status.DRAFT, may_have_landed=True)
        self._detach_from_old_entry(change.name, entry)
        return entry

    def _detach_from_old_entry(self, name: str, owner: TaskEntry) -> None:
        """Part a file whose id was edited from its old task. It is another task from now on."""
        previous = self.by_file.get(name)
        if previous and previous is not owner:
            previous.file = ""
            if previous.status in (Status.DRAFT, Status.READY):
                self.store.move(previous, Status.DELETED, f"Its file, {name}, was given another id.")

    def _rename(self, entry: TaskEntry, name: str, task: Task) -> None:
        is_another_task = entry.task.title != task.title
        if entry.file in self.names:
            raise self._id_taken(name, f"has id {task.id}, and so has {self.team.tasks / entry.file}")
        if is_another_task and (entry.assigned_at or not entry.is_open):
            raise self._id_taken(name, f"has id {task.id}, which was {entry.task.title!r}")
        if is_another_task and entry.status is Status.READY:
            self.store.move(entry, Status.DRAFT, "Its file was replaced by another with the same id.")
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
            self.store.move(entry, Status.DRAFT, by="person")
        elif entry.status is Status.READY and entry.task.accept != previous.accept:
            self._review_accept(entry, previous)
        elif entry.status is Status.ASSIGNED and entry.task.accept != previous.accept:
            # A restart would run it, so it is reviewed once the task has stopped running.
            self._read_again_later(entry, replace(entry.task, accept=previous.accept), _READ_AT_EACH_SCAN)

    def _make_ready(self, entry: TaskEntry, previous: Task) -> None:
        if self._files_from_git is None:
            self._read_again_later(entry, replace(entry.task, status=previous.status))
            if time.time() - entry.edited_at > WARN_OF_BUSY_GIT_AFTER:
                facts = printable(f"{entry.path} says ready, but git is busy here. Let git finish.")
                self.store.problems[entry.file] = Hint(facts, (Remedy("Or start it now", "ready", entry.id),))
        elif entry.file in self._files_from_git or self._is_accept_started_by_git(entry):
            entry.journal = FILE_FROM_GIT
        else:
            self.store.move(entry, Status.READY, by="person")

    def _review_accept(self, entry: TaskEntry, previous: Task) -> None:
        if self._files_from_git is None:
            self._read_again_later(entry, previous)
            self.store.held[entry.id] = Wait("git to finish writing its file")
        elif entry.file in self._files_from_git or (
            entry.task.accept == (_staged_fields(self.team, entry.file).get("accept") or None)
        ):
            self.store.move(entry, Status.DRAFT, ACCEPT_FROM_GIT)

    def _is_accept_started_by_git(self, entry: TaskEntry) -> bool:
        """Whether git has this file as ready, with `accept`.

        A person who edits another line has not started it.
        """
        staged = _staged_fields(self.team, entry.file) if entry.task.accept else {}
        return bool(staged.get("accept")) and str(staged.get("status")).lower() == Status.READY

    def _read_again_later(self, entry: TaskEntry, task: Task, signature: str = "") -> None:
        """Record the file as read. With no signature, the manager reads it again at once."""
        entry.task = task
        entry.signature = signature
        self.store.folder_signature = ""
        self.store.is_waiting_for_git |= not signature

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

    def _find_lost_files(self) -> None:
        """Find the task files to write again. One that was archived is not lost: its task is deleted."""
        vanished = [
            entry
            for entry in self.store.entries.values()
            if entry.file not in self.names
            and entry.file
            and entry.status is not Status.DELETED
            and not entry.file.startswith(f"{ARCHIVE}/")
        ]
        archive = self.team.tasks.glob(f"{ARCHIVE}/**/*") if vanished else ()
        archived = {path.name: str(path.relative_to(self.team.tasks)) for path in archive}
        for entry in vanished:
            if (name := archived.get(entry.file.partition("/")[0])) and entry.status is not Status.ASSIGNED:
                entry.file, self.changed = name, True
                if entry.is_open:
                    self.store.move(entry, Status.DELETED, "Its file was moved to the archive.")
        kept = {ARCHIVE, *archived}
        lost = [entry for entry in vanished if entry.file.partition("/")[0] not in kept]
        if (found := find_lost_files(self.team, lost)) is None:
            self.store.is_waiting_for_git = True
        self.lost_files = found or {}
        self.changed |= bool(self.lost_files) or not self.team.outputs.exists()

    def _note_unseen_edits(self) -> None:
        for entry in self.store.entries.values():
            is_suspect = entry.status is Status.ASSIGNED and entry.edited_at > epoch(entry.assigned_at)
            if is_suspect and self._differs_from_run(entry):
                cause = f"{entry.path} was edited after task {entry.id} started."
                self.store.problems[entry.file] = unseen_edit(entry.id, printable(cause))

    def _differs_from_run(self, entry: TaskEntry) -> bool:
        """Whether the file now says something else to the lead than when the task started."""
        now, then = self.store.file(entry), starting_text(self.team, entry)
        facts = [(file.body.split(), file.task.title, file.task.accept) for file in (now, then)]
        return facts[0] != facts[1]

    def _note_other_files(self) -> None:
        """Name each file or folder that is not a task, until it has been imported."""
        names = [name for name in self.other_names if is_task_file(name)]
        for name in sorted(name for name in names if not _NEEDS_NO_MENTION.fullmatch(name)):
            path = f".team/tasks/{name}"
            sources = (entry.task.source for entry in self.store.entries.values())
            is_imported = any(f"{path}#" in source or f"{path}/" in source for source in sources)
            if not (is_imported or _has_nothing_to_import(f"{self.team.tasks}/{name}")):
                remedy = f"Run `cmux-team import {shlex.quote(path)}`, or move it elsewhere."
                self.store.problems[name] = Hint(printable(f"{path} is not read as a task. {remedy}"))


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
