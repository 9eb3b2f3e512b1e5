"""A person's say: checked work waits for it, holding neither a slot nor the queue."""

from fnmatch import fnmatchcase

from cmux_team.engine.job import Job
from cmux_team.engine.setback import Setback
from cmux_team.model.run import Phase
from cmux_team.model.task import Approval
from cmux_team.model.wait import AttentionKind, Wait


async def approve(job: Job) -> Phase:
    run = job.run
    if why := approval_reason(job):
        commands = f"`cmux-team diff {run.id}`, then `cmux-team approve-task {run.id} [--reject WHY]`"
        wait = Wait(f"{why} See {commands}.", AttentionKind.APPROVAL)
        await job.wait_until(wait, lambda: _decision(job) or not approval_reason(job))
    if decision := _decision(job):
        if decision.rejection:
            run.revision += 1  # so that even unchanged work is asked about again
            raise Setback("rejected", "a person rejected it", decision.rejection, costs_attempt=False)
        job.note("Approved by a person.")
    return Phase.LANDING


def approval_reason(job: Job) -> str:
    settings = job.office.settings
    if protected := [
        name for name in job.run.files if any(_matches(name, glob) for glob in settings.protected)
    ]:
        return f"It changes protected files ({', '.join(protected[:5])}), so it needs your approval."
    return "It is ready to land, and needs your approval." if settings.approve else ""


def lacks_approval(job: Job) -> bool:
    return bool(approval_reason(job)) and not _decision(job)


def _decision(job: Job) -> Approval | None:
    decision = job.entry.approval
    return decision if decision and decision.revision == job.run.revision else None


def _matches(name: str, glob: str) -> bool:
    """Generously: asking once too often is the safer mistake. macOS ignores case, so this does."""
    pattern = glob.lower().removeprefix("./").strip("/")
    spellings = {pattern, pattern.replace("**/", ""), *([f"*/{pattern}"] if "/" not in pattern else [])}
    return any(
        fnmatchcase(name.lower(), spelling + inside) for spelling in spellings for inside in ("", "/*")
    )
