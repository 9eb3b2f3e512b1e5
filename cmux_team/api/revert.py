"""Undoing a landed task."""

from typing import NamedTuple

from cmux_team.errors import TeamError
from cmux_team.model.permissions import Caller, Permission
from cmux_team.model.task import MAX_TITLE, Premade, Priority, Status, Task, TaskEntry
from cmux_team.model.text import list_some, one_line
from cmux_team.store.holds import hold
from cmux_team.store.log import log
from cmux_team.store.runs import last_ended_run
from cmux_team.store.services import base_branch, manager_is_running
from cmux_team.store.settings import live_settings
from cmux_team.store.task_store import TaskStore
from cmux_team.store.task_sync import edit_tasks
from cmux_team.store.team import Team
from cmux_team.system.git import Git


class RevertResult(NamedTuple):
    entry: TaskEntry  # the task that does it
    warnings: list[str]
    needs_start: bool  # the team is not running


def revert_task(team: Team, caller: Caller, task_id: str) -> RevertResult:
    """File a task whose work is the revert. Asked again while that task is open, it returns the same one."""
    caller.require(Permission.ADMIN)  # a plain revert has no lines of its own for a gate to judge
    with edit_tasks(team) as store:
        landed = store[task_id]
        entry = _earlier_revert(store, task_id) or _add_revert(store, landed)
    log(team, "revert_filed", task=entry.id, reverts=task_id)
    return RevertResult(entry, revert_warnings(store, task_id), not manager_is_running(team))


def _earlier_revert(store: TaskStore, task_id: str) -> TaskEntry | None:
    if other := store[task_id].reverted_by:
        raise TeamError(
            f"Task {task_id} was reverted already, by task {other}. "
            f"To bring its work back, run `cmux-team revert-task {other}`."
        )
    reverts = (
        entry for entry in store.entries.values() if entry.premade and entry.premade.reverts == task_id
    )
    return next((entry for entry in reverts if entry.is_open), None)


def _add_revert(store: TaskStore, landed: TaskEntry) -> TaskEntry:
    """The revert is a child of the landed commit. Merging the base into it then keeps all later work."""
    git, work = Git(store.team.repository), landed.deliverable
    if not work or work.kind not in ("merged", "pr") or not work.sha:
        raise TeamError(f"Task {landed.id} has not landed, so there is nothing to revert.")
    base = work.branch if work.kind == "merged" else _base_of(store.team, landed)
    is_on_base = git.resolve(f"{work.sha}^{{commit}}") and git.branch_sha(base)
    if not (is_on_base and git.contains(f"refs/heads/{base}", work.sha)):
        raise TeamError(
            f"The commit of task {landed.id}, {work.sha[:9]}, is not on {base}. "
            "If the history was rewritten, find the new commit with `git log`, and use `git revert`."
        )
    title = f'Revert "{one_line(landed.task.title, MAX_TITLE - 10)}"'
    commit = git("commit-tree", "--no-gpg-sign", "-p", work.sha, f"{work.sha}^^{{tree}}", stdin=title)
    body = (
        f"Undo task {landed.id}, which landed as commit {work.sha}. This task's branch starts with that "
        f"revert. Keep the work of all later tasks. `cmux-team diff {landed.id}` shows what is to go.\n"
        "The task's own change, which a review is shown, is what differs from git's own revert.\n"
    )
    task = Task(title=title, priority=Priority.HIGH, base_branch=base, created_by="person")
    entry = store.add(task, body, Status.READY)
    hold(store.team, entry.id, commit)
    entry.premade = Premade(commit, reverts=landed.id)
    return entry


def _base_of(team: Team, entry: TaskEntry) -> str:
    if run := last_ended_run(team, entry.id):
        return run.base
    return entry.task.base_branch or base_branch(team, live_settings(team).settings)


def revert_warnings(store: TaskStore, task_id: str) -> list[str]:
    dependants = _dependants(store, task_id)
    landed = [entry.id for entry in dependants if entry.deliverable and entry.deliverable.sha]
    waiting = [entry.id for entry in dependants if entry.is_open]
    warnings = []
    if landed:
        warnings.append(f"These landed tasks depend on task {task_id}, and stay: {list_some(landed, 20)}.")
    if waiting:
        warnings.append(f"These open tasks depend on it, and will run without it: {list_some(waiting, 20)}.")
    return warnings


def _dependants(store: TaskStore, task_id: str) -> list[TaskEntry]:
    """Every task that depends on this one, directly or not."""
    found, newest = {task_id}, {task_id}
    while newest:
        newest = {entry.id for entry in store.entries.values() if newest & set(entry.task.depends_on)} - found
        found |= newest
    return [store[each] for each in sorted(found - {task_id}, key=int)]
