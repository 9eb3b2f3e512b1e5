"""The board: every task and where it stands, as `task-state.json` holds it."""

from collections.abc import Iterable

import msgspec

from cmux_team.errors import TeamError
from cmux_team.model.ids import format_id, parse_id
from cmux_team.model.task import MAX_OPEN_TASKS, Status, Task, TaskEntry, TaskType
from cmux_team.model.text import slug
from cmux_team.model.times import timestamp
from cmux_team.model.wait import Wait
from cmux_team.store.files import atomic_write, file_signature, read_text
from cmux_team.store.legacy_typescript import archived_numbers
from cmux_team.store.task_files import TaskFile, id_in_name, write_task_file
from cmux_team.store.team import Team


class TaskStore:
    def __init__(self, team: Team) -> None:
        self.team = team
        self.signature = file_signature(team.state_file)
        self.entries = _read_state(team) if self.signature else {}
        self.problems: list[str] = []  # files that could not be taken in
        self.held: dict[str, Wait] = {}  # open tasks whose file is broken or gone
        self.missing: set[str] = set()
        self.unread: list[str] = []  # files with no entry, whose numbers are taken all the same

    def __getitem__(self, task_id: str) -> TaskEntry:
        if task_id not in self.entries:
            for problem in self.problems:
                if id_in_name(problem.removeprefix(f"{self.team.tasks}/")) == task_id:
                    raise TeamError(problem)
            raise TeamError(f"There is no task {task_id}. `cmux-team tasks` lists them.")
        return self.entries[task_id]

    def listed(self) -> list[TaskEntry]:
        """Every task that is not deleted, by id. A draft whose file is gone is as good as deleted."""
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
        return MAX_OPEN_TASKS - sum(entry.is_open for entry in self.entries.values())

    def next_number(self) -> int:
        ids: Iterable[str] = filter(None, (*self.entries, *map(id_in_name, self.unread)))
        # The original gave some tasks ten-digit ids, which are times and no part of the sequence.
        return max([0, *(int(text) for text in ids if len(text) < 10), *archived_numbers(self.team)]) + 1

    def add(self, task: Task, body: str, status: Status, raised_by: str = "") -> TaskEntry:
        if self.room() <= 0:
            raise TeamError(f"A team may have {MAX_OPEN_TASKS:,} open tasks. Close or delete some first.")
        task = msgspec.structs.replace(task, id=format_id(self.next_number()), created_at=timestamp())
        entry = TaskEntry(status, file=f"{task.id}-{slug(task.title)}.md", raised_by=raised_by)
        self.rewrite(entry, TaskFile(task, body, {}))
        self.entries[task.id] = entry
        return entry

    def rewrite(self, entry: TaskEntry, file: TaskFile) -> None:
        write_task_file(self.team, entry.file, file)
        entry.task, entry.signature, entry.edited_at = (
            file.task,
            file_signature(self.team.tasks / entry.file),
            0,
        )

    def encode(self) -> bytes:
        """One task a line, so that a person can read it and mend it."""
        encode = msgspec.json.encode
        lines = [b'"%s": %s' % (key.encode(), encode(entry)) for key, entry in self.entries.items()]
        return b"{\n" + b",\n".join(lines) + b"\n}\n"

    def save(self, encoded: bytes) -> None:
        atomic_write(self.team.state_file, encoded)
        self.signature = file_signature(self.team.state_file)


def _read_state(team: Team) -> dict[str, TaskEntry]:
    try:
        entries = msgspec.json.decode(read_text(team.state_file), type=dict[str, TaskEntry])
        for key in [key for key, entry in entries.items() if not entry.task.id]:  # the original's
            entry = entries.pop(key)
            entry.task = Task(id=parse_id(key))
            entries[entry.id] = entry
    except (msgspec.DecodeError, RecursionError, TeamError) as error:
        raise TeamError(
            f"{team.state_file} is damaged ({error}). Mend it, or delete it to make every task a draft."
        ) from None
    return entries
