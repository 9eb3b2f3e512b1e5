"""Every task and its status, as `task-state.json` holds them."""

import os
from collections.abc import Iterable, Mapping
from copy import copy
from pathlib import Path

import msgspec
from msgspec.structs import replace

from cmux_team.errors import TeamError
from cmux_team.model.ids import format_id, parse_id
from cmux_team.model.task import MAX_OPEN_TASKS, Status, Task, TaskEntry, TaskType, clean_title
from cmux_team.model.text import slug
from cmux_team.model.times import timestamp
from cmux_team.model.wait import Wait
from cmux_team.store.files import atomic_write, file_signature, read_text
from cmux_team.store.task_files import (
    TaskFile,
    id_in_name,
    number_in_name,
    render_task_file,
    task_signature,
    write_task_file,
)
from cmux_team.store.team import Team

# The TypeScript version gave some tasks ten-digit ids. They are times, and not part of the sequence.
FIRST_TIMESTAMP_ID = 10**9
# A number such as 2027 in a file's name is an id only if the sequence has come this close to it.
MAX_ID_GAP = 100


class TaskStore:
    """Get one from `task_sync.read_tasks` or `edit_tasks`, which bring it up to date with the files."""

    def __init__(self, team: Team) -> None:
        self.team = team
        self.signature = file_signature(team.state_file)
        self.entries = _read_state(team) if self.signature else {}
        self.folder_signature = ""  # of `tasks/` when it was scanned; empty if it must be scanned again
        self.problems: list[str] = []  # about files that did not become tasks
        self.held: dict[str, Wait] = {}  # open tasks whose file is broken or gone
        self.missing: set[str] = set()  # open tasks whose file is gone
        self.new_files: list[str] = []  # their numbers are taken, even if they cannot be read
        # Each entry as it was last encoded, and its line. Copies of the store share these.
        self._as_encoded: dict[str, TaskEntry] = {}
        self._lines: dict[str, bytes] = {}

    def copy(self) -> "TaskStore":
        """Changes to the copy's entries leave this store as it is."""
        other = copy(self)
        other.entries = dict(zip(self.entries, map(replace, self.entries.values()), strict=True))
        return other

    def __getitem__(self, task_id: str) -> TaskEntry:
        if task_id in self.entries:
            return self.entries[task_id]
        for problem in self.problems:
            if id_in_name(problem.removeprefix(f"{self.team.tasks}/")) == task_id:
                raise TeamError(problem)
        raise TeamError(f"There is no task {task_id}. `cmux-team tasks` lists them.")

    def listed(self) -> list[TaskEntry]:
        """Every task that is not deleted, by id. A draft whose file is gone counts as deleted."""
        shown = (
            entry
            for task_id, entry in self.entries.items()
            if entry.status is not Status.DELETED
            and not (entry.status is Status.DRAFT and task_id in self.missing)
        )
        return sorted(shown, key=lambda entry: int(entry.task.id))

    def raised_in(self, task_id: str) -> list[TaskEntry]:
        return [entry for entry in self.entries.values() if entry.raised_by and entry.raised_in == task_id]

    def blockers(self, task_id: str) -> list[TaskEntry]:
        return [entry for entry in self.raised_in(task_id) if entry.task.type is TaskType.BLOCKER]

    def room(self) -> int:
        """How many more open tasks the team may have."""
        return MAX_OPEN_TASKS - sum(entry.is_open for entry in self.entries.values())

    def next_number(self, also_taken: Iterable[str] = ()) -> int:
        archived = [path.name for path in self.team.tasks.glob("archived/**/*")]
        names = [*self.new_files, *archived]
        ids = filter(None, [*self.entries, *also_taken, *map(id_in_name, names)])
        highest = max((number for number in map(int, ids) if number < FIRST_TIMESTAMP_ID), default=0)
        for number in sorted(filter(None, map(number_in_name, names))):
            if highest < number <= highest + MAX_ID_GAP:
                highest = number
        return highest + 1

    def add(self, task: Task, body: str, status: Status, raised_by: str = "") -> TaskEntry:
        if self.room() <= 0:
            raise TeamError(f"A team may have {MAX_OPEN_TASKS:,} open tasks. Close or delete some first.")
        task = replace(task, id=format_id(self.next_number()), created_at=timestamp())
        entry = TaskEntry(status, file=file_name(task), raised_by=raised_by)
        self.rewrite(entry, TaskFile(task, body, {}))
        self.entries[task.id] = entry
        return entry

    def rewrite(self, entry: TaskEntry, file: TaskFile) -> None:
        task = replace(file.task, title=clean_title(file.task.title))
        write_task_file(self.team, entry.file, file._replace(task=task))
        _record_write(entry, task, self.team.tasks / entry.file)

    def stage(self, entry: TaskEntry, file: TaskFile) -> None:
        """Like `rewrite`, but the file appears only once the store is saved: all staged files, or none."""
        staged = staging_folder(self.team) / entry.file.replace("/", "%2F")
        staged.parent.mkdir(parents=True, exist_ok=True)
        staged.write_bytes(render_task_file(file))
        _record_write(entry, file.task, staged)
        self.entries[entry.id] = entry

    def encode(self) -> bytes:
        """One task a line, so that a person can read and fix it. Only changed entries are encoded again."""
        for task_id, entry in self.entries.items():
            if self._as_encoded.get(task_id) != entry:
                self._as_encoded[task_id] = replace(entry)
                self._lines[task_id] = b'"%s": %s' % (task_id.encode(), msgspec.json.encode(entry))
        return b"{\n%s\n}\n" % b",\n".join(map(self._lines.__getitem__, self.entries))

    def save(self, encoded: bytes) -> None:
        atomic_write(self.team.state_file, encoded)
        self.signature = file_signature(self.team.state_file)


class TaskNames:
    """Finds tasks by file name or title, in any letter case. Open tasks win over finished ones."""

    def __init__(self, entries: Iterable[TaskEntry]) -> None:
        self._entries: dict[str, list[TaskEntry]] = {}
        for entry in entries:
            stem = os.path.splitext(entry.file.removesuffix("/task.md"))[0]
            for name in {entry.file.casefold(), stem.casefold(), entry.task.title.casefold()}:
                self._entries.setdefault(name, []).append(entry)

    def find(self, text: str) -> list[TaskEntry]:
        """The tasks that `text` names: one name, or several names and ids with commas between them."""
        if "," in text and _lookup_key(text) not in self._entries:
            return [entry for part in text.split(",") if part.strip() for entry in self.find(part)]
        found = self._entries.get(_lookup_key(text), [])
        found = [entry for entry in found if entry.is_open] or found
        if len(found) > 1:
            files = " and ".join(entry.file for entry in found[:3])
            raise TeamError(f"{text.strip()!r} could mean {files}. Write the id or the file name.")
        if found:
            return found
        try:
            return [TaskEntry(Status.DRAFT, task=Task(id=parse_id(text)))]
        except TeamError:
            raise TeamError(f"no task has the id, file name or title {text.strip()!r}. Fix it.") from None


def _lookup_key(text: str) -> str:
    return " ".join(text.split()).removeprefix("./").removeprefix(".team/tasks/").casefold()


def file_name(task: Task) -> str:
    return f"{task.id}-{slug(task.title)}.md"


def staging_folder(team: Team) -> Path:
    return team.tasks / ".staged"


def finish_staging(team: Team, saved: Mapping[str, TaskEntry]) -> None:
    """Move in each staged file that the saved entries expect, and drop the others. Safe to repeat."""
    expected = {entry.signature: entry.file for entry in saved.values()}
    for staged in list(staging_folder(team).iterdir()):
        if name := expected.get(task_signature(staged)):  # a rename keeps the signature
            staged.replace(team.tasks / name)
        else:
            staged.unlink()
    staging_folder(team).rmdir()


def _record_write(entry: TaskEntry, task: Task, path: Path) -> None:
    entry.task = task
    entry.signature = task_signature(path)
    entry.edited_at = 0


def _read_state(team: Team) -> dict[str, TaskEntry]:
    try:
        entries = msgspec.json.decode(read_text(team.state_file), type=dict[str, TaskEntry])
        from_typescript = [key for key, entry in entries.items() if not entry.task.id]
        for key in from_typescript:
            entry = entries.pop(key)
            entry.task = Task(id=parse_id(key))
            entries[entry.id] = entry
    except (msgspec.DecodeError, RecursionError, TeamError) as error:
        raise TeamError(
            f"{team.state_file} is damaged ({error}). Fix it, or delete it to make every task a draft."
        ) from None
    return entries
