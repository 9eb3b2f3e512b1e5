"""The record of the last good settings, for commands that only need to know whether `team.json` is valid.

Defining the settings' classes is a tenth of the time of `create-task`, so this does without them.
"""

from pathlib import Path

from msgspec import Struct

from cmux_team import __version__
from cmux_team.store.files import file_signature, read_or_none
from cmux_team.store.team import Team


class _Verdict(Struct):
    """Two fields of `settings.LiveSettings`."""

    problem: str = ""
    source: str = ""


def cache_file(team: Team) -> Path:
    return team.run / "settings.json"


def settings_source(team: Team) -> str:
    """Changes whenever the settings have to be read again."""
    return f"{__version__} {file_signature(team.settings_file)} {file_signature(team.folder / 'config.json')}"


def settings_problem(team: Team) -> str:
    """What is wrong with `team.json`, if anything."""
    last = read_or_none(cache_file(team), _Verdict)
    if last and last.source == settings_source(team):
        return last.problem
    from cmux_team.store.settings import live_settings

    return live_settings(team).problem
