"""A run's attempts: who leads each of them."""

from collections.abc import Sequence

from cmux_team.errors import TeamError
from cmux_team.model.agent import Agent, AgentState
from cmux_team.model.events import AttemptStarted, Event, Started, after_last, of_kind
from cmux_team.model.run import Run
from cmux_team.model.settings import Settings
from cmux_team.model.spend import UsageSnapshot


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
