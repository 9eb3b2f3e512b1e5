"""What has been said about a task since it was filed. It is part of the task, so every brief has it."""

import textwrap
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from cmux_team.model.candidate import ReworkReason
from cmux_team.model.events import (
    Advised,
    Answered,
    Asked,
    Delivered,
    Event,
    Messaged,
    Rejected,
    SentBack,
    of_kind,
)
from cmux_team.model.run import Run
from cmux_team.prompts.messages import render_message
from cmux_team.store.team import Team


class _Addition(NamedTuple):
    edition: str  # of `assign/context`
    text: str
    title: str = ""  # of the question that it answers
    question: str = ""

    def is_in(self, message: str) -> bool:
        return self.title in message and f"\n{self.text.strip()}\n" in f"\n{message}\n"


def render_additions(team: Team, run: Run, events: Sequence[Event], followups: Collection[str] = ()) -> str:
    """The answers, advice, messages and comments of all runs, apart from what these follow-ups say."""
    parts = [
        render_message(
            team,
            "assign",
            "context",
            edition=each.edition,
            text=_quote(each.text),
            question=_quote(each.question),
        )
        for each in _additions(run, events)
        if each.text.strip() and not any(map(each.is_in, followups))
    ]
    text = "\n".join(parts)
    return "\n" + render_message(team, "assign", "context", edition="additions", text=text) if text else ""


def render_verifier_notice(team: Team, run: Run) -> str:
    """What a lead has to know whenever work that has the Verifier's tests goes back to it."""
    if not (run.verification and (tests := run.joined_tests)):
        return ""
    context = partial(render_message, team, "assign", "context")
    parts = [context(edition="verifier", text="\n".join(tests.files))]
    parts += [
        context(edition="verifier-reply", text=_quote(last.reply)) for last in run.verification.disputes[-1:]
    ]
    return "".join(f"\n{part}" for part in parts)


def _additions(run: Run, events: Sequence[Event]) -> Iterator[_Addition]:
    asked = {event.blocker_id: event for event in of_kind(events, Asked)}
    # Any other message is still on its way, was withdrawn, or was about one sub-agent's part.
    delivered = {event.message for event in of_kind(events, Delivered) if event.agent_id == run.lead_id}
    for event in events:
        match event:
            case _ if event.by.startswith(f"{run.id}-"):
                pass  # a task's own agents cannot change what it asks for
            case Answered():
                ask = asked.get(event.blocker_id) or Asked(f"Blocker {event.blocker_id}", event.blocker_id)
                question = ask.question if ask.text in ask.question else f"{ask.text}\n{ask.question}"
                yield _Addition("answer", event.text, ask.text, question)
            case Advised():
                yield _Addition("advice", event.text)
            case Messaged() if event.number in delivered:
                yield _Addition("message", event.text)
            case Rejected():
                yield _Addition("rejected", event.reason)
            case SentBack(reason=ReworkReason.COMMENTS):
                yield _Addition("comments", event.evidence)


def _quote(text: str) -> str:
    return textwrap.indent(text.strip(), "> ", lambda line: True)
