"""What can break into any phase: a person's order, a broken worktree, the agents going back to work."""

from anyio import to_thread

from cmux_team.engine.job import Job
from cmux_team.engine.phases.landing import landed
from cmux_team.engine.phases.reviewing import dismiss_reviewer
from cmux_team.engine.phases.working import open_blocker, unheard_answers
from cmux_team.engine.repository.base_branch import has_landed
from cmux_team.engine.setback import Setback
from cmux_team.engine.shell import shell_tag
from cmux_team.model.agent import AgentState
from cmux_team.model.run import Phase
from cmux_team.system import process_tree


def interruption(job: Job) -> bool:
    return bool(job.entry.requested_result) or _is_broken(job) or _is_reopened(job)


async def take_stock(job: Job) -> Phase | None:
    """Before each step: deal with what interrupted the last one, or what a killed manager left."""
    run = job.run
    if run.landing:  # the base may have moved without our seeing it
        if await to_thread.run_sync(has_landed, job.worktree):
            return job.finish(landed(run))
        run.landing = ""
    if order := job.entry.requested_result:
        return job.finish(order)
    if _is_broken(job):
        await _call_off_agents(job)
        run.tainted, run.reviewer = False, ""
        raise Setback("worktree", "its worktree was deleted or broken")
    if run.tainted and not (run.phase is Phase.REVIEWING and run.reviewer):
        await to_thread.run_sync(process_tree.kill_tagged, shell_tag(job.team, run))
        await dismiss_reviewer(job)
    return Phase.WORKING if _is_reopened(job) else None


def _is_broken(job: Job) -> bool:
    return job.run.phase is not Phase.PREPARING and not job.worktree.is_sound


def _is_reopened(job: Job) -> bool:
    """Whether work that was being judged is no longer finished."""
    if job.run.phase in (Phase.PREPARING, Phase.WORKING):
        return False
    is_blocked = job.run.phase is not Phase.REVIEWING and (open_blocker(job) or unheard_answers(job))
    return bool(is_blocked) or not job.crew.has_finished


async def _call_off_agents(job: Job) -> None:
    job.run.tainted = True  # keeps them from being launched again before there is a worktree
    for member in list(job.crew.members.values()):
        await member.end_process()
        if member.agent.role_id == job.run.reviewer:
            member.agent.set_state(AgentState.KILLED)
        elif not member.agent.is_done:
            member.agent.set_state(AgentState.QUEUED)
