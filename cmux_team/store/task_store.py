"""Every task, and the changes to them that are saved together in one transaction."""

import os
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from copy import copy
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from cmux_team.errors import TeamError
from cmux_team.model import events
from cmux_team.model.graph import failed_dependency
from cmux_team.model.parts import delivered_work
from cmux_team.model.task import (
    IN_PARTS,
    MAX_OPEN_TASKS,
    NOTHING,
    TRANSITIONS,
    Deliverable,
    RunResult,
    Split,
    Status,
    Task,
    TaskEntry,
    TaskType,
    clean_title,
    format_id,
    parse_id,
)
from cmux_team.model.text import slug
from cmux_team.model.times import timestamp
from cmux_team.model.wait import Wait
from cmux_team.remedies import Hint, Remedy
from cmux_team.store.files import atomic_write
from cmux_team.store.history import History
from cmux_team.store.task_files import (
    ARCHIVE,
    TaskFile,
    archive_task_file,
    id_in_name,
    number_in_name,
    parse_task_file,
    render_task_file,
    signature_of,
)
from cmux_team.store.team import Team

if TYPE_CHECKING:
    from cmux_team.model.run import Run

# The TypeScript version gave some tasks ten-digit ids. They are times, and not part of the sequence.
FIRST_TIMESTAMP_ID = 10**9
# A number such as 2027 in a file's name is an id only if the sequence has come this close to it.
MAX_ID_GAP = 100


def no_such_task(task_id: str) -> TeamError:
    return TeamError(f"There is no task {task_id}.", Remedy("List them", "tasks"))


class TaskStore:
    """Every task's current state. Get one from `read_tasks` or `edit_tasks`, which first read the files."""

    def __init__(self, team: Team) -> None:
        self.team, self.history = team, History(team)
        self.position = self.history.position()
        self.entries = self._saved = self.history.entries()
        self.folder_signature = ""  # of `tasks/` when it was scanned; empty if it must be scanned again
        self.is_waiting_for_git = False  # a file has to be looked at again once git has finished
        self.problems: dict[str, Hint] = {}  # by file name: why what the file says is not in force
        self.held: dict[str, Wait] = {}  # open tasks whose file is broken
        self.new_files: list[str] = []  # their numbers are taken, even if they cannot be read
        self._forget_changes()

    def copy(self) -> "TaskStore":
        """A store that can be changed and saved, which leaves this one as it is."""
        other = copy(self)
        other.entries = dict(zip(self._saved, map(replace, self._saved.values()), strict=True))
        other._forget_changes()
        return other

    # Reading.

    def __getitem__(self, task_id: str) -> TaskEntry:
        if task_id in self.entries:
            return self.entries[task_id]
        for name, problem in self.problems.items():
            if id_in_name(name) == task_id:
                raise TeamError(problem.facts, *problem.remedies)
        raise no_such_task(task_id)

    def describe_problems(self) -> list[str]:
        """A message for each file that is broken, or is not read as it stands."""
        return [str(problem) for problem in (*self.problems.values(), *self.held.values())]

    def listed(self) -> list[TaskEntry]:
        """Every task that is not deleted, by id."""
        shown = (entry for entry in self.entries.values() if entry.status is not Status.DELETED)
        return sorted(shown, key=lambda entry: int(entry.task.id))

    def unfinished_ids(self) -> set[str]:
        """The tasks that are still to be done, and those that left a rest that is."""
        ended = (Status.CLOSED, Status.DELETED)
        unfinished = {entry.id for entry in self.entries.values() if entry.status not in ended}
        approvals = events.of_kind(self.history.events(kinds=(events.Approved,)), events.Approved)
        for approval in reversed(approvals):  # The rest may have left a rest of its own.
            if approval.rest in unfinished:
                unfinished.add(approval.task_id)
        return unfinished

    def raised_in(self, task_id: str) -> list[TaskEntry]:
        return [entry for entry in self.entries.values() if entry.raised_by and entry.raised_in == task_id]

    def blockers(self, task_id: str) -> list[TaskEntry]:
        return [entry for entry in self.raised_in(task_id) if entry.task.type is TaskType.BLOCKER]

    def room(self) -> int:
        """How many more open tasks the team may have."""
        return MAX_OPEN_TASKS - sum(entry.is_open for entry in self.entries.values())

    def next_number(self, also_taken: Iterable[str] = ()) -> int:
        archived = [path.name for path in self.team.tasks.glob(f"{ARCHIVE}/**/*")]
        names = [*self.new_files, *archived]
        ids = filter(None, [*self.entries, *also_taken, *map(id_in_name, names)])
        highest = max((number for number in map(int, ids) if number < FIRST_TIMESTAMP_ID), default=0)
        for number in sorted(filter(None, map(number_in_name, names))):
            if highest < number <= highest + MAX_ID_GAP:
                highest = number
        return highest + 1

    def text(self, entry: TaskEntry) -> str:
        """The task's file as it was last read or written, wherever that file is now."""
        edit = self._edits.get(entry.id) or self.history.latest(events.Edited, [entry.id]).get(entry.id)
        return edit.text if edit else ""

    def file(self, entry: TaskEntry) -> TaskFile:
        if not (text := self.text(entry)):  # its file was gone before the team had a history
            return TaskFile(entry.task, "", {})
        return parse_task_file(self.team, entry.file, text)._replace(task=entry.task)

    # Changing. Nothing is written until `save`.

    def record(self, event: events.Event) -> None:
        self._events.append(event)
        if isinstance(event, events.Edited):
            self._edits[event.task_id] = event

    def add(
        self, task: Task, body: str, status: Status, raised_by: str = "", *, question: str | None = None
    ) -> TaskEntry:
        """File a task, under the next free id unless it has one. `question` defaults to the body."""
        if not task.id and self.room() <= 0:
            raise TeamError(f"A team may have {MAX_OPEN_TASKS:,} open tasks. Close or delete some first.")
        task = replace(task, id=task.id or format_id(self.next_number()), created_at=timestamp())
        entry = TaskEntry(Status.DRAFT, file=file_name(task), raised_by=raised_by)
        self.rewrite(entry, TaskFile(task, body, {}), by=task.created_by)
        self.entries[task.id] = entry
        if raised_by and task.type is TaskType.BLOCKER:
            question = body if question is None else question
            self.record(
                events.Asked(entry.task.title, entry.id, question, task_id=entry.raised_in, by=raised_by)
            )
        if status is not Status.DRAFT:
            self.move(entry, status, by=task.created_by)
        return entry

    def rewrite(self, entry: TaskEntry, file: TaskFile, *, by: str) -> None:
        if entry.id in self.held:  # it would overwrite an edit that a person has not finished
            raise TeamError(self.held[entry.id].reason)
        task = replace(file.task, title=clean_title(file.task.title))
        content = render_task_file(file._replace(task=task))
        kind = events.Edited if task.id in self.entries else events.Filed
        self._texts[task.id] = content.decode()
        self.record(kind(task.title, self._texts[task.id], task_id=task.id, by=by))
        entry.task, entry.edited_at = task, 0
        if not entry.assigned_at:  # until then it follows the file, from which other clones derive it
            entry.key = task.new_key(file.body)
        entry.signature = signature_of(len(content), self._changed_at_ns)

    def move(
        self,
        entry: TaskEntry,
        status: Status,
        journal: str = "",
        *,
        by: str = "",
        deliverable: Deliverable | None = None,
    ) -> None:
        """The one place where a task's status changes."""
        if status not in TRANSITIONS[entry.status]:
            raise TeamError(f"Task {entry.id} is {entry.status}, so it cannot become {status}.")
        has_landed = deliverable is not None and deliverable.kind in ("merged", "pr")
        kind = events.status_event(entry.status, status, has_landed=has_landed)
        if kind is events.Restarted and entry.status is Status.ASSIGNED and entry.split and not by:
            kind = events.Planned
        if entry.split and entry.status is Status.ABORTED:  # It gets all of its rounds again.
            entry.split = replace(entry.split, rounds=0, latest_parts=())
        self.record(kind(journal, deliverable.sha if deliverable else "", task_id=entry.id, by=by))
        if entry.raised_by and entry.task.type is TaskType.BLOCKER and status is Status.CLOSED:
            self.record(events.Answered(journal, entry.id, task_id=entry.raised_in, by=by))
        entry.status, entry.journal, entry.closed_by = status, journal, by
        entry.failed, entry.flags, entry.requested_result = False, (), None
        if status is not Status.ASSIGNED:
            entry.taken, entry.submission = False, 0
        if status not in (Status.DRAFT, Status.READY):
            setattr(entry, f"{status}_at", timestamp())
        if status is Status.CLOSED:
            entry.deliverable = deliverable or NOTHING
        if has_landed:
            self._note_reverts(entry)
        if status is Status.DELETED and entry.parent:
            self._remove_part(entry)

    def request(self, entry: TaskEntry, result: RunResult) -> None:
        """Move the task now or, if it is running, ask the manager to."""
        if entry.status is Status.ASSIGNED:
            entry.requested_result = result
            return
        is_retry = entry.status is Status.ABORTED and result.status is Status.READY
        journal = entry.journal if is_retry else result.journal  # the next lead should know why it failed
        self.move(entry, result.status, journal, by=result.by)

    def begin_round(self, parent: TaskEntry, parts: Sequence[TaskEntry]) -> None:
        """Make these tasks the next parts of the parent. Start them, if that needs no person."""
        split, ids = parent.split or Split(), tuple(part.id for part in parts)
        parent.split = replace(split, rounds=split.rounds + 1, latest_parts=ids)
        if not split.is_from_github:
            self._close_failed_parts(parent, parent.split.rounds)
        parent.parts = tuple(dict.fromkeys(parent.parts + ids))
        for part in parts:
            part.parent = part.parent or parent.id
            # An `accept` command runs without a prompt, so a draft that has one waits until it has been read.
            if split.starts_parts and (part.failed or (part.status is Status.DRAFT and not part.task.accept)):
                self.request(part, RunResult(Status.READY))

    def undo_split(self, entry: TaskEntry) -> None:
        """Let one lead do a task that has no parts."""
        if not entry.parts:
            entry.split = None

    def start_run(self, run: "Run") -> None:
        """Open a run, and mark its task as assigned. A task is assigned exactly while it has an open run."""
        self.move(self[run.id], Status.ASSIGNED)
        self._runs.append(run)

    def end_run(self, run: "Run", result: RunResult) -> None:
        entry = self[run.id]
        requested = entry.requested_result
        self.move(entry, result.status, result.journal, by=result.by, deliverable=result.deliverable)
        entry.failed, entry.branch = result.failed, run.branch if run.has_unmerged_work else ""
        entry.needed_no_change = result.needed_no_change
        self._runs.append(replace(run, result=result, ended_at=time.time()))
        if result.status is Status.READY and requested and requested.status is not Status.READY:
            self.request(entry, requested)  # It came too late for the run, but not for the task.

    def save_run(self, run: "Run") -> None:
        self._runs.append(run)

    def save(self) -> bool:
        """Save the changes, and return whether there were any.

        Only `edit_tasks` calls it, under the team's lock.
        """
        changed = [entry for task_id, entry in self.entries.items() if entry != self._saved.get(task_id)]
        if not (changed or self._events or self._runs):
            return False
        # After a kill, an old file would pass for an edit. A missing one is written again from the history.
        paths = {self.team.tasks / self[task_id].file: text for task_id, text in self._texts.items()}
        for path in paths:
            path.unlink(missing_ok=True)
        self.position = self.history.commit(events=self._events, entries=changed, runs=self._runs)
        with suppress(OSError):  # the change is safe in the history
            self._write_files(paths)
            for event in events.of_kind(self._events, events.Deleted):
                archive_task_file(self.team, self[event.task_id].file)
        self._saved = self.entries
        self._forget_changes()
        return True

    def _write_files(self, paths: dict[Path, str]) -> None:
        for path, text in paths.items():
            atomic_write(path, text, durable=len(paths) == 1)  # an import would wait for the disk too often
            os.utime(path, ns=(self._changed_at_ns, self._changed_at_ns))  # as its saved signature says

    def _forget_changes(self) -> None:
        self._events: list[events.Event] = []
        self._edits: dict[str, events.Edited] = {}  # by task: the last such event among those
        self._runs: list[Run] = []
        self._texts: dict[str, str] = {}  # by task: the file that is to be written
        self._changed_at_ns = time.time_ns()

    def _close_failed_parts(self, parent: TaskEntry, new_round: int) -> None:
        """The new round was planned without these. One stays if another task still needs its work."""
        failed = {each for each in parent.parts if failed_dependency(each, self.entries)}
        others = (entry for entry in self.entries.values() if entry.is_open and entry.id not in failed)
        for task_id in sorted(failed.difference(*(entry.task.depends_on for entry in others))):
            journal = f"Round {new_round} of task {parent.id} takes its place. {self[task_id].journal}"
            self.move(self[task_id], Status.CLOSED, journal.strip())

    def _remove_part(self, part: TaskEntry) -> None:
        """A task that has lost all of its parts is a draft again. It must not close as if it were done."""
        parent = self[part.parent]
        parent.parts = tuple(task_id for task_id in parent.parts if task_id != part.id)
        is_planned = parent.split and not parent.split.is_from_github
        if is_planned and not parent.parts and parent.status is not Status.ASSIGNED:
            self.undo_split(parent)
            if parent.status is Status.READY:
                self.move(parent, Status.DRAFT, "All of its parts were deleted.", by=part.closed_by)

    def _note_reverts(self, landed: TaskEntry) -> None:
        """Mark the reverted tasks.

        To revert a revert restores the work that it undid, and so on down the chain.
        """
        current, is_undone = landed, True
        while current.premade and (target := self.entries.get(current.premade.reverts)):
            target.reverted_by = current.id if is_undone else ""
            self.record((events.Reverted if is_undone else events.Restored)(landed.id, task_id=target.id))
            self._note_reverted_parts(target, landed)
            current, is_undone = target, not is_undone

    def _note_reverted_parts(self, part: TaskEntry, landed: TaskEntry) -> None:
        """A task that was done in parts is reverted while all of their work is."""
        while (parent := self.entries.get(part.parent)) and parent.deliverable == IN_PARTS:
            is_undone = all(each.reverted_by for each in delivered_work([parent.id], self.entries))
            if is_undone != bool(parent.reverted_by):
                parent.reverted_by = landed.id if is_undone else ""
                self.record((events.Reverted if is_undone else events.Restored)(landed.id, task_id=parent.id))
            part = parent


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
