"""Checks ahead of time the tree that a task will have once those before it have landed.

Tasks that finish together would otherwise be checked again one after another, each on the base that
the last one moved. A forecast only adds to the trees known to pass, so a wrong one costs time and
can never land anything.
"""

from functools import partial

from anyio import to_thread

from cmux_team.engine.job import Job
from cmux_team.engine.office import race
from cmux_team.engine.phases.checks import check_commit, has_passed
from cmux_team.engine.repository.worktree import Worktree

WORTH_IT = 1.0  # a quicker check is simply run again
ROUNDS = 3
PATIENCE = 3  # times as long as the last check that passed
FIRST_GUESS = 3.0


async def check_ahead(job: Job) -> None:
    """Join the line for the base. On return, those ahead have landed or are no longer waited for."""
    office, line = job.office, job.line
    for _ in range(ROUNDS):
        if has_passed(job, job.snapshot.tree) or (office.check_seconds or WORTH_IT) < WORTH_IT:
            return
        leave_line(job)
        async with line.joining:
            if not line.last:
                line.join(job.run.id, job.snapshot.head)
                return
            ahead, expected = line.last
            job.taint()
            forecast = await to_thread.run_sync(_merge_onto, job.worktree, expected)
            if forecast and ahead in line:
                line.join(job.run.id, forecast[0])
        if forecast:
            await race(partial(_check_and_wait, job, *forecast), partial(_lose_patience, job))
        await job.restore()
        await job.catch_up()
        if not forecast or line.is_behind(job.run.id):  # a conflict, or one ahead is slow: go it alone
            leave_line(job)
            return


def leave_line(job: Job, *, has_landed: bool = False) -> None:
    if job.run.id in job.line:
        (job.line.leave_landed if has_landed else job.line.drop_out)(job.run.id)
        job.office.announce()


async def _check_and_wait(job: Job, commit: str, tree: str) -> None:
    if not has_passed(job, tree):
        await check_commit(job, commit, tree)
    await job.office.until(lambda: not job.line.is_behind(job.run.id))


async def _lose_patience(job: Job) -> None:
    """Returns once the forecast is void, or the line has stood still: what hangs ahead hangs here too."""
    office, line = job.office, job.line
    first, since = line.first, office.clock()
    while job.run.id in line:
        if first != line.first:
            first, since = line.first, office.clock()
        usual = office.check_seconds or FIRST_GUESS
        if line.is_behind(job.run.id) and office.clock() - since > PATIENCE * (usual + 1):
            return
        await office.change()


def _merge_onto(worktree: Worktree, ahead: str) -> tuple[str, str] | None:
    """Detached, so that no unlanded work of others gets onto the task's branch."""
    git = worktree.git
    with worktree.without_links():
        git("checkout", "--quiet", "--detach")
        options = ("--quiet", "--ff", "--no-verify", "--no-gpg-sign", "--no-verify-signatures")
        if not git.run("merge", *options, "-m", "Forecast", ahead).ok:
            return None
    commit, tree = git("rev-parse", "HEAD", "HEAD^{tree}").split()
    return commit, tree
