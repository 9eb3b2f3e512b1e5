"""The queue that fails closed: one task at a time moves the base, to a tree that has passed."""

from functools import partial

from anyio import to_thread

from cmux_team.engine.job import Job
from cmux_team.engine.phases.approving import lacks_approval
from cmux_team.engine.phases.checks import verify
from cmux_team.engine.phases.forecast import leave_line
from cmux_team.engine.phases.reviewing import needs_review
from cmux_team.engine.repository.base_branch import Obstructed, build_commit, checkout_state, move_base
from cmux_team.model.run import Phase, Run
from cmux_team.model.task import NOTHING, Deliverable, RunResult, Status
from cmux_team.model.wait import AttentionKind, Wait
from cmux_team.store.runs import save_run
from cmux_team.store.task_store import TaskStore

UNCHANGED = RunResult(Status.CLOSED, "Its agents changed nothing, so nothing landed.", NOTHING)
RETRY_ANYWAY = 30


def landed(run: Run) -> RunResult:
    work = Deliverable("merged", run.base, run.landing)
    return RunResult(Status.CLOSED, f"Landed on {run.base} as {run.landing[:9]}.", work)


async def land(job: Job) -> Phase:
    run, delivery = job.run, job.office.settings.delivery
    if await job.has_changed():
        return Phase.COMMITTING
    if needs_review(job) or lacks_approval(job):
        return Phase.REVIEWING  # the settings have changed while it waited
    if delivery == "pr":
        await verify(job)
        return Phase.PUBLISHING
    if delivery == "branch":
        await verify(job)
        work = Deliverable("branch", run.branch, job.snapshot.head)
        return job.finish(RunResult(Status.CLOSED, f"Left on branch {run.branch}.", work))
    try:
        async with job.office.locks[f"queue {run.base}"]:
            return await _land_in_turn(job, squash=delivery == "squash")
    except Obstructed as obstacle:
        run.landing = ""
        leave_line(job)
        await _wait_for_the_way(job, obstacle)
        return Phase.LANDING


async def _land_in_turn(job: Job, *, squash: bool) -> Phase:
    run, worktree = job.run, job.worktree
    while True:
        if await to_thread.run_sync(worktree.base_tip) != job.snapshot.base:
            await job.catch_up()
        if not run.files:
            return job.finish(UNCHANGED)
        await verify(job)
        commit = await to_thread.run_sync(lambda: build_commit(worktree, job.snapshot, squash=squash))
        if not await job.office.edit_tasks(partial(_record_landing, job, commit)):
            return Phase.WORKING
        if await to_thread.run_sync(move_base, worktree, job.snapshot.base, commit):
            leave_line(job, has_landed=True)
            return job.finish(landed(run))
        run.landing = ""


def _record_landing(job: Job, commit: str, store: TaskStore) -> bool:
    """Under the team's lock, so that an abort or a blocker is either seen here or comes too late."""
    run = job.run
    if store[run.id].requested_result or any(blocker.is_open for blocker in store.blockers(run.id)):
        return False
    run.landing = commit
    save_run(job.team, run)
    return True


async def _wait_for_the_way(job: Job, obstacle: Obstructed) -> None:
    where = f"{job.run.base} is checked out in {obstacle.checkout}, and {obstacle}"
    before = await to_thread.run_sync(checkout_state, obstacle.checkout)
    job.wait_for(
        Wait(
            f"It cannot land yet: {where}\nIt lands by itself once the way is clear.", AttentionKind.CHECKOUT
        )
    )
    for _ in range(RETRY_ANYWAY):
        await job.office.sleep(1)
        if await to_thread.run_sync(checkout_state, obstacle.checkout) != before:
            return
