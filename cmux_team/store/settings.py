"""The settings in force: the last `team.json` that a person saved, or started the team with.

A version that git wrote is not in force. Otherwise `git stash` could turn approval off, and `git pull`
could bring in a command.
"""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import msgspec
from msgspec.structs import replace

from cmux_team import __version__
from cmux_team.errors import TeamError
from cmux_team.model.events import SettingsAccepted
from cmux_team.remedies import Hint, Remedy
from cmux_team.store.files import file_signature, locked, read_or_none, write_record
from cmux_team.store.history import History
from cmux_team.store.team import Team

if TYPE_CHECKING:
    from cmux_team.model.settings import Settings

ACCEPT = Remedy("Or apply what the file says", "start")


class LiveSettings(NamedTuple):
    settings: "Settings"
    problem: str  # why the file cannot be read
    difference: str  # what the file says that is not in force


class _Record(msgspec.Struct, frozen=True):
    """The validated settings, which spare commands pydantic.

    They may hold a key, so the history lacks them.
    """

    text: str = ""  # of the accepted file; empty if there has never been one
    settings: msgspec.Raw = msgspec.Raw(b"{}")
    problem: str = ""
    difference: str = ""
    source: str = ""  # the file that was looked at last


def live_settings(team: Team) -> LiveSettings:
    return _decoded(_current(team))


def load_settings(team: Team, *, accept: bool = False) -> "Settings":
    """The settings in force, or the error that the file has. With `accept`, git's version counts too."""
    live = _decoded(_current(team, accept=accept))
    if live.problem:
        raise TeamError(live.problem)
    return live.settings


def settings_warning(team: Team) -> Hint | None:
    """Why `team.json` is not in force, if it is not. This is quicker than `live_settings`."""
    record = _current(team)
    if record.problem:
        return Hint(record.problem)
    return Hint(record.difference, (ACCEPT,)) if record.difference else None


def accepted_text(team: Team) -> str:
    return _read(team).text


def _decoded(record: _Record) -> LiveSettings:
    from cmux_team.model.settings import Settings  # defining it is a tenth of the time of `create-task`

    return LiveSettings(
        msgspec.json.decode(record.settings, type=Settings), record.problem, record.difference
    )


def _current(team: Team, *, accept: bool = False) -> _Record:
    record = _read(team)
    if record.source == _source(team) and not (accept and record.difference):
        return record
    with suppress(OSError):
        team.ensure_history()  # an upgrade may rewrite team.json
    with suppress(OSError), locked(team.run / "settings.lock"):
        last = _read(team)
        if last.source == _source(team) and not accept:
            return last
        record, changed = _look_at_file(team, last, accept)
        write_record(_record_path(team), record, mode=0o600)
        if changed:
            History(team).append(SettingsAccepted(changed, by="person"))
        return record
    return _look_at_file(team, record, accept)[0]  # the disk is full, or read-only as in a sandbox


def _look_at_file(team: Team, last: _Record, accept: bool) -> tuple[_Record, tuple[str, ...]]:
    """The new record, and the keys that it changes."""
    from cmux_team.store.from_git import was_written_by_git
    from cmux_team.store.settings_file import describe_differences, parse_settings, read_settings_text

    path, source = team.settings_file, _source(team)  # first, so that a later edit is noticed
    kept = _Record(last.text, last.settings, source=source)
    try:
        old = parse_settings(last.text or "{}", path)
        kept = replace(kept, settings=msgspec.Raw(msgspec.json.encode(old)))
        if not path.exists():
            gone = f"{path} is gone, so the settings that were accepted last still hold."
            return replace(kept, difference=gone if last.text and not accept else ""), ()
        text = read_settings_text(path)
        new = parse_settings(text, path)
        differences = describe_differences(old, new)
        if differences and last.text and not accept and was_written_by_git(team, path):
            lines = [
                f"git has changed {path}, so the change is not in force. To apply it, save the file again.",
                *differences.values(),
            ]
            return replace(kept, difference="\n".join(lines)), ()
    except TeamError as error:
        return replace(kept, problem=str(error)), ()
    return _Record(text, msgspec.Raw(msgspec.json.encode(new)), source=source), tuple(differences)


def _source(team: Team) -> str:
    return f"{__version__} {file_signature(team.settings_file)}"


def _read(team: Team) -> _Record:
    return read_or_none(_record_path(team), _Record) or _Record()


def _record_path(team: Team) -> Path:
    return team.run / "settings.json"
