"""`fallback`: hands an agent's work to another profile, while its own is at a usage limit or cannot start."""

import time
from pathlib import Path

from anyio import to_thread

from cmux_team.adapters.workspace.worktree import task_git
from cmux_team.model.agent import Agent, AgentState, ApiError
from cmux_team.model.run import Run
from cmux_team.model.schedule import available_fallback
from cmux_team.model.spend import reached_limit
from cmux_team.model.text import last_lines, one_line
from cmux_team.prompts.messages import render_message
from cmux_team.store.live import LiveTeam

LISTED_LINES = 60


def profile_name(live: LiveTeam, agent: Agent, run: Run) -> str:
    return live.settings.profile_name(agent.role, agent.profile, run.task.agent)


def find_fallback(live: LiveTeam, agent: Agent, run: Run) -> str | None:
    profile = live.settings.profile(profile_name(live, agent, run))
    return available_fallback(live.settings, live.usage, profile, time.time())


def reason_to_hand_over(live: LiveTeam, agent: Agent, run: Run) -> str:
    """Completes "`claude` ...". Empty while the agent can go on, or is in the middle of a turn."""
    if agent.state not in (AgentState.QUEUED, AgentState.STALLED):
        return ""
    profile, model = live.settings.choose_agent(agent.role, agent.profile, agent.model, run.task.agent)
    if limit := reached_limit(live.usage, profile, model, time.time()):
        return f"reached {limit.describe()}"
    if agent.state is AgentState.STALLED and agent.error is ApiError.LOGIN:
        return "is not logged in"
    # Without the proxy, a limit shows only as the same error, retry after retry.
    is_limited = agent.has_given_up and agent.error is ApiError.RATE_LIMIT
    return "reached a usage limit" if is_limited else ""


async def hand_over(live: LiveTeam, agent: Agent, run: Run, fallback: str, cause: str) -> None:
    """Queues the agent for a new conversation. The caller saves it, and ends its processes."""
    previous = profile_name(live, agent, run)
    note = await to_thread.run_sync(_write_note, live, agent, run, previous, cause) if agent.launches else ""
    if agent.state is AgentState.KILLED:
        return  # a person ended it meanwhile
    taken = "took over from" if note else "ran in place of"
    agent.hand_overs.append(f"As {agent.role_id}, `{fallback}` {taken} `{previous}`, which {cause}.")
    agent.profile, agent.model, agent.session, agent.launch = fallback, "", "", ""
    agent.error, agent.retries, agent.reminded = None, 0, []
    if note:
        agent.pending_messages.clear()  # the note quotes them
        agent.enqueue_message(f"hand-over-{len(agent.hand_overs)}", note)
    agent.set_state(AgentState.QUEUED)
    live.log("agent_handed_over", agent=agent.id, to=fallback, reason=cause)


def _write_note(live: LiveTeam, agent: Agent, run: Run, previous: str, cause: str) -> str:
    git = task_git(live.team, run, Path(run.worktree))
    commits = git.run("log", "--oneline", "--no-merges", f"refs/heads/{run.base}..HEAD").out
    return render_message(
        live.team,
        "resume",
        "agent",
        edition="hand-over",
        previous=previous,
        cause=cause,
        commits=last_lines(commits, LISTED_LINES) or "(none)",
        changes=last_lines(git.run("status", "--short").out, LISTED_LINES) or "(none)",
        last_words=one_line(agent.last_output, 2000) or "(none)",
        text="\n\n".join(agent.latest_messages) or "(none)",
    )
