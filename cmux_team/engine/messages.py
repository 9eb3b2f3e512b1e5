"""Carries `send-agent` and `kill-agent` from the history to the agents, and records each delivery."""

from collections.abc import Callable
from contextlib import suppress

from cmux_team.engine.ports import AgentSession
from cmux_team.errors import RETRYABLE_ERRORS
from cmux_team.model.agent import Agent, AgentState
from cmux_team.model.events import (
    AgentKilled,
    Delivered,
    Event,
    Messaged,
    Started,
    after_last,
    undelivered_messages,
)
from cmux_team.store.live import LiveTeam

FindSession = Callable[[str], AgentSession | None]


async def pass_on_commands(live: LiveTeam, task_id: str, find_session: FindSession, lead_id: str) -> None:
    """Pass messages and kills on to a task's agents, until cancelled. The Master's task id is ""."""

    def find_agent(agent_id: str) -> Agent | None:
        session = find_session(agent_id)
        return session.agent if session else None

    while True:
        changed = live.changes.next_change()
        with suppress(*RETRYABLE_ERRORS):  # such as a full disk. It is all tried again at the next change
            for event in after_last(live.events(task_id), Started):
                if isinstance(event, Messaged | AgentKilled) and (session := find_session(event.agent_id)):
                    await _pass_on(event, session)
            if receipts := new_receipts(live.events(task_id), find_agent, lead_id):
                await live.commit(*receipts)
        await changed.wait()


def new_receipts(events: list[Event], find_agent: Callable[[str], Agent | None], lead_id: str) -> list[Event]:
    """The `Delivered` events still to record.

    A message from an earlier run goes to the lead, whoever it was for.
    """
    receipts: list[Event] = []
    for message in undelivered_messages(events):
        for agent in filter(None, map(find_agent, dict.fromkeys([message.agent_id, lead_id]))):
            if agent.has_received(message.key):
                receipts.append(Delivered(agent.id, message.number, task_id=message.task_id))
    return receipts


async def _pass_on(event: Messaged | AgentKilled, session: AgentSession) -> None:
    agent = session.agent
    if event.number <= agent.last_event:
        return
    agent.last_event = event.number  # it is saved with the change that the event makes
    if isinstance(event, Messaged):
        await session.send(event.key, event.text)
    else:
        agent.pending_messages.clear()
        await session.stop(AgentState.KILLED)
