"""The agents' phase: the lead is briefed, hears of setbacks and answers, and finishes."""

from anyio import to_thread

from cmux_team.engine.job import Job
from cmux_team.engine.setback import Setback
from cmux_team.model.agent import Agent, AgentState
from cmux_team.model.run import Phase
from cmux_team.model.schedule import may_resume
from cmux_team.model.task import TaskEntry
from cmux_team.model.wait import SLOT, Wait
from cmux_team.prompts.messages import render_message
from cmux_team.store.summaries import read_summary

QUOTED_SUMMARY = 6000


async def work(job: Job) -> Phase:
    crew, run = job.crew, job.run
    if run.lead_id not in crew.members:
        lead = Agent(
            task_id=run.id, role=run.lead, role_id=run.lead, title=run.task.title, profile=run.task.agent
        )
        lead.model = run.task.model
        crew.register_agent(lead, _assignment(job))
    if not run.fork:  # after the enlisting, which a person may be waiting to see
        fork = await to_thread.run_sync(
            job.worktree.git.query, "merge-base", "HEAD", f"refs/heads/{run.base}"
        )
        run.fork = run.furnished_at = fork or ""
        job.save()
    while True:
        _pass_on_news(job)
        if crew.lead.agent.state is AgentState.CRASHED:
            raise Setback("crash", "its lead crashed", crew.lead.agent.last_output)
        if crew.has_finished:
            crew.adopt()  # one that it spawned with its last breath
        blocker = open_blocker(job)
        if crew.has_finished and not blocker:
            return Phase.COMMITTING
        job.wait_for(crew.held_up_by(blocker) or _slot_wait(job))
        await job.office.change()


def open_blocker(job: Job) -> Wait | None:
    store = job.office.store
    ids = [blocker.id for blocker in store.blockers(job.run.id) if blocker.is_open]
    return Wait(f"the answer to blocker {', '.join(ids)}") if ids else None


def unheard_answers(job: Job) -> list[TaskEntry]:
    """Blockers of this run that someone other than the lead has dealt with."""
    store, run = job.office.store, job.run
    return [
        blocker
        for blocker in store.blockers(run.id)
        if not blocker.is_open and blocker.closed_by != run.lead_id
        if blocker.id not in run.answered
    ]


def _pass_on_news(job: Job) -> None:
    run, lead = job.run, job.crew.lead
    if run.feedback:
        lead.agent.enqueue_message(f"setback-{run.setbacks}", run.feedback)
    answers = unheard_answers(job)
    for blocker in answers:
        lead.agent.enqueue_message(f"answer-{blocker.id}", _answer(job, blocker))
    lead.save()
    if answers:
        run.answered += [blocker.id for blocker in answers]
        job.save()


def _slot_wait(job: Job) -> Wait | None:
    """Work that we are about to set going needs a slot. An agent that has gone on by itself keeps going."""
    office = job.office
    if job.crew.is_in_mid_turn or (job.run.waiting is None and not job.crew.lead.agent.pending_messages):
        return None
    return None if may_resume(job.run, list(office.runs.values()), office.settings.max_conductors) else SLOT


def _answer(job: Job, blocker: TaskEntry) -> str:
    answer = blocker.journal or read_summary(job.team, blocker)
    return render_message(
        job.team,
        "answer",
        "blocker",
        edition=None if answer and blocker.closed_at else "dismissed",
        text=answer,
        blocker=blocker.id,
        title=blocker.task.title,
    )


def _assignment(job: Job) -> str:
    run, store = job.run, job.office.store
    dependencies = [store[task_id] for task_id in run.task.depends_on if task_id in store.entries]
    earlier = [read_summary(job.team, entry)[:QUOTED_SUMMARY] for entry in dependencies]
    context = [render_message(job.team, "assign", "context", text="\n\n".join(earlier))] if earlier else []
    if job.entry.branch:
        context.append(render_message(job.team, "assign", "context", edition="restart", text=run.last_time))
    context += [_answer(job, store[blocker]) for blocker in run.answered if blocker in store.entries]
    return render_message(
        job.team,
        "assign",
        "task",
        text=job.text,
        task=run.id,
        branch=run.branch,
        base=run.base,
        check=job.office.settings.check or "(none is set)",
        context="\n".join(context),
    )
