"""Decides whether an ACP agent's turn ended well. The protocol does not mark an API error, or its kind."""

import re

from msgspec.structs import replace

from cmux_team.model.agent import Event, EventType
from cmux_team.model.spend import LastReply
from cmux_team.trace.limits import error_kind

# Some agents end a turn normally after an API error, and say the error as their last words.
_ERROR_AS_TEXT = re.compile(r"^\[?(API )?Error: .*\s*\Z", re.MULTILINE)


def judge_turn_end(event: Event, reply: LastReply | None) -> Event:
    """Go by what the proxy saw in this turn, and by the agent's words only where it saw nothing."""
    if not event.turn or event.error or event.type is EventType.INTERRUPTED:
        return event
    began, ended = event.turn
    if reply and began <= reply.time <= ended:
        if reply.error:
            return replace(event, type=EventType.FAILED, text=reply.message, error=reply.error)
        if event.type is EventType.STOPPED:
            return event
    if event.type is EventType.FAILED:
        return replace(event, error=error_kind(event.text))
    if said := _ERROR_AS_TEXT.search(event.text):
        return replace(event, type=EventType.FAILED, text=said[0].strip(), error=error_kind(said[0]))
    return event
