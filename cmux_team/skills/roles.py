"""Roles: the skills that agents are launched with. A role is named by its folder."""

import re
from pathlib import Path

from cmux_team.errors import TeamError
from cmux_team.model.text import did_you_mean
from cmux_team.skills.skill import FILE_NAME, Skill, load, name_key, skill_file
from cmux_team.store.team import Team

PROTOCOL = "cmux-agent-role"
ALIASES = {"impl": "implementer"}

_PACKAGE = Path(__file__).parent.parent
# Inside the package when it is installed, and beside it in a git checkout.
BUILT_IN = _PACKAGE / "roles" if (_PACKAGE / "roles").is_dir() else _PACKAGE.parent / "roles"


def role_places(team: Team | None) -> list[Path]:
    """The folders to search, highest priority first."""
    places = [team.roles] if team else []
    places += [Team(Path.home()).roles, BUILT_IN]
    return list(dict.fromkeys(places))


def role_folders(team: Team | None) -> dict[str, Path]:
    """The folder of each role, and of the protocol, by name."""
    return {
        name_key(folder.name): folder
        for place in reversed(role_places(team))
        for folder in sorted(place.glob("[!.]*"))
        if folder.is_dir()
    }


def find_role(team: Team, name: str) -> Skill:
    folders = role_folders(team)
    folders.pop(PROTOCOL, None)
    key = name_key(name)
    if folder := folders.get(key) or folders.get(ALIASES.get(key, key)):
        return load_role(folder)
    raise TeamError(f"There is no role {name!r}.{did_you_mean(key, folders)}")


def protocol(team: Team) -> Skill:
    """The instructions that every agent gets, whatever its role."""
    return load_role(role_folders(team).get(PROTOCOL, BUILT_IN / PROTOCOL))


def list_roles(team: Team) -> list[Skill]:
    return [load_role(folder) for name, folder in sorted(role_folders(team).items()) if name != PROTOCOL]


def role_name(folder: Path) -> str:
    """The name must be plain ASCII, because it becomes part of file names and agent ids."""
    name = name_key(folder.name)
    if not re.fullmatch(r"[a-z0-9-]+", name):
        raise TeamError(f"{folder} cannot be a role. Name the folder with a-z, digits and hyphens.")
    return name


def load_role(folder: Path) -> Skill:
    name = role_name(folder)
    location = skill_file(folder)
    if not location:
        raise TeamError(f"{folder} has no {FILE_NAME}, so it is no role. Add one, or remove the folder.")
    return load(location)._replace(name=name, kind="protocol" if name == PROTOCOL else "role")
