"""The messages from `send-agent` that have not reached their agents."""

from collections.abc import Sequence

from cmux_team.model.agent import Agent, Event, EventType
from cmux_team.store.files import read_or_none
from cmux_team.store.inbox import list_inbox
from cmux_team.store.team import Team


def queued_messages(team: Team, agents: Sequence[Agent]) -> dict[str, list[str]]:
    """The texts by agent id, oldest first. The manager's own follow-ups are left out."""
    queued = {agent.id: _held_in_record(agent) for agent in agents}
    taken_in = {key for agent in agents for key in agent.message_keys}
    for entry in list_inbox(team) if agents else ():  # they stay here while the manager is stopped
        if entry.agent_id in queued and not entry.launch and entry.path.name not in taken_in:
            event = read_or_none(entry.path, Event)
            if event and event.type is EventType.MESSAGE:
                queued[entry.agent_id].append(event.text)
    return {agent_id: texts for agent_id, texts in queued.items() if texts}


def _held_in_record(agent: Agent) -> list[str]:
    # A `command` agent gets its messages in its prompt, but its record keeps them until it exits.
    last_delivered = 0 if agent.is_interactive else agent.last_message_in_prompt
    return [
        message.text
        for message in agent.pending_messages
        # The key of a message from a command is the name of its file in the inbox.
        if message.number > last_delivered and agent.message_keys[message.number - 1].endswith(".event")
    ]
