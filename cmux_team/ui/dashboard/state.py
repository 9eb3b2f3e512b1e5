"""Watches the team's files, and gives the screen the same state that `status` shows."""

import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from cmux_team.api import queries
from cmux_team.api.queries import Overview, read_overview
from cmux_team.api.team import Team
from cmux_team.errors import TeamError
from cmux_team.ui.dashboard.rows import Section, sections_of

POLL_INTERVAL = 0.1
REREAD_INTERVAL = 10.0  # for changes that the change token misses, such as a rate limit that ends


class DashboardState(NamedTuple):
    """While there is a `problem`, the other fields hold the last state that could be read."""

    overview: Overview | None = None
    sections: tuple[Section, ...] = ()
    problem: str = ""


def read_state(team: Team, last: DashboardState) -> DashboardState:
    try:
        overview = read_overview(team)
        return DashboardState(overview, sections_of(overview))
    except Exception as error:  # noqa: BLE001  show any error, so the screen is never silently stale
        return last._replace(problem=explain(error))


def explain(error: Exception) -> str:
    return str(error) if isinstance(error, TeamError | OSError) else f"This is a bug: {error!r}"


def follow(team: Team, on_change: Callable[[DashboardState], object], ended: threading.Event) -> None:
    """Polls, because a file watcher would not see that a dead manager's lock was released."""
    state, seen, due = DashboardState(), None, 0.0
    while not ended.is_set():
        token = queries.change_token(team)
        if token != seen or time.monotonic() > due:
            seen, due = token, time.monotonic() + REREAD_INTERVAL
            state = read_state(team, state)
            on_change(state)
        time.sleep(POLL_INTERVAL)
