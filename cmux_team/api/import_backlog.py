"""Making tasks from a backlog that the user already has."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cmux_team.api.sandbox_rpc import rpc
from cmux_team.backlog import formats
from cmux_team.backlog.item import Backlog
from cmux_team.backlog.merge import Action as Action
from cmux_team.backlog.merge import ImportResult as ImportResult
from cmux_team.backlog.merge import Merge
from cmux_team.errors import TeamError
from cmux_team.model.permissions import Caller, Permission
from cmux_team.model.task import Status
from cmux_team.store.log import log
from cmux_team.store.services import manager_is_running
from cmux_team.store.task_sync import edit_tasks, read_tasks
from cmux_team.store.team import Team


def import_backlog(
    team: Team,
    caller: Caller,
    /,
    paths: Sequence[Path] = (),
    *,
    text: str | None = None,
    format_name: str = "",
    ready: bool = False,
    dry_run: bool = False,
) -> ImportResult:
    """Imports all of `paths` and `text`, or nothing. An empty `format_name` goes by the content."""
    caller.require(Permission.MANAGE_TASKS)
    backlogs = _read(team, paths, text, format_name)
    if dry_run:
        return Merge(read_tasks(team), backlogs, caller).run(ready)
    return merge_backlogs(team, caller, backlogs, ready)


@rpc
def merge_backlogs(team: Team, caller: Caller, backlogs: list[Backlog], ready: bool) -> ImportResult:
    """It takes what was read, and no path to read, so a Master in the sandbox gains no file by it."""
    caller.require(Permission.MANAGE_TASKS)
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
        "warnings": result.warnings,
    }


def needs_start(team: Team, result: ImportResult) -> bool:
    """Whether tasks are ready while the team is not running."""
    return any(each.entry.status is Status.READY for each in result.tasks) and not manager_is_running(team)


def _is_a_task(team: Team, path: Path) -> bool:
    return path.parent == team.tasks and any(entry.file == path.name for entry in read_tasks(team).listed())


def _read(team: Team, paths: Sequence[Path], text: str | None, format_name: str) -> list[Backlog]:
    format_name = formats.format_named(format_name)
    found = {} if text is None else {"the input": formats.read_backlog(text, None, format_name)}
    for path in map(Path, map(os.path.realpath, paths)):
        if path in (team.tasks, team.folder) or _is_a_task(team, path):
            raise TeamError(f"{path} is read as this team's tasks already. `cmux-team tasks` lists them.")
        found[str(path)] = formats.read_path(path, format_name)
    for name, backlogs in found.items():
        if not any(backlog.items for backlog in backlogs):
            raise TeamError(
                f"No items were found in {name}. Write each as `- [ ] text`, or as a heading. "
                "If the whole file is one task, add `--format folder`."
            )
    return formats.without_repeats([backlog for backlogs in found.values() for backlog in backlogs])
