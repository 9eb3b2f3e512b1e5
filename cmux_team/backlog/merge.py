"""Merges backlogs into the task store: adds what is new, updates drafts, and leaves the rest alone."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from cmux_team.backlog.dependencies import ItemGraph
from cmux_team.backlog.item import SPEC_FORMATS, Backlog, Item, ItemState, sections
from cmux_team.backlog.matching import SOURCE_HEADING, Matcher, is_editable, path_in
from cmux_team.backlog.ticking import Tick, finished_task_ids
from cmux_team.errors import TeamError
from cmux_team.model.permissions import Caller, CallerKind
from cmux_team.model.schedule import find_cycle
from cmux_team.model.task import MAX_OPEN_TASKS, Status, TaskEntry, format_id
from cmux_team.store.task_files import TaskFile
from cmux_team.store.task_store import TaskStore
from cmux_team.system.git import Git

MAX_CONTEXT = 8000  # characters of a parent's text that each of its children repeats
# What a source decides, besides the body. Other keys of a draft, such as `role`, are a person's.
_FIELDS = ("title", "priority", "depends_on", "files", "accept", "read_only", "exclusive", "run_after_all")
_SPEC_NAMES = (
    "spec.md",
    "plan.md",
    "research.md",
    "data-model.md",
    "contracts",
    "requirements.md",
    "design.md",
    "proposal.md",
    "specs",
)


class ImportAction(StrEnum):
    CREATED = "created"
    UPDATED = "updated"
    UNCHANGED = "unchanged"
    CLOSED = "closed"


class ImportedTask(NamedTuple):
    entry: TaskEntry
    action: ImportAction


class LeftOut(Struct):
    title: str
    source: str
    reason: ItemState


class ImportResult(NamedTuple):
    formats: list[str]
    tasks: list[ImportedTask]
    left_out: list[LeftOut]
    warnings: list[str]
    ticks: list[Tick]  # the items that are still open in their files, although their tasks have landed


class Merge:
    """One import. It changes the store, so a dry run gives it a store that is never saved."""

    def __init__(self, store: TaskStore, backlogs: Sequence[Backlog], caller: Caller) -> None:
        self._store, self._backlogs, self._caller = store, backlogs, caller
        self._root = store.team.repository
        self._graph = ItemGraph(backlogs)
        self._warnings = [*(text for each in backlogs for text in each.warnings), *self._graph.warnings]
        self._matcher = Matcher(store, backlogs)
        self._ids = self._assign_ids()
        self._with_new_dependencies: list[TaskEntry] = []

    def run(self, ready: bool) -> ImportResult:
        tasks, left_out = [], []
        for backlog, sources in self._matcher.sources.items():
            origin = self._origin(backlog)
            for item, source in sources.items():
                if item.state is ItemState.OPEN:
                    task = replace(item.task, source=str(source), depends_on=self._depends_on(item))
                    body = sections(("", item.body), ("", origin), ("", self._parent_text(item))) + "\n"
                    tasks.append(self._import(item, TaskFile(task, body, {}), ready))
                else:
                    left_out.append(LeftOut(item.task.title, str(source), item.state))
                    tasks += self._close(item)
            self._warn_of_vanished(backlog)
        self._refuse_cycles()
        formats = list(dict.fromkeys(backlog.format for backlog in self._backlogs))
        return ImportResult(formats, tasks, left_out, list(dict.fromkeys(self._warnings)), self._ticks())

    def _ticks(self) -> list[Tick]:
        finished = finished_task_ids(self._store)
        return [
            Tick(entry.id, entry.task.title, str(backlog.path), item.open_boxes)
            for backlog in self._backlogs
            for item in backlog.items
            if backlog.path and item.state is ItemState.OPEN
            if (entry := self._matcher.tasks.get(item)) and entry.id in finished
        ]

    def _assign_ids(self) -> dict[Item, str]:
        known = self._matcher.tasks
        new = [item for item in self._graph.waits_for if item not in known]
        if len(new) > max(self._store.room(), 0):
            raise TeamError(
                f"That is {len(new):,} new tasks, and a team may have {MAX_OPEN_TASKS:,} open ones. "
                "Import a part of it, or close some tasks first."
            )
        ids = {item: entry.id for item, entry in known.items() if entry.status is not Status.DELETED}
        return ids | {item: format_id(number) for number, item in enumerate(new, self._store.next_number())}

    def _depends_on(self, item: Item) -> tuple[str, ...]:
        """The ids that an item waits for. A deleted task is replaced by those that it waited for."""
        needed = list(self._graph.waits_for[item])
        for other in needed:
            if other not in self._ids:
                needed += [each for each in self._graph.waits_for[other] if each not in needed]
        return tuple(dict.fromkeys(self._ids[other] for other in needed if other in self._ids))

    def _import(self, item: Item, file: TaskFile, ready: bool) -> ImportedTask:
        entry = self._matcher.tasks.get(item)
        if entry is None:
            entry, action = self._create(self._ids[item], file), ImportAction.CREATED
        elif is_editable(entry):
            action = self._update(entry, file)
        else:
            action = ImportAction.UNCHANGED
            self._warn_of_kept(entry, file)
        if ready and is_editable(entry) and item not in self._graph.must_stay_drafts:
            self._make_ready(entry)
        return ImportedTask(entry, action)

    def _create(self, task_id: str, file: TaskFile) -> TaskEntry:
        task = replace(file.task, id=task_id, created_by=self._caller.name)
        with _errors_naming(task.source):
            entry = self._store.add(task, file.body, Status.DRAFT)
        entry.imported = " ".join(_checksums(file))
        return entry

    def _update(self, entry: TaskEntry, new: TaskFile) -> ImportAction:
        """Merge each field three ways: the last import, the draft as it is now, and the source."""
        if entry.imported.split() == _checksums(new) and entry.task.source == new.task.source:
            return ImportAction.UNCHANGED
        current = self._store.file(entry)
        before = entry.imported.split() or _checksums(current)  # a clone has the file, but not our state
        changes: dict[str, Any] = {}
        versions = zip(_values(new).items(), before, _checksums(current), _checksums(new), strict=False)
        for (field, value), base, ours, theirs in versions:
            if theirs in (base, ours):
                continue
            if ours == base:
                changes[field] = value
            else:
                self._warnings.append(
                    f"The {field} of task {entry.id} was changed both here and in its source. Yours was kept."
                )
        entry.imported = " ".join(_checksums(new))
        if not changes and entry.task.source == new.task.source:
            return ImportAction.UNCHANGED
        if "depends_on" in changes:
            self._with_new_dependencies.append(entry)
        kept = _values(current)
        body = changes.pop("body", kept["body"]) + changes.pop("origin", kept["origin"])
        task = replace(entry.task, source=new.task.source, **changes)
        with _errors_naming(task.source):
            self._store.rewrite(entry, current._replace(task=task, body=body), by=self._caller.name)
        return ImportAction.UPDATED

    def _make_ready(self, entry: TaskEntry) -> None:
        if entry.task.accept and self._caller.kind is not CallerKind.PERSON:
            self._warnings.append(f"Task {entry.id} has an `accept` command, so a person must make it ready.")
            return
        self._store.move(entry, Status.READY, by=self._caller.name)
        if entry.task.accept:
            self._warnings.append(f"Task {entry.id} will run its `accept` command: {entry.task.accept}")

    def _close(self, item: Item) -> list[ImportedTask]:
        """Close the draft of an item that is no longer open. Deleting it would hold up its dependants."""
        entry = self._matcher.tasks.get(item)
        if not (entry and entry.is_open):
            return []
        if is_editable(entry) and not item.state.is_pending:
            journal = f"Closed by import. In its source, this item is now: {item.state}."
            self._store.move(entry, Status.CLOSED, journal, by=self._caller.name)
            return [ImportedTask(entry, ImportAction.CLOSED)]
        self._warnings.append(f"Task {entry.id} is {entry.status} here, but {item.state} in its source.")
        return []

    def _warn_of_kept(self, entry: TaskEntry, new: TaskFile) -> None:
        """Warn that a change was not applied. For a finished task, only a new title matters."""
        checksums = zip(_values(new), entry.imported.split(), _checksums(new), strict=False)
        changed = {field for field, before, now in checksums if before != now}
        if changed & ({"title", "body", "priority"} if entry.is_open else {"title"}):
            self._warnings.append(
                f"{new.task.title!r} differs from task {entry.id}, which is {entry.status}, so it stays."
            )

    def _warn_of_vanished(self, backlog: Backlog) -> None:
        """Warn of removed items, unless the input may be only a part of the backlog, as an export is."""
        if backlog.path and not (backlog.has_global_keys or backlog.is_folder):
            self._warnings += [
                f"Task {entry.id} is no longer in its source. `cmux-team delete-task {entry.id}` removes it."
                for entry in self._matcher.vanished(backlog)
                if entry.status in (Status.DRAFT, Status.READY)
            ]

    def _refuse_cycles(self) -> None:
        """The source has no cycle, but the old dependencies of tasks that were left alone can close one."""
        for entry in self._with_new_dependencies:
            if cycle := find_cycle(entry.id, entry.task.depends_on, self._store.entries):
                raise TeamError(
                    f"That would make a cycle: {' -> '.join(cycle)}. Make these tasks drafts with "
                    "`cmux-team update-task --status draft`, then import again. Nothing was imported."
                )

    def _origin(self, backlog: Backlog) -> str:
        """The end of a task's body, which tells the lead where to read more."""
        lines = [backlog.context[:MAX_CONTEXT]]
        if backlog.path:
            place = f"It is one item of `{self._readable_path(backlog.path)}`."
            ticks = "" if backlog.format in ("csv", "jira", "linear") else " Ticked boxes are already done."
            lines.append(f"{place} The other items are other tasks.{ticks}")
        if backlog.path and backlog.format in SPEC_FORMATS:
            nearby = [backlog.path.with_name(name) for name in _SPEC_NAMES]
            specs = [f"`{self._readable_path(path)}`" for path in nearby if path.exists()]
            lines.append(f"Read its specification first: {', '.join(specs)}." if specs else "")
        return sections(("", SOURCE_HEADING), *(("", line) for line in lines)) if any(lines) else ""

    def _parent_text(self, item: Item) -> str:
        parent = self._graph.parents.get(item)
        if not parent:
            return ""
        quoted = "".join(f"\n> {line}".rstrip() for line in parent.body[:MAX_CONTEXT].splitlines())
        return f"It is a part of {parent.key}, {parent.task.title}.\n{quoted}"

    def _readable_path(self, path: Path) -> str:
        """An untracked file is not in the lead's worktree, so its path is given in full."""
        relative = path_in(self._root, path)
        return relative if relative in self._tracked else str(path)

    @cached_property
    def _tracked(self) -> set[str]:
        """The files that git tracks beside the backlogs, and the folders that hold them."""
        folders = {each.path.parent for each in self._backlogs if each.path}
        inside = [str(folder) for folder in folders if folder.is_relative_to(self._root)]
        listed = (
            Git(self._root).run("--literal-pathspecs", "ls-files", "-z", "--", *inside).out if inside else ""
        )
        tracked: set[str] = set()
        for name in listed.split("\0"):
            while name and name not in tracked:
                tracked.add(name)
                name = name.rpartition("/")[0]
        return tracked


@contextmanager
def _errors_naming(source: str) -> Iterator[None]:
    try:
        yield
    except TeamError as error:
        raise TeamError(f"{source}: {error} Nothing was imported.") from None


def _values(file: TaskFile) -> dict[str, Any]:
    """The body's two parts change for different reasons, so each is a field of its own."""
    body, heading, origin = file.body.partition(SOURCE_HEADING)
    return {"body": body, "origin": heading + origin} | {
        field: getattr(file.task, field) for field in _FIELDS
    }


def _checksums(file: TaskFile) -> list[str]:
    texts = (str(value).strip().encode(errors="replace") for value in _values(file).values())
    return [f"{zlib.crc32(text):x}" for text in texts]
