"""`delivery: "merge"` and `"squash"`: through the merge queue, onto the base branch."""

from functools import partial

from cmux_team.engine import judging
from cmux_team.engine.conflicts import wait_for_files
from cmux_team.engine.merge_queue import QueuePlace
from cmux_team.engine.running_task import RunningTask
from cmux_team.engine.teardown import landed_result
from cmux_team.model.agent_output import read_short_summary
from cmux_team.model.candidate import Candidate, CheckoutBlocked
from cmux_team.model.run import Phase
from cmux_team.model.wait import AttentionKind, Wait
from cmux_team.store.task_store import TaskStore

CHECKOUT_RETRY_SECONDS = 30  # even if nothing seems to have changed there
OVERTAKEN_BEFORE_ATTENTION = 3


async def land(task: RunningTask) -> None:
    """Ends the task if it lands. Otherwise it has left the queue, and the pipeline looks at it again."""
    run, queue = task.run, task.queue
    await task.enter(Phase.CHECKING if judging.pending_gates(task) else Phase.LANDING)
    if queue.reserved_by(task.candidate.files, other_than=run.id):
        await wait_for_files(task, list(task.candidate.files))
    if task.checks.steps(run) and (judging.pending_gates(task) or queue.places):
        await task.acquire_slot()
    if judging.pending_gates(task) and queue.is_too_deep:
        return  # others have joined meanwhile, so it is checked alone first
    try:
        with queue.enter(run.id) as place:
            merge_ahead = partial(_merge_ahead, task)
            await queue.wait_for_turn(place, merge_ahead, partial(task.checks.run_steps, run))
            if await _is_ready_on_latest_base(task, place):
                await _move_base(task)
    except CheckoutBlocked as blocked:
        run.pending_merge_sha = ""
        await _wait_for_clean_checkout(task, blocked)


async def _merge_ahead(task: RunningTask, ahead: Candidate) -> Candidate | None:
    if not task.checks.steps(task.run) or not task.slot.is_held:
        return None  # nothing to check
    return await task.repository.merge_ahead(task.run, task.candidate, ahead)


async def _is_ready_on_latest_base(task: RunningTask, place: QueuePlace) -> bool:
    """Whether the task can land on the latest base now. What takes long is settled outside the queue."""
    run = task.run
    if await task.repository.base_sha(run) != task.candidate.base:
        await task.update_candidate()
    task.queue.expect(place, task.candidate)
    gates = judging.pending_gates(task)
    if not run.has_work_to_land or task.queue.reserved_by(task.candidate.files, other_than=run.id):
        return False
    if not all(gate.runs_in_queue for gate in gates):
        return False
    if gates and not (task.slot.is_held and await task.checks.run_steps(run, task.candidate)):
        return False
    for gate in gates:
        if not await judging.judge(task, gate):
            return False
    return judging.may_land(task, task.events)


async def _move_base(task: RunningTask) -> None:
    run, candidate, repository = task.run, task.candidate, task.repository
    await task.enter(Phase.LANDING)
    if await task.workspace.differs_from(candidate):
        await task.enter(Phase.COMMITTING)
        return
    # A revert is one plain commit, and a merge of the upstream has to stay a merge.
    is_squash = bool(run.premade.reverts) if run.premade else task.live.settings.delivery == "squash"
    message = await task.workspace.landing_message(read_short_summary(task.lead_report))
    commit = await repository.create_commit(candidate, message, squash=is_squash)
    async with task.queue.lock:
        if not await task.live.edit_tasks(partial(_record_landing, task, commit)):
            return
        has_landed = await repository.move_base(run, candidate.base, commit)
    if has_landed:
        task.queue.record_landing(candidate)
        await task.finish(landed_result(run, commit))
    else:
        run.pending_merge_sha = ""
        _note_overtaken(task)


def _record_landing(task: RunningTask, commit: str, store: TaskStore) -> bool:
    """Record the commit under the team's lock, so an abort or a rejection is seen here or comes too late."""
    run = task.run
    if not judging.may_land(task, store.history.events(run.id)):
        return False
    if store[run.id].requested_result or any(blocker.is_open for blocker in store.blockers(run.id)):
        return False
    run.pending_merge_sha = commit
    store.save_run(run)
    return True


def _note_overtaken(task: RunningTask) -> None:
    task.times_overtaken += 1
    if task.times_overtaken >= OVERTAKEN_BEFORE_ATTENTION:
        base = task.run.base
        reason = (
            f"{base} moves faster than the check runs, so task {task.run.id} is checked again and again.\n"
            'Commit to another branch for a while, make "check" quicker, '
            'or give the team its own "base_branch".'
        )
        task.live.set_alert(f"busy {task.run.id}", Wait(reason, AttentionKind.BUSY_BASE))


async def _wait_for_clean_checkout(task: RunningTask, blocked: CheckoutBlocked) -> None:
    before = await task.repository.checkout_state(blocked.checkout)
    where = f"{task.run.base} is checked out in {blocked.checkout}, and {blocked}"
    reason = f"It cannot land yet: {where}\nIt lands by itself once that is out of the way."
    await task.wait(Wait(reason, AttentionKind.CHECKOUT))
    for _ in range(CHECKOUT_RETRY_SECONDS):
        await task.live.changes.sleep(1)
        if await task.repository.checkout_state(blocked.checkout) != before:
            return
