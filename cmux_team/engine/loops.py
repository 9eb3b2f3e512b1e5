"""Deals with an agent that the proxy has found in a loop: it is told first, and ended if it goes on."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial

from cmux_team.analysis.secrets import hide_secrets
from cmux_team.engine.ports import AgentSession
from cmux_team.errors import RETRYABLE_ERRORS
from cmux_team.model.agent import AgentState, Loop
from cmux_team.model.candidate import Objection, ReworkReason
from cmux_team.model.events import AttemptStarted, Event, Looped, after_last, of_kind
from cmux_team.prompts.messages import render_message
from cmux_team.store.live import LiveTeam

MAX_WARNINGS = 2  # in one attempt, each about another call


async def break_loops(live: LiveTeam, sessions: Mapping[str, AgentSession]) -> None:
    """Watch these agents until cancelled."""
    while True:
        changed = live.changes.next_change()
        for agent_id in live.usage.loops.keys() & sessions.keys():
            session, loop = sessions[agent_id], live.usage.loops.get(agent_id)
            if loop and loop.launch == session.agent.launch and session.agent.state is AgentState.WORKING:
                with suppress(*RETRYABLE_ERRORS):  # It is tried again at the next change.
                    await _break_loop(live, session, loop)
        await changed.wait()


def loop_objection(events: Sequence[Event], lead_id: str) -> Objection | None:
    """The failure of this attempt, if its lead was ended in a loop."""
    for looped in _loops_in_attempt(events, lead_id):
        if looped.is_ended:
            cause = f"its lead kept repeating `{looped.call}` with the same result"
            return Objection(ReworkReason.LOOP, cause, looped.result)
    return None


async def _break_loop(live: LiveTeam, session: AgentSession, loop: Loop) -> None:
    agent, looped = session.agent, await _record(live, session, loop)
    if agent.launch != loop.launch:
        return  # It has ended meanwhile.
    agent.latest_loop = looped.detail
    if looped.is_ended:
        agent.crash(f"kept repeating `{looped.call}`, and was ended", looped.result)
        await session.stop(AgentState.CRASHED, agent.problem)
        return
    warning = render_message(
        live.team, "remind", "loop", text=looped.result, call=looped.call, times=looped.times
    )
    await session.send(f"remind-loop-{loop.launch}", warning)
    # A message waits for the end of the turn, which would never come. A new launch resumes with it.
    await session.stop(AgentState.QUEUED)


async def _record(live: LiveTeam, session: AgentSession, loop: Loop) -> Looped:
    """Decide once for each launch, so that a restart of the manager does not count a loop twice."""
    agent, hide = session.agent, partial(hide_secrets, live.settings)
    earlier = _loops_in_attempt(live.events(agent.task_id), agent.id)
    if earlier and earlier[-1].launch == loop.launch:
        return earlier[-1]
    call = hide(loop.call)
    is_ended = len(earlier) >= MAX_WARNINGS or any(each.call == call for each in earlier)
    looped = Looped(
        agent.id, loop.launch, call, hide(loop.result), loop.times, is_ended, task_id=agent.task_id
    )
    await live.commit(looped)
    return looped


def _loops_in_attempt(events: Sequence[Event], agent_id: str) -> list[Looped]:
    return [each for each in of_kind(after_last(events, AttemptStarted), Looped) if each.agent_id == agent_id]
