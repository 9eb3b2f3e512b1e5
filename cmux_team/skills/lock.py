"""Reads and writes `.team/skills.lock`, which says where each installed skill came from."""

from pathlib import Path

import msgspec

from cmux_team.errors import TeamError
from cmux_team.skills.skill import name_key
from cmux_team.store.files import atomic_write, read_text
from cmux_team.store.team import Team


class Origin(msgspec.Struct, frozen=True, omit_defaults=True):
    """The arguments of `skills add`, which `skills update` uses again."""

    source: str
    ref: str | None = None
    plugin: str | None = None


class Pin(msgspec.Struct, frozen=True):
    """The exact version of a skill that is installed."""

    origin: Origin
    commit: str | None  # None for a folder with uncommitted changes, or outside git
    path: str
    sha256: str


class _LockFile(msgspec.Struct):
    skills: dict[str, Pin] = {}


def lock_file(team: Team) -> Path:
    return team.folder / "skills.lock"


def read_pins(team: Team) -> dict[str, Pin]:
    file = lock_file(team)
    if not file.exists():
        return {}
    try:
        pins = msgspec.json.decode(read_text(file), type=_LockFile).skills
    except msgspec.DecodeError as error:
        raise TeamError(f"{file} is damaged ({error}). Restore it from git.") from None
    for name in pins:
        if not name or name != name_key(name):
            raise TeamError(f"{file} lists {name!r}, which is not a skill's name. Remove that entry.")
    return pins


def write_pins(team: Team, pins: dict[str, Pin]) -> None:
    encoded = msgspec.json.encode(_LockFile(dict(sorted(pins.items()))))
    atomic_write(lock_file(team), msgspec.json.format(encoded, indent=2) + b"\n")
