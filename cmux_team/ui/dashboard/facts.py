"""Follows the team's files, and hands the screen what `status` would show."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from cmux_team.errors import TeamError
from cmux_team.store.files import file_signature
from cmux_team.store.overview import Overview, read_overview
from cmux_team.store.services import manager_is_running
from cmux_team.store.team import Team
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
        marks = _marks(team)
        if marks != seen or time.monotonic() > due:
            seen, due = marks, time.monotonic() + READ_ANYWAY
            tell(facts := read_facts(team, facts))
        time.sleep(LOOK_EVERY)


def _marks(team: Team) -> list[object]:
    """Records are replaced by renaming, which changes their folder too."""
    marks: list[object] = []
    with suppress(OSError):  # reading will name the cause
        places = (team.state_file, team.settings_file, team.tasks, team.artifacts, team.run)
        marks += map(file_signature, (*places, team.logs / "manager.log", team.run / "master"))
        marks.append(manager_is_running(team))
        for task in _folders(f"{team.run}/tasks"):
            marks += map(file_signature, (task, *_folders(task)))
    return marks


def _folders(parent: str) -> Iterator[str]:
    with suppress(FileNotFoundError), os.scandir(parent) as listing:
        yield from (item.path for item in listing if item.is_dir())
