"""The working phase of a task that a person has taken over with `take-task`."""

from cmux_team.engine.running_task import RunningTask
from cmux_team.model.agent import AgentState
from cmux_team.model.events import Reported
from cmux_team.model.run import Phase
from cmux_team.model.wait import AttentionKind, Wait
from cmux_team.remedies import Remedy
from cmux_team.store.runs import AgentFiles


async def wait_for_person(task: RunningTask) -> None:
    run = task.run
    for session in list(task.agents.sessions.values()):
        if session.agent.launch or session.agent.problem or not session.agent.is_done:
            await session.stop(AgentState.KILLED)
    await task.ports.kill_processes(run.id)
    # What the lead said is no longer true of the work, so it must not reach the commit or the summary.
    await task.live.write(AgentFiles(task.live.team, run.lead_id).set_output_aside)
    run.outcome, run.unclear_words = None, ""
    if task.lead_report:
        await task.save(Reported(run.lead_id, ""))
    await task.wait_while(lambda: _describe_wait(task) if task.is_with_person else None)
    if task.is_taken:
        task.note("A person submitted it with `submit-task`.")
        await task.enter(Phase.COMMITTING)


def _describe_wait(task: RunningTask) -> Wait:
    run = task.run
    was_submitted = task.entry.submission > 0
    lines = run.feedback if was_submitted else "", f"It is yours, in {run.worktree}"
    remedies = (
        Remedy("When it is done, hand it in", "submit", run.id),
        Remedy("Give it back", "restart", run.id),
    )
    return Wait("\n".join(filter(None, lines)), AttentionKind.TAKEN, remedies=remedies)
