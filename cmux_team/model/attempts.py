"""A run's attempts: how many it has, who leads each, and what they cost."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby

from cmux_team.errors import TeamError
from cmux_team.model.agent import Agent, AgentState, HandOver
from cmux_team.model.candidate import ReworkReason
from cmux_team.model.events import AttemptStarted, Event, Started, after_last, of_kind
from cmux_team.model.evidence import Contribution
from cmux_team.model.run import Run
from cmux_team.model.settings import Settings
from cmux_team.model.spend import Spend, UsageSnapshot


def attempts_of_run(events: Sequence[Event]) -> list[AttemptStarted]:
    """Those of the task's latest run."""
    return of_kind(after_last(events, Started), AttemptStarted)


def lead_profile(settings: Settings, run: Run, lead: Agent | None) -> str:
    return settings.profile_name(run.lead, lead.profile if lead else run.task.agent, run.task.agent)


def unrecorded_attempt(
    settings: Settings, usage: UsageSnapshot, run: Run, lead: Agent, events: Sequence[Event]
) -> AttemptStarted | None:
    """The event that says who is at work now, unless the history has it already."""
    if lead.state is AgentState.QUEUED:
        return None  # A fallback may still take its place.
    attempt, profile = run.attempts + 1, lead_profile(settings, run, lead)
    for last in attempts_of_run(events)[-1:]:
        if last.attempt == attempt and lead.profile in ("", last.profile):
            return None
    try:
        model = settings.choose_agent(lead.role, profile, lead.model).model
    except TeamError:  # The profile is gone from the settings, which the lead's launch reports.
        return None
    return AttemptStarted(attempt, lead.id, profile, model, usage.task(run.id))


def attempt_limit(settings: Settings, run: Run) -> int:
    """Each profile that takes the task over has `max_attempts` of its own."""
    return run.attempts_before_escalation + settings.max_attempts


def escalation(settings: Settings, run: Run, lead: Agent | None) -> HandOver | None:
    """Who takes over once the lead has used up its attempts. A fallback has its own say first.

    No profile does so twice, since `fallback` and `escalate` together may lead in a circle.
    """
    current = lead_profile(settings, run, lead)
    for name in (current, lead_profile(settings, run, None)):
        with suppress(TeamError):  # The profile is gone from the settings.
            stronger = settings.profile(name).escalate
            if stronger and stronger not in (current, *run.escalations):
                return HandOver(stronger, "used up its attempts")
    return None


def fresh_lead(reason: ReworkReason, attempts_left: int) -> HandOver | None:
    """A conversation that has gone wrong tends to stay wrong. So the last attempt gets a new one."""
    if reason is ReworkReason.LOOP:
        return HandOver("", "was ended in a loop")
    return HandOver("", "did not get it to land") if attempts_left == 1 else None


def contributions(events: Sequence[Event], spent: Spend) -> Iterator[Contribution]:
    """Who led the latest run, in order. `spent` is what the task has cost by now."""
    attempts = attempts_of_run(events)
    groups = [list(group) for _, group in groupby(attempts, lambda each: (each.profile, each.model))]
    ends = [*(group[0].spent_before for group in groups[1:]), spent]
    for group, end in zip(groups, ends, strict=False):
        first, last = group[0], group[-1]
        yield Contribution(first.profile, first.model, first.attempt, last.attempt, end - first.spent_before)
