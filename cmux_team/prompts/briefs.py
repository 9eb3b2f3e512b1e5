"""What an agent is told besides the task's text: what has been said since, and what was tried before."""

import textwrap
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from cmux_team.model.agent import Agent
from cmux_team.model.agent_output import read_short_summary
from cmux_team.model.candidate import ReworkReason
from cmux_team.model.events import (
    Advised,
    Answered,
    Asked,
    AttemptStarted,
    Delivered,
    Event,
    Messaged,
    Rejected,
    Reported,
    SentBack,
    Started,
    after_last,
    of_kind,
)
from cmux_team.model.run import Run
from cmux_team.model.text import fenced, last_lines, one_line
from cmux_team.prompts.messages import render_message
from cmux_team.store.team import Team

LISTED_LINES = 60  # of commits, and of changes
LISTED_FAILURES = 8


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


class WorkSoFar(NamedTuple):
    commits: str  # as `git log --oneline` lists them
    changes: str  # as `git status --short` does


def render_hand_over(
    team: Team, run: Run, agent: Agent, events: Sequence[Event], work: WorkSoFar, *, previous: str, cause: str
) -> str:
    failures = list(_failures(team, run, after_last(events, Started))) if agent.id == run.lead_id else []
    return render_message(
        team,
        "resume",
        "agent",
        edition="hand-over",
        previous=previous,
        cause=cause,
        role=agent.role_id,
        commits=last_lines(work.commits, LISTED_LINES) or "(none)",
        changes=last_lines(work.changes, LISTED_LINES) or "(none)",
        failures="\n".join(failures[-LISTED_FAILURES:]).strip() or "(nothing)",
        last_words=one_line(agent.last_output, 2000) or "(none)",
        text="\n\n".join(agent.latest_messages) or "(none)",
    )


def _failures(team: Team, run: Run, events: Sequence[Event]) -> Iterator[str]:
    """The latest comes without its output, which the message about it has in full."""
    attempt, summary, latest = AttemptStarted(1, run.lead_id, ""), "", of_kind(events, SentBack)[-1:]
    for event in events:
        match event:
            case AttemptStarted():
                attempt = event
            case Reported(agent_id=run.lead_id):
                summary = read_short_summary(event.text)
            case SentBack():
                output = "" if event in latest else last_lines(event.evidence, 12, 1500)
                yield render_message(
                    team,
                    "resume",
                    "agent",
                    edition="attempt",
                    attempt=attempt.attempt,
                    summary=one_line(summary) or "(nothing new)",
                    cause=event.cause,
                    text=output and fenced(output),
                ).rstrip()
                summary = ""
