"""The note for an agent that takes over work, and has none of the earlier agent's conversation."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cmux_team.model.agent import Agent
from cmux_team.model.agent_output import read_short_summary
from cmux_team.model.events import AttemptStarted, Event, Reported, SentBack, Started, after_last, of_kind
from cmux_team.model.run import Run
from cmux_team.model.text import fenced, last_lines, one_line
from cmux_team.prompts.messages import render_message
from cmux_team.store.team import Team

LISTED_LINES = 60  # of commits, and of changes
LISTED_FAILURES = 8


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
