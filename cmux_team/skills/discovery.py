"""Finds skills and roles on disk, and decides which one to use when two have the same name."""

import os
import re
from collections import deque
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from cmux_team.errors import TeamError
from cmux_team.model.text import did_you_mean
from cmux_team.skills.skill import FILE_NAME, IGNORED_NAMES, Skill, load, name_key, skill_file
from cmux_team.store.team import Team, find_repository

PROTOCOL = "cmux-agent-role"
ALIASES = {"impl": "implementer"}

_PACKAGE = Path(__file__).parent.parent
# Inside the package when it is installed, and beside it in a git checkout.
BUILT_IN = _PACKAGE / "roles" if (_PACKAGE / "roles").is_dir() else _PACKAGE.parent / "roles"

MAX_DEPTH = 5
MAX_FOLDERS = 5000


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
    """A role's name, which must be plain ASCII because it becomes part of file names and agent ids."""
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


class DiscoveredSkills(NamedTuple):
    skills: list[Skill]
    skipped: dict[Path, str]  # for each file or folder that was left out, the reason

    def named(self, name: str) -> Skill:
        key = name_key(name)
        by_name = {name_key(skill.folder.name): skill for skill in self.skills}
        by_name |= {skill.key: skill for skill in reversed(self.skills)}
        if skill := by_name.get(key) or by_name.get(ALIASES.get(key, key)):
            return skill
        reasons = "".join(f"\n{reason}" for path, reason in self.skipped.items() if f"/{name}" in str(path))
        raise TeamError(f"There is no skill {name!r}.{reasons or did_you_mean(key, by_name)}")


def claude_home() -> Path:
    return Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")


def skill_places(team: Team | None, worktree: Path | None = None) -> list[Path]:
    """The folders to search, highest priority first."""
    root = team.root if team else Path.cwd()
    projects = [root, find_repository(root) or root]
    if worktree:  # it has only the committed skills, so the user's checkout is searched as well
        projects.insert(0, worktree)
    places = [team.skills] if team else []
    places += [project / ".agents/skills" for project in projects]
    places += [project / ".claude/skills" for project in projects]
    places += [Team(Path.home()).skills, Path.home() / ".agents/skills", claude_home() / "skills"]
    return list(dict.fromkeys(places))


def find_skills(places: Iterable[Path]) -> DiscoveredSkills:
    skipped: dict[Path, str] = {}
    locations = [location for place in places for location in skill_files(place, skipped)]
    return _first_of_each_name(locations, load, skipped)


def find_everything(team: Team | None) -> DiscoveredSkills:
    """All skills and roles, and the protocol. A role does not hide a skill with the same name."""
    stray_files = {
        entry: f"{entry} is not a folder, so it is no role. A role is <name>/{FILE_NAME}."
        for place in role_places(team)
        for entry in sorted(place.glob("[!.]*"))
        if not entry.is_dir() and entry.stem != "README"
    }
    found_roles = _first_of_each_name(role_folders(team).values(), load_role, stray_files)
    found_skills = find_skills(skill_places(team))
    return DiscoveredSkills(
        found_skills.skills + found_roles.skills, found_skills.skipped | found_roles.skipped
    )


def skill_files(place: Path, skipped: dict[Path, str]) -> list[Path]:
    """Each SKILL.md in or under `place`, following links. Reasons for skipping are added to `skipped`."""
    found: list[Path] = []
    seen: set[Path] = set()
    queue = deque([(place, 0)] if os.path.isdir(place) else [])
    while queue and len(seen) < MAX_FOLDERS:
        folder, depth = queue.popleft()
        real = folder.resolve()
        if real in seen:
            continue
        seen.add(real)
        try:
            if location := skill_file(folder):
                found.append(location)
            elif depth == MAX_DEPTH:
                skipped[folder] = f"{folder} is {MAX_DEPTH} folders deep, where the search ends. Move it up."
            else:
                queue += [(child, depth + 1) for child in _subfolders(folder, skipped)]
        except PermissionError:
            skipped[folder] = f"{folder} cannot be read. Change its permissions."
    if queue:
        skipped[place] = f"{place} has over {MAX_FOLDERS:,} folders, and the rest were not searched."
    return found


def _subfolders(folder: Path, skipped: dict[Path, str]) -> list[Path]:
    entries = sorted(entry for entry in folder.iterdir() if entry.name not in IGNORED_NAMES)
    broken = [entry for entry in entries if not os.path.exists(entry)]
    skipped |= {entry: f"{entry} is a broken link. Fix or delete it." for entry in broken}
    subfolders = [entry for entry in entries if os.path.isdir(entry) and not entry.name.startswith(".")]
    if not subfolders and folder.name != "skills" and any(entry.suffix == ".md" for entry in entries):
        skipped[folder] = f"{folder} has no {FILE_NAME}, so it is not a skill."
    return subfolders


def _first_of_each_name(
    paths: Iterable[Path], read: Callable[[Path], Skill], skipped: dict[Path, str]
) -> DiscoveredSkills:
    winners: dict[str, Skill] = {}
    for path in paths:
        try:
            skill = read(path)
        except TeamError as error:
            skipped[path] = str(error)
            continue
        winner = winners.setdefault(skill.key, skill)
        if winner is not skill and not winner.location.samefile(skill.location):
            winner.warnings.append(f"It hides {skill.location}, which has the same name.")
    return DiscoveredSkills([winners[key] for key in sorted(winners)], skipped)
