"""Reads `team.json`, remembering the last version that was good."""

from contextlib import suppress

import msgspec

from cmux_team import __version__
from cmux_team.errors import TeamError
from cmux_team.model.settings import Settings
from cmux_team.store.files import file_signature, read_or_none, write_record
from cmux_team.store.team import Team


class LiveSettings(msgspec.Struct, frozen=True):
    """The settings in force, and what is wrong with the file if they are not what it says."""

    settings: Settings
    problem: str = ""
    source: str = ""
    had_file: bool = False


def live_settings(team: Team) -> LiveSettings:
    cache = team.run / "settings.json"
    source = (
        f"{__version__} {file_signature(team.settings_file)} {file_signature(team.folder / 'config.json')}"
    )
    last = read_or_none(cache, LiveSettings) or LiveSettings(Settings())
    if last.source == source:
        return last
    from cmux_team.store.settings_file import read_settings_file  # pydantic is slow to import

    try:
        if last.had_file and not team.settings_file.exists():  # as after a switch to an older branch
            raise TeamError(
                f"{team.settings_file} is gone. Restore it, or write `{{}}` there for the defaults."
            )
        live = LiveSettings(read_settings_file(team), source=source, had_file=team.settings_file.exists())
    except TeamError as error:
        live = LiveSettings(last.settings, str(error), source, last.had_file)
    if team.is_migrated:
        with suppress(OSError):  # a full or read-only disk costs only the cache
            write_record(cache, live, mode=0o600, durable=False)
    return live


def load_settings(team: Team) -> Settings:
    """The settings as the file says them now, or the error that it has."""
    live = live_settings(team)
    if live.problem:
        raise TeamError(live.problem)
    return live.settings
