"""Answering, closing, aborting, restarting, deleting and approving tasks, and pausing the team."""

import time
from collections.abc import Sequence

from msgspec.structs import replace

from cmux_team.api.comments import LineComment, quote_comments
from cmux_team.api.sandbox_rpc import rpc
from cmux_team.errors import TeamError
from cmux_team.model.events import (
    Advised,
    Approved,
    Event,
    Rejected,
    Shown,
    after_last,
    of_kind,
    pending_rejections,
)
from cmux_team.model.permissions import Caller, CallerKind, Permission
from cmux_team.model.run import Phase, Run
from cmux_team.model.task import TRANSITIONS, RunResult, Status, TaskEntry, TaskType
from cmux_team.model.text import one_line
from cmux_team.store.inbox import wake_manager
from cmux_team.store.log import log
from cmux_team.store.runs import read_run
from cmux_team.store.services import manager_is_running, manager_lock, set_paused, wait_for_git
from cmux_team.store.task_store import TaskStore
from cmux_team.store.task_sync import edit_tasks, read_tasks
from cmux_team.store.team import Team
from cmux_team.views.questions import answer_hint, find_question

END_TIMEOUT = 60.0
MAX_JOURNAL = 100_000


@rpc
def answer(team: Team, caller: Caller, task_id: str, text: str) -> TaskEntry:
    """`task_id` is a blocker, or the task that it holds. Returns the blocker, which is now closed."""
    if not text.strip():
        raise TeamError("An answer needs some text. To dismiss a question, use `cmux-team delete-task`.")
    question = find_question(read_tasks(team), task_id)
    return close_tasks(team, caller, [question.id], text)[0]


@rpc
def close_tasks(
    team: Team, caller: Caller, task_ids: Sequence[str], journal: str = "", *, force: bool = False
) -> list[TaskEntry]:
    """Closing a blocker answers it. Closing a running task needs `force`, and lands nothing."""
    store = read_tasks(team)
    for entry in (store[task_id] for task_id in task_ids):
        if force or not _is_blocker_for_lead(caller, entry):
            caller.require(Permission.ADMIN if force else Permission.MANAGE_TASKS)
        if entry.status is Status.ASSIGNED and not force:
            raise TeamError(
                answer_hint(team, entry.id, store)
                or f"Task {entry.id} is running, and closes by itself when its work lands. "
                "Use --force to close it now and land nothing, or `cmux-team abort-task`."
            )
    return _request_result(team, task_ids, RunResult(Status.CLOSED, journal), caller)


@rpc
def abort_tasks(team: Team, caller: Caller, task_ids: Sequence[str], journal: str = "") -> list[TaskEntry]:
    caller.require(Permission.MANAGE_TASKS)
    reason = journal or f"Aborted by {caller.kind.value}."
    return _request_result(team, task_ids, RunResult(Status.ABORTED, reason), caller)


@rpc
def restart_tasks(
    team: Team, caller: Caller, task_ids: Sequence[str], *, fresh: bool = False, advice: str = ""
) -> list[TaskEntry]:
    """Each task continues from its saved work. With `fresh` it starts over, and the old branch is kept.

    The next lead gets `advice` with its task.
    """
    caller.require(Permission.MANAGE_TASKS)
    _check_length(advice, "message")
    result = RunResult(Status.READY, f"Restarted by {caller.kind.value}.")
    return _request_result(team, task_ids, result, caller, fresh=fresh, advice=advice.strip())


@rpc
def delete_tasks(team: Team, caller: Caller, task_ids: Sequence[str], journal: str = "") -> list[TaskEntry]:
    caller.require(Permission.MANAGE_TASKS)
    store = read_tasks(team)
    if running := [task_id for task_id in task_ids if store[task_id].status is Status.ASSIGNED]:
        _request_result(team, running, RunResult(Status.ABORTED, "Aborted, to be deleted."), caller)
    return _request_result(team, task_ids, RunResult(Status.DELETED, journal), caller)


def approve_or_reject(
    team: Team,
    caller: Caller,
    task_ids: Sequence[str],
    *,
    rejection: str | None = None,
    revision: int | None = None,
    comments: Sequence[LineComment] = (),
) -> None:
    """Approve work that waits for it, or reject it. `revision` is the one that the person was shown.

    `comments` make it a rejection, which then needs no other reason.
    """
    caller.require(Permission.ADMIN)
    if comments:
        if len(task_ids) != 1:
            raise TeamError("Comments are about one task's change. Name only that task.")
        store = read_tasks(team)
        revision = _run_to_judge(store, task_ids[0], revision, as_shown=True).revision
        rejection = f"{rejection or ''}\n\n{quote_comments(team, task_ids[0], comments)}".strip()
    if rejection is not None and not rejection.strip():
        raise TeamError("A rejection needs a reason, since the lead acts on it. Say what should change.")
    _check_length(rejection or "", "rejection")
    with edit_tasks(team) as store:
        # A reason in words holds for any revision. An approval or a line number holds for the one shown.
        runs = [_run_to_judge(store, task_id, revision, as_shown=not rejection) for task_id in task_ids]
        for run in runs:
            assert run.candidate
            change = (run.revision, run.candidate.change_id)
            if rejection:
                store.record(Rejected(*change, rejection, task_id=run.id, by=caller.name))
            else:
                _refuse_if_rejected(store.history.events(run.id), run)
                store.record(Approved(*change, run.awaits_approval_of, task_id=run.id, by=caller.name))
    log(team, "task_rejected" if rejection else "task_approved", task=",".join(task_ids))


@rpc
def pause(team: Team, caller: Caller, paused: bool) -> None:
    caller.require(Permission.MANAGE_TASKS)
    set_paused(team, paused, caller.name)
    log(team, "paused" if paused else "resumed")
    wake_manager(team)


def _run_to_judge(store: TaskStore, task_id: str, revision: int | None, *, as_shown: bool) -> Run:
    """The run must be at `revision`, or, with `as_shown`, at the one that `diff` last showed."""
    team, entry = store.team, store[task_id]
    run = read_run(team, task_id)
    if not (run and run.candidate and run.phase is Phase.APPROVING):
        remedy = answer_hint(team, task_id, store) or "See `cmux-team status`."
        if entry.status is Status.CLOSED and entry.deliverable and entry.deliverable.sha:
            remedy = f"To ask for changes, use `cmux-team create-task --follows {task_id}`."
        state = run.phase if run else entry.status
        raise TeamError(f"Task {task_id} is not waiting for approval: it is {state}. {remedy}")
    # A rejection asks for a new revision, which must not be compared with one that was shown before it.
    shown = of_kind(after_last(store.history.events(task_id, kinds=(Shown, Rejected)), Rejected), Shown)
    if as_shown and shown and not revision:
        revision = shown[-1].revision
    if revision and revision != run.revision:
        raise TeamError(f"Task {task_id} has changed since. Look again with `cmux-team diff {task_id}`.")
    return run


def _refuse_if_rejected(events: Sequence[Event], run: Run) -> None:
    if rejections := pending_rejections(events):
        reason = one_line(rejections[-1].reason, 200)
        raise TeamError(f"Task {run.id} was rejected, and goes back to its lead first: {reason}")


def _check_length(text: str, what: str) -> None:
    if len(text) > MAX_JOURNAL:
        raise TeamError(f"A {what} may hold {MAX_JOURNAL:,} characters. Put the rest in .team/specs/.")


def _is_blocker_for_lead(caller: Caller, entry: TaskEntry) -> bool:
    is_from_sub_agent = entry.raised_in == caller.task_id and entry.raised_by != caller.agent_id
    return caller.kind is CallerKind.LEAD and entry.task.type is TaskType.BLOCKER and is_from_sub_agent


def _request_result(
    team: Team,
    task_ids: Sequence[str],
    result: RunResult,
    caller: Caller,
    *,
    fresh: bool = False,
    advice: str = "",
) -> list[TaskEntry]:
    """Change the status now, or, for a running task, ask the manager and wait until it has done so."""
    _check_length(result.journal, "journal")
    result = replace(result, by=caller.name)
    with edit_tasks(team) as store:
        entries = [store[task_id] for task_id in task_ids]
        for entry in entries:
            if result.status is Status.READY and entry.status is not Status.ASSIGNED:
                caller.require_person_for_accept(entry.task)
            if result.status is not entry.status and result.status not in TRANSITIONS[entry.status]:
                raise TeamError(f"Task {entry.id} is {entry.status}, so it cannot become {result.status}.")
        for entry in entries:
            entry.fresh = fresh
            if advice:
                store.record(Advised(advice, task_id=entry.id, by=caller.name))
            if entry.status is not result.status:
                store.request(entry, result)
                if not entry.requested_result:
                    log(team, f"task_{result.status}", task=entry.id, by=caller.agent_id)
            elif result.status is Status.CLOSED and result.journal:
                raise TeamError(f"Task {entry.id} is closed already, so nobody would get this journal.")
    return [_wait_for_end(team, entry.id, result) if entry.requested_result else entry for entry in entries]


def _wait_for_end(team: Team, task_id: str, result: RunResult) -> TaskEntry:
    deadline = time.monotonic() + END_TIMEOUT
    while (entry := read_tasks(team)[task_id]).requested_result:
        if not manager_is_running(team):
            _end_without_manager(team, task_id, result)
        elif time.monotonic() > deadline:
            raise TeamError(
                f"Task {task_id} was asked to end, but has not ended yet. `cmux-team status` says why."
            )
        time.sleep(0.03)
    if entry.status is Status.CLOSED and result.status is not Status.CLOSED:
        raise TeamError(f"Too late: task {task_id} had already finished. {entry.journal}")
    return entry


def _end_without_manager(team: Team, task_id: str, result: RunResult) -> None:
    from cmux_team.daemon.offline import end_task_without_manager

    with manager_lock(team) as is_acquired:
        if is_acquired:
            wait_for_git(team)
            end_task_without_manager(team, task_id, result)
