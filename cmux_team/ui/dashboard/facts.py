"""Follows the team's files, and hands the screen what `status` would show."""

import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from cmux_team.api import queries
from cmux_team.api.queries import Overview, read_overview
from cmux_team.api.team import Team
from cmux_team.errors import TeamError
from cmux_team.ui.dashboard.rows import Section, sections_of

LOOK_EVERY = 0.1
READ_ANYWAY = 10.0  # for what leaves no mark: a limit that lifts, a file edited in place with no manager


class Facts(NamedTuple):
    """While there is a `problem`, the rest is as it was when it could last be read."""

    overview: Overview | None = None
    sections: tuple[Section, ...] = ()
    problem: str = ""


def read_facts(team: Team, last: Facts) -> Facts:
    try:
        overview = read_overview(team)
        return Facts(overview, sections_of(overview))
    except Exception as error:  # noqa: BLE001  a screen that froze in silence would mislead
        return last._replace(problem=explain(error))


def explain(error: Exception) -> str:
    return str(error) if isinstance(error, TeamError | OSError) else f"This is a bug: {error!r}"


def follow(team: Team, tell: Callable[[Facts], object], ended: threading.Event) -> None:
    """Looking is a few `stat`s for each running task. A watcher would miss a dead manager's freed lock."""
    facts, seen, due = Facts(), None, 0.0
    while not ended.is_set():
        marks = queries.change_token(team)
        if marks != seen or time.monotonic() > due:
            seen, due = marks, time.monotonic() + READ_ANYWAY
            tell(facts := read_facts(team, facts))
        time.sleep(LOOK_EVERY)
