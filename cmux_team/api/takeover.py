"""Finishing a task by hand: a person takes it from its agents, and submits it to the gates."""

import time
from pathlib import Path

from cmux_team.errors import TeamError
from cmux_team.model.events import Submitted, Taken
from cmux_team.model.permissions import Caller, Permission
from cmux_team.model.run import Phase, Run
from cmux_team.model.task import Status, TaskEntry, TaskType
from cmux_team.model.text import list_some
from cmux_team.model.wait import AttentionKind
from cmux_team.store.log import log
from cmux_team.store.runs import read_run
from cmux_team.store.services import manager_is_running, manager_lock, read_manager, wait_for_git
from cmux_team.store.task_store import TaskStore
from cmux_team.store.task_sync import edit_tasks, read_tasks
from cmux_team.store.team import Team

POLL_SECONDS = 0.05


def take_task(team: Team, caller: Caller, task_id: str) -> Path:
    """Returns the task's worktree, once `setup` has run there and no agent is at work in it."""
    caller.require(Permission.ADMIN)
    with edit_tasks(team) as store:
        entry = store[task_id]
        _check_can_be_taken(store, entry)
        if entry.status in (Status.DRAFT, Status.ABORTED):
            store.move(entry, Status.READY, entry.journal, by=caller.name)
        entry.taken, entry.submission = True, 0
        store.record(Taken(task_id=task_id, by=caller.name))
    log(team, "task_taken", task=task_id)
    while not (run := _run_once_handed_over(team, task_id)):
        time.sleep(POLL_SECONDS)
    return Path(run.worktree)


def submit_task(team: Team, caller: Caller, task_id: str) -> bool:
    """Returns whether the team is running. If a gate fails, the task comes back to the person."""
    caller.require(Permission.ADMIN)
    with edit_tasks(team) as store:
        entry, run = store[task_id], read_run(team, task_id)
        if not (run and entry.taken):
            raise TeamError(
                f"Task {task_id} is not yours. Take it first, with `cmux-team take-task {task_id}`."
            )
        entry.submission = run.rework_count + 1
        store.record(Submitted(task_id=task_id, by=caller.name))
        for blocker in store.blockers(task_id):
            if blocker.status in (Status.DRAFT, Status.READY):
                store.move(
                    blocker, Status.CLOSED, f"A person finished task {task_id} by hand.", by=caller.name
                )
    log(team, "task_submitted", task=task_id)
    return manager_is_running(team)


def _check_can_be_taken(store: TaskStore, entry: TaskEntry) -> None:
    if entry.status in (Status.CLOSED, Status.DELETED):
        raise TeamError(f"Task {entry.id} is {entry.status}, so there is nothing left to finish.")
    if entry.task.type is TaskType.BLOCKER:
        raise TeamError(f'Task {entry.id} is a question. Answer it with `cmux-team answer {entry.id} "..."`.')
    if entry.task.read_only:
        raise TeamError(f"Task {entry.id} is read-only, so your edits would not land. Use `close-task`.")
    closed = {other.id for other in store.entries.values() if other.status is Status.CLOSED}
    unmet = [other for other in entry.task.depends_on if other not in closed]
    if unmet and entry.status is not Status.ASSIGNED:
        raise TeamError(f"Task {entry.id} depends on task {list_some(unmet)}. Finish that first.")


def _run_once_handed_over(team: Team, task_id: str) -> Run | None:
    """None while the manager is still working on it."""
    entry, manager = read_tasks(team)[task_id], read_manager(team)
    if not entry.taken:
        raise TeamError(f"Task {task_id} cannot be taken: it is {entry.status}. {entry.journal}".strip())
    if not manager_is_running(team):
        return _hand_over_without_manager(team, task_id)
    run = read_run(team, task_id)
    wait = run.waiting if run else (manager.refused.get(task_id) if manager else None)
    if wait and wait.attention_kind in (AttentionKind.ERROR, AttentionKind.TASK):
        raise TeamError(f"Task {task_id} will be yours, but it is not ready: {wait.reason}")
    is_ours = wait and wait.attention_kind is AttentionKind.TAKEN
    return run if run and is_ours and run.phase is Phase.WORKING else None


def _hand_over_without_manager(team: Team, task_id: str) -> Run | None:
    from cmux_team.daemon.offline import prepare_for_person

    with manager_lock(team) as is_acquired:
        if not is_acquired:
            return None
        wait_for_git(team)
        return prepare_for_person(team, task_id)
