"""The review gate: a fresh Reviewer judges the checked work, and only a clear approval passes."""

from anyio import to_thread

from cmux_team.engine.job import Job
from cmux_team.engine.setback import Setback
from cmux_team.engine.supervision.supervisor import Supervisor
from cmux_team.model.agent import ENDED, Agent, AgentState
from cmux_team.model.run import Phase
from cmux_team.model.text import one_line
from cmux_team.model.verdict import Verdict, read_verdict
from cmux_team.model.wait import Wait
from cmux_team.prompts.messages import render_message
from cmux_team.store.runs import claim_role_id
from cmux_team.store.summaries import read_output
from cmux_team.system.git import WHOLE_DIFF

QUOTED_DIFF = 60_000
QUOTED_REVIEW = 30_000


def needs_review(job: Job) -> bool:
    return job.office.settings.review and job.run.reviewed != job.run.revision


async def review(job: Job) -> Phase:
    run = job.run
    if not needs_review(job):
        return Phase.APPROVING
    reviewer = job.crew.members.get(f"{run.id}-{run.reviewer}") or await _appoint(job)
    agent = reviewer.agent
    while not (agent.state in ENDED or agent.has_no_output):
        job.wait_for(Wait(f"a person ({agent.id})") if agent.problem else None)
        await job.office.change()
    has_completed = agent.state is AgentState.COMPLETED
    await dismiss_reviewer(job)
    said = read_output(reviewer.files.output, QUOTED_REVIEW)
    verdict = read_verdict(read_output(reviewer.files.output)) if has_completed else Verdict.UNREADABLE
    job.note(f"Review by {agent.role_id}: {verdict}.")
    if verdict is not Verdict.APPROVED:
        raise Setback("review", f"the review gave {verdict}", said or agent.last_output)
    run.reviewed = run.revision
    return Phase.APPROVING


async def dismiss_reviewer(job: Job) -> None:
    """End it and undo its edits, which never land."""
    if reviewer := job.crew.members.get(f"{job.run.id}-{job.run.reviewer}"):
        has_completed = reviewer.agent.state is AgentState.COMPLETED
        reviewer.agent.set_state(AgentState.COMPLETED if has_completed else AgentState.KILLED)
        await reviewer.end_process()
    if job.run.tainted:
        await job.restore()
    job.run.reviewer = ""


async def _appoint(job: Job) -> Supervisor:
    run, snapshot = job.run, job.snapshot
    commits = (snapshot.base, snapshot.head)
    diff = await to_thread.run_sync(job.worktree.git, *WHOLE_DIFF, *commits)
    specs = sorted(
        path.relative_to(job.team.root) for path in job.team.specs.rglob("[!.]*") if path.is_file()
    )
    brief = render_message(
        job.team,
        "review",
        "task",
        text=job.text,
        diff=diff if len(diff) <= QUOTED_DIFF else f"{diff[:QUOTED_DIFF]}\n[cut]",
        range=" ".join(commits),
        specs=", ".join(map(str, specs[:50])) or "(there are none)",
        lead=run.lead,
    )
    run.reviewer = claim_role_id(job.team, run.id, "reviewer", reserved=run.lead)
    job.taint()
    title = one_line(f"Review: {run.task.title}")
    return job.crew.register_agent(
        Agent(task_id=run.id, role="reviewer", role_id=run.reviewer, title=title), brief
    )
