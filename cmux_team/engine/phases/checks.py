"""Runs `check` on a task's snapshot, and finds out whose fault a failure is."""

from anyio import CancelScope, to_thread
from msgspec.structs import replace

from cmux_team.engine.job import Job
from cmux_team.engine.phases.preparing import furnish
from cmux_team.engine.repository.worktree import Worktree
from cmux_team.engine.setback import CheckFailed, Setback
from cmux_team.engine.shell import Outcome, run_shell
from cmux_team.model.run import Phase, Run
from cmux_team.model.text import last_lines
from cmux_team.model.wait import AttentionKind, Wait


def has_passed(job: Job, tree: str) -> bool:
    command = job.office.settings.check
    return not command or job.office.passed.has(tree, command)


async def verify(job: Job) -> None:
    """Returns only if the snapshot's tree has passed the check as it is set now."""
    while not has_passed(job, job.snapshot.tree):
        job.taint()
        failure = await check_commit(job, job.snapshot.head, job.snapshot.tree)
        if isinstance(failure, CheckFailed) and await _set_up_again(job):
            failure = await check_commit(job, job.snapshot.head, job.snapshot.tree)
        await to_thread.run_sync(job.worktree.git, "clean", "-ffdq")
        job.run.tainted = False  # what a formatter rewrote is left for the lead to keep
        if failure:
            raise failure
        job.save()
    job.run.checked = job.office.settings.check or ""


async def check_commit(job: Job, commit: str, tree: str) -> Setback | None:
    """Check what is in the worktree, which is this commit."""
    office, command = job.office, job.office.settings.check or ""
    outcome = await _run_check(job, job.run, "check")
    if outcome.failure:
        job.note(f"`{command}` {outcome.failure} ({outcome.log.name}).")
        missing = f"\n(It ran without these, which git ignores: {', '.join(job.run.ignored[:20])})"
        evidence = outcome.evidence + missing * bool(job.run.ignored)
        return CheckFailed("check", f"the check {outcome.failure} ({outcome.log.name})", evidence)
    rewritten, _ = await to_thread.run_sync(job.worktree.changes_since, commit)
    if rewritten:
        return Setback("rewritten", "the check changed tracked files", "\n".join(rewritten))
    job.note(f"`{command}` passed in {outcome.seconds:.1f} s ({outcome.log.name}).")
    office.check_seconds = outcome.seconds
    office.passed.add(tree, command)
    return None


async def assign_blame(job: Job, failure: CheckFailed) -> Phase:
    """A red base burns no attempts. The lead hears of it once, since its task may be the fix."""
    run, office, base = job.run, job.office, job.snapshot.base
    command = office.settings.check
    if (red := await _base_failure(job)) is None:
        return job.send_back(failure)
    if not run.told_of_red_base:
        run.told_of_red_base = True
        cause = f"{failure.cause}, and fails on {run.base} as well"
        return job.send_back(Setback("red-base", cause, failure.evidence, costs_attempt=False))
    reason = f"The base is red: `{command}` fails on {run.base} ({base[:9]}) by itself."
    remedy = 'Commit a fix there, or mend "check" in team.json, and waiting tasks go on.'
    job.wait_for(Wait(f"{reason} {remedy}\n{red}", AttentionKind.RED_BASE, shared=True))
    while office.settings.check == command and await to_thread.run_sync(job.worktree.base_tip) == base:
        await office.sleep(1)
    return Phase.COMMITTING


async def _set_up_again(job: Job) -> bool:
    """The base may have gained a dependency since `setup` ran, which is no fault of the lead's."""
    run = job.run
    if not job.office.settings.setup or run.furnished_at == job.snapshot.base:
        return False
    job.note(f"`setup` runs again, since {run.base} has moved.")
    await to_thread.run_sync(job.worktree.restore, job.snapshot.head)
    failed = await furnish(job.office, job.worktree)
    run.furnished_at = job.snapshot.base
    return not failed


async def _run_check(job: Job, run: Run, name: str) -> Outcome:
    office, command = job.office, job.office.settings.check or ""
    outcome = await run_shell(office, run, command, name)
    for rerun in range(1, office.settings.check_retries + 1):
        if outcome.failure:
            job.note(f"`{command}` {outcome.failure} ({outcome.log.name}); rerun {rerun} follows.")
            outcome = await run_shell(office, run, command, name)
    return outcome


async def _base_failure(job: Job) -> str | None:
    """The check's last words on the bare base, if it fails there. It runs once for each base commit."""
    office, base = job.office, job.snapshot.base
    key = (base, office.settings.check or "")
    async with office.locks["base check"]:
        tree = await to_thread.run_sync(job.worktree.repository, "rev-parse", f"{base}^{{tree}}")
        if not has_passed(job, tree) and key not in office.base_failures:
            outcome = await _check_bare(job, base)
            office.base_failures[key] = last_lines(outcome.evidence, 6, 800) if outcome.failure else None
        return office.base_failures.get(key)


async def _check_bare(job: Job, commit: str) -> Outcome:
    run = replace(job.run, worktree=job.run.bare_worktree, branch="", setbacks=0)
    scratch = Worktree(job.team, run)
    try:
        await to_thread.run_sync(scratch.remove)
        await to_thread.run_sync(lambda: scratch.create(at=commit))
        return await furnish(job.office, scratch) or await _run_check(job, run, "base-check")
    finally:
        with CancelScope(shield=True):
            await to_thread.run_sync(scratch.remove)
