"""Converts what the TypeScript cmux-team left in `.team/`. Only the upgrade uses it."""

import json
import stat
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from cmux_team.errors import TeamError
from cmux_team.model.task import Status, Task
from cmux_team.store.files import atomic_write
from cmux_team.store.format_1 import Record
from cmux_team.store.task_files import id_in_name, is_task_file, list_tasks_folder, read_task_file
from cmux_team.store.team import Team

LEFT_UNFINISHED = "Left unfinished by the TypeScript cmux-team, so it waits as a draft."

# Its daemon kept live state in team.json. The first four are how we know such a file.
_TELLING_KEYS = {"manager", "conductors", "masters", "phase"}
_LIVE_KEYS = _TELLING_KEYS | {
    *("project", "description", "architecture", "created_at"),
    *("completed_outputs", "layout", "dashboardServer"),
}
_STATE_KEYS = {"taskRunId", "createdBy", "worktreePath", "conductorSlot", "sessionId"}
_SUB_AGENT_ROLES = (
    "researcher",
    "architect",
    "implementer",
    "reviewer",
    "tester",
    "dockeeper",
    "task-manager",
)


def convert_settings(team: Team) -> None:
    """Take the old daemon's live state out of `team.json`, and put in what its `config.json` sets."""
    config_file = team.folder / "config.json"
    try:
        written, config = _read_object(team.settings_file), _read_object(config_file)
    except TeamError:
        if config_file.exists():
            raise
        return  # every command names the mistake in team.json
    kept = written
    if written.keys() & _TELLING_KEYS:
        kept = {key: value for key, value in written.items() if not _is_live_state(key, value)}
    models = config["models"] if isinstance(config.get("models"), dict) else {}
    by_role = dict.fromkeys(_SUB_AGENT_ROLES, models.get("agent")) | models
    by_role.pop("agent", None)  # it stood for all the sub-agent roles
    inherited = {
        "base_branch": config.get("mainBranch"),
        "roles": {role: {"model": model} for role, model in by_role.items() if model},
    }
    settings = {key: value for key, value in inherited.items() if value} | kept
    if settings != written:
        path = team.settings_file.resolve()
        mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else 0o666
        _keep_original(team, team.settings_file)
        atomic_write(path, json.dumps(settings, indent=2, ensure_ascii=False) + "\n", mode=mode)


def convert_state(team: Team, records: dict[str, Record]) -> dict[str, Record]:
    """Give each of its entries its file, and an entry to each task that has a summary but no state."""
    ours = {task_id: record for task_id, record in records.items() if "task" in record}
    theirs = {task_id: record for task_id, record in records.items() if task_id not in ours}
    if theirs or any(record.keys() & _STATE_KEYS for record in ours.values()):
        _keep_original(team, team.state_file)
    new_files = list_tasks_folder(team)[0] - {record.get("file") for record in ours.values()}
    for name in sorted(filter(is_task_file, new_files)):
        has_run = latest_summary(team, name) is not None
        if not (theirs or has_run):
            continue
        try:
            task = read_task_file(team, name).task
        except TeamError:
            task = Task(id=id_in_name(name))
        if task.id and task.id not in ours and (task.id in theirs or has_run):
            ours[task.id] = _convert_entry(theirs.pop(task.id, {"status": Status.CLOSED}), task, name)
    for task_id, record in theirs.items():
        entry = _convert_entry(record, Task(id=task_id), "")
        ours[task_id] = entry | {"status": Status.DELETED} if entry["status"] == Status.DRAFT else entry
    return ours


def latest_summary(team: Team, file: str, run_id: str = "") -> Path | None:
    """The summary of a task's last run, which was kept in the task's folder or under the run's id."""
    found = sorted((team.tasks / file).parent.glob("runs/*/summary.md")) if "/" in file else []
    if run_id and (by_run := team.output(run_id) / "summary.md").is_file():
        found.insert(0, by_run)
    return found[-1] if found else None


def _convert_entry(record: Record, task: Task, name: str) -> Record:
    entry = record | {"task": msgspec.to_builtins(task), "file": name}
    if not task.title:  # its file is broken, and must not pass for another task's once it is fixed
        entry["assignedAt"] = ""
    if record.get("status") in (Status.READY, Status.ASSIGNED, "in_progress"):
        entry["status"] = Status.DRAFT
        entry["journal"] = "\n".join(filter(None, [LEFT_UNFINISHED, record.get("journal")]))
    return entry


def _is_live_state(key: str, value: object) -> bool:
    return key in _LIVE_KEYS or (key == "master" and not isinstance(value, bool))


def _read_object(path: Path) -> dict[str, Any]:
    if not path.exists():
        return {}
    from cmux_team.store.settings_file import parse_object, read_settings_text

    return parse_object(read_settings_text(path), path)


def _keep_original(team: Team, path: Path) -> None:
    with suppress(FileNotFoundError, FileExistsError):
        atomic_write(team.run / "typescript" / path.name, path.read_bytes(), mode=0o600, replace=False)
