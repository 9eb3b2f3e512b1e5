"""The life of a task: prepare, work, commit, check, review, approve, land, clean up.

Each phase is recorded before it acts and can be run again, so recovery is this same coroutine
entered at the recorded phase.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import anyio
from anyio import to_thread

from cmux_team.engine.job import Job
from cmux_team.engine.office import PASSING, race
from cmux_team.engine.phases.approving import approval_reason, approve
from cmux_team.engine.phases.checks import assign_blame, has_passed, verify
from cmux_team.engine.phases.cleaning import clean_up
from cmux_team.engine.phases.forecast import check_ahead, leave_line
from cmux_team.engine.phases.interruptions import interruption, take_stock
from cmux_team.engine.phases.landing import UNCHANGED, land
from cmux_team.engine.phases.preparing import merge_dependencies, prepare
from cmux_team.engine.phases.publishing import publish
from cmux_team.engine.phases.reviewing import needs_review, review
from cmux_team.engine.phases.working import work
from cmux_team.engine.repository.committing import commit_work
from cmux_team.engine.repository.litter import put_ignored_away
from cmux_team.engine.setback import CheckFailed, Setback
from cmux_team.model.run import Phase
from cmux_team.model.task import NOTHING, RunResult, Status
from cmux_team.model.wait import AttentionKind, Wait

LONGEST_BACK_OFF = 30


async def commit(job: Job) -> Phase:
    run, settings = job.run, job.office.settings
    if run.task.read_only:
        return job.finish(RunResult(Status.CLOSED, "It is read-only, so nothing landed.", NOTHING))
    tree = await to_thread.run_sync(commit_work, job.worktree, settings.check_timeout)
    run.revision += not run.snapshot or tree != run.snapshot.tree
    await to_thread.run_sync(merge_dependencies, job)
    await job.catch_up()
    if settings.check:
        run.ignored = await to_thread.run_sync(put_ignored_away, job.worktree)
    return Phase.CHECKING if run.files else job.finish(UNCHANGED)


async def check(job: Job) -> Phase:
    if not has_passed(job, job.snapshot.tree) and await job.has_changed():
        return Phase.COMMITTING
    gate = Phase.REVIEWING if needs_review(job) else Phase.APPROVING if approval_reason(job) else None
    if not gate and job.office.settings.delivery in ("merge", "squash"):
        await check_ahead(job)
    await verify(job)
    return gate or Phase.LANDING


STEPS: dict[Phase, Callable[[Job], Awaitable[Phase]]] = {
    Phase.PREPARING: prepare,
    Phase.WORKING: work,
    Phase.COMMITTING: commit,
    Phase.CHECKING: check,
    Phase.REVIEWING: review,
    Phase.APPROVING: approve,
    Phase.LANDING: land,
    Phase.PUBLISHING: publish,
}


async def live(job: Job) -> None:
    async with anyio.create_task_group() as group:
        job.crew.supervise_in(group)
        while job.run.phase is not Phase.CLEANING:
            await _persist(job, _advance)
        job.crew.dismiss()
    await _persist(job, clean_up, interruptible=False)


async def _advance(job: Job) -> None:
    try:
        phase = await take_stock(job) or await _until_interrupted(job, STEPS[job.run.phase])
    except CheckFailed as failure:
        leave_line(job)
        phase = await _until_interrupted(job, partial(assign_blame, failure=failure))
    except Setback as setback:
        phase = job.send_back(setback)
    if phase is not Phase.LANDING:
        leave_line(job)
    job.enter(phase)


async def _until_interrupted(job: Job, step: Callable[[Job], Awaitable[Phase]]) -> Phase:
    interrupted = partial(job.office.until, partial(interruption, job))
    return await race(partial(step, job), interrupted) or job.run.phase


async def _persist(job: Job, step: Callable[[Job], Awaitable[None]], *, interruptible: bool = True) -> None:
    """A failed call or a full disk is shown and tried again. It ends no task."""
    failures = 0
    while True:
        try:
            return await step(job)
        except PASSING as error:
            failures += 1
            leave_line(job)
            with suppress(OSError):
                job.wait_for(Wait(f"{error}\nThis is tried again by itself.", AttentionKind.ERROR))
        await anyio.sleep(0.5)
        with anyio.move_on_after(min(2**failures - 2, LONGEST_BACK_OFF)):
            await job.office.until(lambda: interruptible and job.entry.requested_result)
