"""Making many tasks at once: from a backlog that the user has, or by asking a planner."""

import os
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from msgspec.structs import replace

from cmux_team.actions.table import Done, action
from cmux_team.actions.tasks import describe_saved
from cmux_team.backlog import formats, ticking
from cmux_team.backlog.item import Backlog
from cmux_team.backlog.item import ItemState as ItemState
from cmux_team.backlog.matching import as_read_before
from cmux_team.backlog.merge import ImportAction as ImportAction
from cmux_team.backlog.merge import ImportResult as ImportResult
from cmux_team.backlog.merge import Merge
from cmux_team.errors import TeamError
from cmux_team.model.parts import parts_of
from cmux_team.model.permissions import PERSON, Caller, Permission
from cmux_team.model.task import (
    PLAN_SOURCE,
    Priority,
    RunResult,
    Split,
    Status,
    Task,
    TaskEntry,
    TaskType,
    clean_title,
    format_ids,
    is_ids,
    parse_ids,
)
from cmux_team.model.text import one_line
from cmux_team.remedies import Remedy
from cmux_team.store.log import log
from cmux_team.store.services import manager_is_running
from cmux_team.store.task_store import TaskStore
from cmux_team.store.task_sync import edit_tasks, read_tasks
from cmux_team.store.team import Team

MAX_REQUEST_IN_TITLE = 72


def import_backlog(
    team: Team,
    caller: Caller,
    /,
    paths: Sequence[Path] = (),
    *,
    text: str | None = None,
    format_name: str = "",
    ready: bool = False,
    tick: bool = False,
    dry_run: bool = False,
) -> ImportResult:
    """Import all of `paths` and `text`, or nothing. An empty `format_name` goes by the content.

    A dry run also works for a team that has not been made yet.
    """
    caller.require(Permission.MANAGE_TASKS)
    if tick and text is not None:
        raise TeamError("Standard input cannot be ticked. Name the file, or leave out --tick.")
    with _tasks_to_preview(team) as store:
        backlogs = _read(store, paths, text, format_name)
        result = (
            Merge(store, backlogs, caller).run(ready)
            if dry_run
            else merge_backlogs(team, caller, backlogs, ready)
        )
    ticks = [each for each in result.ticks if tick and each.boxes]
    if tick and (ids := [each.task_id for each in result.ticks if not each.boxes]):
        result.warnings.append(f"These tasks have landed, but have no checkbox to tick: {format_ids(ids)}.")
    if not dry_run:
        ticking.tick_boxes(ticks)
    return result._replace(ticks=ticks)


@action("import", Permission.MANAGE_TASKS)
def merge_backlogs(team: Team, caller: Caller, backlogs: list[Backlog], ready: bool) -> ImportResult:
    """Save the backlogs. It takes items and not paths, so a sandboxed Master cannot read files through it."""
    with edit_tasks(team) as store:
        result = Merge(store, backlogs, caller).run(ready)
    counts = Counter(each.action.value for each in result.tasks)
    log(team, "backlog_imported", **counts, by=caller.agent_id)
    return result


def as_json(result: ImportResult) -> dict[str, Any]:
    tasks = [
        {
            "id": entry.id,
            "action": action,
            "title": entry.task.title,
            "status": entry.status,
            "priority": entry.task.priority,
            "depends_on": entry.task.depends_on,
            "accept": entry.task.accept or None,
            "files": entry.task.files,
            "source": entry.task.source,
            "file": entry.path,
        }
        for entry, action in result.tasks
    ]
    return {
        "formats": result.formats,
        "tasks": tasks,
        "left_out": result.left_out,
        "ticked": [each.task_id for each in result.ticks],
        "warnings": result.warnings,
    }


def needs_start(team: Team, result: ImportResult) -> bool:
    """Whether tasks are ready while the team is not running."""
    return any(each.entry.status is Status.READY for each in result.tasks) and not manager_is_running(team)


@contextmanager
def _tasks_to_preview(team: Team) -> Iterator[TaskStore]:
    """The team's tasks, in a store that is never saved. Where there is no team, nothing is made for it."""
    if team.folder.is_dir() or team.history_file.exists():
        yield read_tasks(team)
        return
    with TemporaryDirectory() as scratch:
        store = TaskStore(Team(Path(scratch)))  # opening a store creates its history
        store.team = team
        yield store


def _is_a_task(store: TaskStore, path: Path) -> bool:
    return path.parent == store.team.tasks and any(entry.file == path.name for entry in store.listed())


def _read(store: TaskStore, paths: Sequence[Path], text: str | None, format_name: str) -> list[Backlog]:
    format_name = formats.format_named(format_name)
    found = {} if text is None else {"the input": formats.read_backlog(text, None, format_name)}
    for path in map(Path, map(os.path.realpath, paths)):
        if path in (store.team.tasks, store.team.folder) or _is_a_task(store, path):
            raise TeamError(f"{path} is read as this team's tasks already.", Remedy("List them", "tasks"))
        backlogs = formats.read_path(path, format_name)
        found[str(path)] = backlogs if format_name else [as_read_before(each, store) for each in backlogs]
    for name, backlogs in found.items():
        if not any(backlog.items for backlog in backlogs):
            raise TeamError(
                f"No items were found in {name}. In a table, each row needs a title. In Markdown, write each "
                "as `- [ ] text`, or as a heading. If the whole file is one task, add `--format folder`."
            )
    return formats.without_repeats([backlog for backlogs in found.values() for backlog in backlogs])


@action("plan", Permission.MANAGE_TASKS)
def plan(team: Team, caller: Caller, request: str, *, accept: str = "", ready: bool = False) -> Done:
    """File a request for a planner. With `accept` it is a goal. Without, it closes once it has parts."""
    if not request.strip():
        raise TeamError("The request is empty. Say what should be built.")
    if is_ids(request):
        remedy = Remedy("Split that task", "plan", flags=f"--task-id {parse_ids(request)[0]}")
        raise TeamError(f"{one_line(request, 80)!r} is a task's id, and not a request.", remedy)
    first_line = request.strip().partition("\n")[0].lstrip("# ")
    task = Task(
        title=f"{'Goal' if accept.strip() else 'Plan'}: {clean_title(first_line, MAX_REQUEST_IN_TITLE)}",
        role="planner",
        read_only=True,
        priority=Priority.HIGH,  # a person waits for it, so it goes ahead of the backlog
        created_by=caller.name,
        accept=accept.strip(),
        source=PLAN_SOURCE,
    )
    with edit_tasks(team) as store:
        entry = store.add(task, f"{request.strip()}\n", Status.DRAFT)
        entry.split = Split(starts_parts=ready)
        if not (task.accept and caller.agent_id):  # Only a person may let that command run.
            store.move(entry, Status.READY, by=caller.name)
    log(team, "task_created", task=entry.id, title=task.title, status=entry.status, by=caller.agent_id)
    return describe_saved(store, [entry], caller)


@action("split", Permission.MANAGE_TASKS)
def split_task(team: Team, caller: Caller, task_id: str, *, accept: str = "", ready: bool = False) -> Done:
    """Have a planner split a task. It stays open until its parts have landed, and its `accept` passes."""
    with edit_tasks(team, thorough=True) as store:
        entry = store[task_id]
        _check_can_be_split(entry)
        if accept.strip():
            file = store.file(entry)._replace(task=replace(entry.task, accept=accept.strip()))
            store.rewrite(entry, file, by=caller.name)
        caller.require_person_for_accept(entry.task)
        if not accept.strip():
            _refuse_unread_accept(entry)
        if entry.status is not Status.READY:
            store.request(entry, RunResult(Status.READY, by=caller.name))
        entry.split = Split(starts_parts=ready)
    log(team, "task_to_split", task=entry.id, by=caller.agent_id)
    return describe_saved(store, [entry], caller)


def _check_can_be_split(entry: TaskEntry) -> None:
    if entry.status in (Status.CLOSED, Status.DELETED):
        raise TeamError(f"Task {entry.id} is {entry.status}, so there is nothing left to split.")
    if entry.status is Status.ASSIGNED or entry.taken:
        raise TeamError(f"Task {entry.id} is running.", Remedy("End it first,", "abort", entry.id))
    if entry.task.type is TaskType.BLOCKER:
        raise TeamError(f"Task {entry.id} is a question.", Remedy("Answer it", "answer", entry.id))
    if entry.premade or (entry.split and entry.split.is_from_github):
        raise TeamError(f"Task {entry.id} was made by a command, and cannot be split.")
    if ids := format_ids(entry.parts):
        restart = Remedy("Try again", "restart", entry.id)
        remedy = restart if entry.status is Status.ABORTED else Remedy("Drop them first,", "delete", ids)
        raise TeamError(f"Task {entry.id} has parts already: {ids}.", remedy)


def _refuse_unread_accept(entry: TaskEntry) -> None:
    """Planning runs the command at once, and nothing shows that a person has read one of an agent's."""
    was_started = entry.status is Status.READY or entry.assigned_at
    if entry.task.accept and entry.task.created_by not in ("", PERSON.name) and not was_started:
        flags = f"--task-id {entry.id} --accept {shlex.quote(entry.task.accept)}"
        raise TeamError(
            f"An agent wrote the `accept` of task {entry.id}, which planning would run: {entry.task.accept}",
            Remedy("Once you have read it, go on", "plan", flags=flags),
        )


def planned_tasks(team: Team, parent_id: str) -> list[TaskEntry]:
    store = read_tasks(team)
    return parts_of(store[parent_id], store.entries)
