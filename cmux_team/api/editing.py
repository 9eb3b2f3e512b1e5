"""Creating tasks and changing what they say."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from cmux_team.api.sandbox_rpc import rpc
from cmux_team.errors import TeamError
from cmux_team.model.agent import MASTER
from cmux_team.model.permissions import Caller, Permission
from cmux_team.model.schedule import find_cycle
from cmux_team.model.task import MAX_RAISED_BY_ONE_TASK, MAX_TITLE, Status, Task, TaskEntry, TaskType
from cmux_team.model.text import one_line
from cmux_team.store.log import log
from cmux_team.store.services import manager_is_running
from cmux_team.store.settings import live_settings
from cmux_team.store.task_files import id_in_name, read_task_file
from cmux_team.store.task_store import TaskStore
from cmux_team.store.task_sync import edit_tasks
from cmux_team.store.team import Team


class EditResult(NamedTuple):
    entry: TaskEntry
    hints: list[str]
    needs_start: bool  # the task is ready, but the team is not running


@rpc
def create_task(
    team: Team, caller: Caller, /, *, body: str = "", ready: bool = False, **fields: Any
) -> EditResult:
    """`fields` are those of `Task`, and `title` is required."""
    task = Task(**_checked(team, {"title": "", **fields}), created_by=caller.agent_id or "person")
    status = Status.READY if ready and _may_start(team, caller, task) else Status.DRAFT
    with edit_tasks(team) as store:
        if caller.task_id and len(store.raised_in(caller.task_id)) >= MAX_RAISED_BY_ONE_TASK:
            raise TeamError(
                f"One task may raise {MAX_RAISED_BY_ONE_TASK} tasks. Put the rest in your output."
            )
        _check_dependencies(store, task)
        entry = store.add(task, body, status, caller.agent_id if caller.task_id else "")
    log(team, "task_created", task=entry.id, title=task.title, status=status, by=caller.agent_id)
    return _result(store, entry, caller)


@rpc
def update_tasks(
    team: Team,
    caller: Caller,
    /,
    task_ids: Sequence[str],
    *,
    body: str | None = None,
    status: Status | None = None,
    **fields: Any,
) -> list[EditResult]:
    """Updates all of the tasks or none: each is validated before any file is written."""
    changes = _checked(team, fields)
    with edit_tasks(team, thorough=True) as store:
        entries = [store[task_id] for task_id in task_ids]
        for entry in entries:
            has_new_accept = changes.get("accept", entry.task.accept) != entry.task.accept
            entry.task = replace(entry.task, **changes)
            _check_editable(team, caller, entry, status)
            if status is Status.READY or (has_new_accept and (status or entry.status) is not Status.DRAFT):
                caller.require_person_for_accept(entry.task)
        if "depends_on" in changes:
            for entry in entries:
                _check_dependencies(store, entry.task)
        files = [read_task_file(team, entry.file) for entry in entries]
        for entry, file in zip(entries, files, strict=True):
            if changes or body is not None:
                store.rewrite(entry, file._replace(task=entry.task, body=file.body if body is None else body))
            if status and status is not entry.status:
                entry.move(status)
            entry.edited_at = 0
            log(team, "task_updated", task=entry.id, status=entry.status, by=caller.agent_id)
    return [_result(store, entry, caller) for entry in entries]


def _may_start(team: Team, caller: Caller, task: Task) -> bool:
    if task.accept and caller.agent_id:
        return False
    return caller.may(Permission.MANAGE_TASKS) or live_settings(team).settings.agents_start_tasks


def _check_editable(team: Team, caller: Caller, entry: TaskEntry, status: Status | None) -> None:
    if entry.status is not Status.DRAFT or (
        status is Status.READY and not _may_start(team, caller, entry.task)
    ):
        caller.require(Permission.MANAGE_TASKS)
    if entry.status in (Status.CLOSED, Status.DELETED):
        raise TeamError(f"Task {entry.id} is {entry.status}. Create a new one with `cmux-team create-task`.")
    if entry.status is Status.ASSIGNED and status:
        raise TeamError(f"Task {entry.id} is running. Use `cmux-team abort-task` or `restart-task`.")


def _checked(team: Team, fields: dict[str, Any]) -> dict[str, Any]:
    typed = msgspec.convert(fields, Task)
    fields = {
        name: getattr(typed, name) for name in fields.keys() - {"id", "status", "created_at", "created_by"}
    }
    if "title" in fields:
        fields["title"] = one_line(fields["title"])
        if not 0 < len(fields["title"]) <= MAX_TITLE:
            raise TeamError(f"A task needs a title of 1 to {MAX_TITLE} characters. Put the rest in its body.")
    if fields.get("role"):
        from cmux_team.skills.roles import find_role

        fields["role"] = find_role(team, fields["role"]).name
        if fields["role"] == MASTER:
            raise TeamError("The Master takes no tasks. Choose a role such as implementer, or none.")
    if fields.get("agent"):
        live_settings(team).settings.profile(fields["agent"])
    if base := fields.get("base_branch"):
        from cmux_team.system.git import Git

        if not Git(team.repository).branch_sha(base):
            raise TeamError(f"There is no branch {base!r}. Create it first, or leave out --base-branch.")
    return fields


def _check_dependencies(store: TaskStore, task: Task) -> None:
    for other in (store[task_id] for task_id in task.depends_on):
        if other.status is Status.DELETED:
            raise TeamError(f"Task {other.id} was deleted, so nothing can depend on it. Leave it out.")
        _pin_id(store, other)
    if cycle := find_cycle(task.id, task.depends_on, store.entries):
        raise TeamError(
            f"That would make a cycle: {' -> '.join(cycle)}. Leave out one of these dependencies."
        )


def _pin_id(store: TaskStore, entry: TaskEntry) -> None:
    """Write the id into a hand-written task file, so that other clones can resolve a dependency on it."""
    if entry.is_open and not id_in_name(entry.file) and entry.id not in store.held.keys() | store.missing:
        file = read_task_file(store.team, entry.file)
        if not file.task.id:
            store.rewrite(entry, file._replace(task=entry.task))


def _result(store: TaskStore, entry: TaskEntry, caller: Caller) -> EditResult:
    needs_start = entry.status is Status.READY and not manager_is_running(store.team)
    return EditResult(entry, _hints(store, entry, caller), needs_start)


def _hints(store: TaskStore, entry: TaskEntry, caller: Caller) -> list[str]:
    problem = live_settings(store.team).problem
    hints = [f"Warning: {problem}"] if problem else []
    if entry.status is Status.ASSIGNED:
        hints.append(
            f"Task {entry.id} is running, and keeps the text that it started with until `restart-task`."
        )
    elif entry.status is Status.DRAFT and entry.task.type is TaskType.BLOCKER:
        hints.append(f'It is answered with `cmux-team close-task {entry.id} --journal "..."`.')
    elif entry.status is Status.DRAFT:
        who = "Start it" if _may_start(store.team, caller, entry.task) else "A person starts it"
        hints.append(f"Task {entry.id} is a draft. {who} with `cmux-team update-task {entry.id} --ready`.")
    elif entry.status is Status.READY:
        idle = (store.entries[other] for other in entry.task.depends_on if other in store.entries)
        hints += [
            f"Task {entry.id} waits for task {other.id}, whose status is {other.status}."
            for other in idle
            if other.status in (Status.DRAFT, Status.ABORTED)
        ]
    return hints
