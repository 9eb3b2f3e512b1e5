"""Making many tasks at once: from a backlog that the user has, or by asking a planner."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from cmux_team.actions.table import Done, action
from cmux_team.actions.tasks import create_task
from cmux_team.backlog import formats, ticking
from cmux_team.backlog.item import Backlog
from cmux_team.backlog.item import ItemState as ItemState
from cmux_team.backlog.matching import as_read_before
from cmux_team.backlog.merge import ImportAction as ImportAction
from cmux_team.backlog.merge import ImportResult as ImportResult
from cmux_team.backlog.merge import Merge
from cmux_team.backlog.plan import PLAN_SOURCE, drafts_of
from cmux_team.errors import TeamError
from cmux_team.model.permissions import Caller, Permission
from cmux_team.model.task import MAX_RAISED_BY_ONE_TASK, Priority, Status, TaskEntry, clean_title, format_ids
from cmux_team.prompts.messages import render_message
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
                f"No items were found in {name}. Write each as `- [ ] text`, or as a heading. "
                "If the whole file is one task, add `--format folder`."
            )
    return formats.without_repeats([backlog for backlogs in found.values() for backlog in backlogs])


@action("plan", Permission.MANAGE_TASKS)
def plan(team: Team, caller: Caller, request: str) -> Done:
    """Files a read-only task for a planner. The drafts exist once that task has closed."""
    if not request.strip():
        raise TeamError("The request is empty. Say what should be built.")
    first_line = request.strip().partition("\n")[0].lstrip("# ")
    return create_task(
        team,
        caller,
        title=f"Plan: {clean_title(first_line, MAX_REQUEST_IN_TITLE)}",
        body=render_message(team, "plan", "request", text=request, limit=MAX_RAISED_BY_ONE_TASK),
        ready=True,
        role="planner",
        read_only=True,
        priority=Priority.HIGH,  # a person waits for it, so it goes ahead of the backlog
        source=PLAN_SOURCE,
    )


def planned_tasks(team: Team, plan_id: str) -> list[TaskEntry]:
    return drafts_of(read_tasks(team), plan_id)
