"""Watches the team's files, and gives the screen the same state that `status` shows."""

import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from cmux_team.errors import TeamError
from cmux_team.model.spend import Spend
from cmux_team.ui.dashboard.rows import Section, sections_of
from cmux_team.views.period import Period, last_looked, read_period, spend_since
from cmux_team.views.status import Overview, change_token, read_overview
from cmux_team.views.team import Team

POLL_INTERVAL = 0.1
REREAD_INTERVAL = 10.0  # for changes that the change token misses, such as a rate limit that ends
REREAD_INTERVAL_IN_CHECK = 1.0  # for a running check's last line and silence


class DashboardState(NamedTuple):
    """While there is a `problem`, the other fields hold the last state that could be read."""

    overview: Overview | None = None
    sections: tuple[Section, ...] = ()
    period: Period | None = None  # since the person last looked
    spend: Spend | None = None  # in the same period
    problem: str = ""
    read_at: float = 0  # when the reading began, by `time.monotonic`


def read_state(team: Team, last: DashboardState) -> DashboardState:
    now = time.monotonic()
    try:
        overview = read_overview(team)
        period = read_period(overview.store, last_looked(team))
        spend = last.spend if _has_same_spend(last, overview, period) else spend_since(team, period.since)
        return DashboardState(overview, sections_of(overview, period), period, spend, read_at=now)
    except Exception as error:  # noqa: BLE001  show any error, so the screen is never silently stale
        return last._replace(problem=explain(error), read_at=now)


def _has_same_spend(last: DashboardState, overview: Overview, period: Period) -> bool:
    """Adding up the traces is slow, so it is done only after a request, or for another period."""
    if not (last.overview and last.period):
        return False
    return last.period.since == period.since and last.overview.usage.day_spend == overview.usage.day_spend


def explain(error: Exception) -> str:
    return str(error) if isinstance(error, TeamError | OSError) else f"This is a bug: {error!r}"


def follow(team: Team, on_change: Callable[[DashboardState], object], ended: threading.Event) -> None:
    """Polls, because a file watcher would not see that a dead manager's lock was released."""
    state, seen, due = DashboardState(), None, 0.0
    while not ended.is_set():
        token = change_token(team)
        if token != seen or time.monotonic() > due:
            seen, state = token, read_state(team, state)
            is_checking = state.overview and state.overview.commands
            due = time.monotonic() + (REREAD_INTERVAL_IN_CHECK if is_checking else REREAD_INTERVAL)
            on_change(state)
        time.sleep(POLL_INTERVAL)
