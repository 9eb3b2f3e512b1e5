"""Closing, aborting, restarting, deleting and approving tasks, and pausing the team."""

import time
from collections.abc import Sequence

from cmux_team.errors import TeamError
from cmux_team.model.agent import Event, Signal
from cmux_team.model.authority import Caller, Rank, Right
from cmux_team.model.run import Phase
from cmux_team.model.task import MOVES, NOTHING, Decision, Ending, Entry, Status, TaskType
from cmux_team.operations.caller import identify, require
from cmux_team.operations.relay import relayed
from cmux_team.store.files import read_cache
from cmux_team.store.inbox import MANAGER, post
from cmux_team.store.intake import edit_board, read_board
from cmux_team.store.log import log
from cmux_team.store.runs import read_run, shown_revision
from cmux_team.store.services import manager_is_running, outwait_git, set_paused, sole_manager
from cmux_team.store.task_files import archive_task_file
from cmux_team.store.team import Team

ORDER_TIMEOUT = 60.0
MAX_JOURNAL = 100_000


@relayed
def close_tasks(
    team: Team, task_ids: Sequence[str], journal: str = "", *, force: bool = False
) -> list[Entry]:
    """Closing a blocker answers it. A running task closes only by `force`, and lands nothing."""
    caller, board = identify(team), read_board(team)
    for entry in (board[task_id] for task_id in task_ids):
        if force or not _is_leads_to_answer(caller, entry):
            caller.require(Right.OWN if force else Right.STEER)
        if entry.status is Status.ASSIGNED and not force:
            raise TeamError(
                f"Task {entry.id} is running, and closes by itself when its work lands. "
                "Use --force to close it now and land nothing, or `cmux-team abort-task`."
            )
    return _end(team, task_ids, Ending(Status.CLOSED, journal), caller)


@relayed
def abort_tasks(team: Team, task_ids: Sequence[str], journal: str = "") -> list[Entry]:
    caller = require(team, Right.STEER)
    reason = journal or f"Aborted by {caller.rank.value}."
    return _end(team, task_ids, Ending(Status.ABORTED, reason), caller)


@relayed
def restart_tasks(team: Team, task_ids: Sequence[str], *, fresh: bool = False) -> list[Entry]:
    """Each carries on from its kept work. A `fresh` one does not, and that work is kept beside it."""
    caller = require(team, Right.STEER)
    return _end(
        team, task_ids, Ending(Status.READY, f"Restarted by {caller.rank.value}."), caller, fresh=fresh
    )


@relayed
def delete_tasks(team: Team, task_ids: Sequence[str], journal: str = "") -> list[Entry]:
    caller = require(team, Right.STEER)
    board = read_board(team)
    if running := [task_id for task_id in task_ids if board[task_id].status is Status.ASSIGNED]:
        _end(team, running, Ending(Status.ABORTED, "Aborted, to be deleted."), caller)
    entries = _end(team, task_ids, Ending(Status.DELETED, journal), caller)
    for entry in entries:
        archive_task_file(team, entry.file)
    return entries


def decide(
    team: Team, task_ids: Sequence[str], *, rejection: str | None = None, revision: int | None = None
) -> None:
    """Approve work that waits for it, or reject it. `revision` is the one that the person was shown."""
    require(team, Right.OWN)
    if rejection is not None and not rejection.strip():
        raise TeamError("A rejection needs a reason, since the lead acts on it. Say what should change.")
    with edit_board(team) as board:
        for entry in (board[task_id] for task_id in task_ids):
            run = read_run(team, entry.id)
            if not run or run.phase is not Phase.APPROVING:
                now = run.phase if run else entry.status
                raise TeamError(
                    f"Task {entry.id} is not waiting for approval: it is {now}. See `cmux-team status`."
                )
            shown = shown_revision(team, entry.id)
            if rejection:
                shown.unlink(missing_ok=True)  # whoever asks for a change expects one
            if (revision or read_cache(shown, int)) not in (None, run.revision):
                raise TeamError(
                    f"Task {entry.id} has changed since. Look again with `cmux-team diff {entry.id}`."
                )
            entry.decision = Decision(run.revision, rejection or "")
    log(team, "task_rejected" if rejection else "task_approved", task=",".join(task_ids))


@relayed
def pause(team: Team, paused: bool) -> None:
    require(team, Right.STEER)
    set_paused(team, paused)
    log(team, "paused" if paused else "resumed")
    if manager_is_running(team):
        post(team, MANAGER, Event(Signal.LOOK))


def _is_leads_to_answer(caller: Caller, entry: Entry) -> bool:
    is_from_its_crew = entry.raised_in == caller.task_id and entry.raised_by != caller.agent_id
    return caller.rank is Rank.LEAD and entry.task.type is TaskType.BLOCKER and is_from_its_crew


def _end(
    team: Team, task_ids: Sequence[str], ending: Ending, caller: Caller, *, fresh: bool = False
) -> list[Entry]:
    """A task at rest moves at once. A running one gets an order, which is then seen through."""
    if len(ending.journal) > MAX_JOURNAL:
        raise TeamError(f"A journal may hold {MAX_JOURNAL:,} characters. Put the rest in .team/specs/.")
    with edit_board(team) as board:
        entries = [board[task_id] for task_id in task_ids]
        for entry in entries:
            if ending.status is not entry.status and ending.status not in MOVES[entry.status]:
                raise TeamError(f"Task {entry.id} is {entry.status}, so it cannot become {ending.status}.")
        for entry in entries:
            entry.fresh = fresh
            if entry.status is Status.ASSIGNED:
                entry.order = ending
            elif entry.status is not ending.status:
                _move(entry, ending, caller)
                log(team, f"task_{ending.status}", task=entry.id, by=caller.agent_id)
            elif ending.status is Status.CLOSED and ending.journal:
                raise TeamError(f"Task {entry.id} is closed already, so nobody would get this journal.")
    return [_see_through(team, entry.id, ending) if entry.order else entry for entry in entries]


def _move(entry: Entry, ending: Ending, caller: Caller) -> None:
    is_retry = entry.status is Status.ABORTED and ending.status is Status.READY
    entry.move(ending.status, entry.journal if is_retry else ending.journal)  # the next lead should know why
    entry.closed_by = caller.agent_id
    if ending.status is Status.CLOSED:
        entry.deliverable = NOTHING


def _see_through(team: Team, task_id: str, order: Ending) -> Entry:
    deadline = time.monotonic() + ORDER_TIMEOUT
    while (entry := read_board(team)[task_id]).order:
        if not manager_is_running(team):
            _end_without_manager(team, task_id, order)
        elif time.monotonic() > deadline:
            raise TeamError(
                f"Task {task_id} has its order, but has not ended yet. `cmux-team status` says why."
            )
        time.sleep(0.03)
    if entry.status is Status.CLOSED and order.status is not Status.CLOSED:
        raise TeamError(f"Too late: task {task_id} had already finished. {entry.journal}")
    return entry


def _end_without_manager(team: Team, task_id: str, order: Ending) -> None:
    from cmux_team.manager.phases.cleaning import end_without_manager

    with sole_manager(team) as is_ours:
        if not is_ours:
            return
        outwait_git(team)
        if run := read_run(team, task_id):
            end_without_manager(team, run, order)
            return
        with edit_board(team) as board:
            if board[task_id].order:
                board[task_id].move(order.status, order.journal)
