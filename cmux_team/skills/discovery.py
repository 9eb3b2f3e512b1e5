"""Finds skills on disk, and decides which one to use when two have the same name."""

import os
from collections import deque
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from cmux_team.errors import TeamError
from cmux_team.model.text import did_you_mean
from cmux_team.skills import roles
from cmux_team.skills.skill import FILE_NAME, IGNORED_NAMES, Skill, load, name_key, skill_file
from cmux_team.store.team import Team, find_repository

MAX_DEPTH = 5
MAX_FOLDERS = 5000


class DiscoveredSkills(NamedTuple):
    skills: list[Skill]
    skipped: list[str]  # for each skill that was left out, the reason

    def named(self, name: str) -> Skill:
        key = name_key(name)
        by_name = {name_key(skill.folder.name): skill for skill in self.skills}
        by_name |= {skill.key: skill for skill in reversed(self.skills)}
        if skill := by_name.get(key) or by_name.get(roles.ALIASES.get(key, key)):
            return skill
        reasons = "".join(f"\n{reason}" for reason in self.skipped if f"/{name}" in reason)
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
    skipped: list[str] = []
    locations = [location for place in places for location in skill_files(place, skipped)]
    return _first_of_each_name(locations, load, skipped)


def find_everything(team: Team | None) -> DiscoveredSkills:
    """All skills and roles, and the protocol. A role does not hide a skill with the same name."""
    stray_files = [
        f"{entry} is not a folder, so it is no role. A role is <name>/{FILE_NAME}."
        for place in roles.role_places(team)
        for entry in sorted(place.glob("[!.]*"))
        if not entry.is_dir() and entry.stem != "README"
    ]
    found_roles = _first_of_each_name(roles.role_folders(team).values(), roles.load_role, stray_files)
    found_skills = find_skills(skill_places(team))
    return DiscoveredSkills(
        found_skills.skills + found_roles.skills, found_skills.skipped + found_roles.skipped
    )


def skill_files(place: Path, skipped: list[str]) -> list[Path]:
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
                skipped.append(f"{folder} is {MAX_DEPTH} folders deep, where the search ends. Move it up.")
            else:
                queue += [(child, depth + 1) for child in _subfolders(folder, skipped)]
        except PermissionError:
            skipped.append(f"{folder} cannot be read. Change its permissions.")
    if queue:
        skipped.append(f"{place} has over {MAX_FOLDERS:,} folders, and the rest were not searched.")
    return found


def _subfolders(folder: Path, skipped: list[str]) -> list[Path]:
    entries = sorted(entry for entry in folder.iterdir() if entry.name not in IGNORED_NAMES)
    broken = [entry for entry in entries if not os.path.exists(entry)]
    skipped += [f"{entry} is a broken link. Fix or delete it." for entry in broken]
    subfolders = [entry for entry in entries if os.path.isdir(entry) and not entry.name.startswith(".")]
    if not subfolders and folder.name != "skills" and any(entry.suffix == ".md" for entry in entries):
        skipped.append(f"{folder} has no {FILE_NAME}, so it is not a skill.")
    return subfolders


def _first_of_each_name(
    paths: Iterable[Path], read: Callable[[Path], Skill], skipped: list[str]
) -> DiscoveredSkills:
    winners: dict[str, Skill] = {}
    for path in paths:
        try:
            skill = read(path)
        except TeamError as error:
            skipped.append(str(error))
            continue
        winner = winners.setdefault(skill.key, skill)
        if winner is not skill and not winner.location.samefile(skill.location):
            winner.warnings.append(f"It hides {skill.location}, which has the same name.")
    return DiscoveredSkills([winners[key] for key in sorted(winners)], skipped)
