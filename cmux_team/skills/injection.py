"""Gives an agent each skill once: through its program's own loading if possible, or else in a catalog."""

import os
import re
import shutil
from collections.abc import Iterable
from html import escape
from pathlib import Path
from typing import Literal, NamedTuple

from cmux_team.model.text import one_line
from cmux_team.skills.discovery import claude_home, find_skills, role_places, skill_places
from cmux_team.skills.skill import FILE_NAME, MAX_CHARACTERS, Skill
from cmux_team.store import front_matter
from cmux_team.store.files import atomic_write, write_record
from cmux_team.store.team import Team

MAX_DESCRIPTION = 1536
MAX_LISTED_FILES = 200
INSTRUCTION = (
    "These skills hold instructions for particular kinds of work. When your work fits a description, "
    "read the file at that location first. Paths in it are relative to its folder."
)

PLUGIN = "team"

_PLAIN_DESCRIPTION = re.compile(rb"---\r?\n(?:(?!---).*\n)*?description:\s+[^\s[{]")


class TokenCounts(NamedTuple):
    metadata: int
    body: int
    resources: int


def catalog(skills: Iterable[Skill]) -> str:
    """Level 1: names, descriptions and locations. Empty if there is no skill for a model."""
    entries = [_catalog_entry(skill) for skill in skills if skill.is_for_models]
    if not entries:
        return ""
    return "\n".join([INSTRUCTION, "<available_skills>", *entries, "</available_skills>"])


def _catalog_entry(skill: Skill) -> str:
    fields = {
        "name": skill.name,
        "description": one_line(skill.description, MAX_DESCRIPTION),
        "location": str(skill.location),
    }
    inner = "".join(f"<{tag}>{escape(text, quote=False)}</{tag}>" for tag, text in fields.items())
    return f"<skill>{inner}</skill>"


def content(skill: Skill) -> str:
    """Level 2: the body, and the names of the files that make up level 3."""
    paths = skill.resources()
    files = [f"<file>{escape(str(path), quote=False)}</file>" for path in paths[:MAX_LISTED_FILES]]
    if len(paths) > MAX_LISTED_FILES:
        files.append(f"and {len(paths) - MAX_LISTED_FILES:,} more")
    lines = [
        f'<skill_content name="{escape(skill.name)}">',
        skill.body.strip(),
        f"\nPaths in this skill are relative to {skill.folder}",
    ]
    if files:
        lines += ["<skill_resources>", *files, "</skill_resources>"]
    lines.append("</skill_content>")
    return "\n".join(lines)


def estimate_tokens(text: str) -> int:
    """An estimate: four ASCII characters make a token, and any other character is one."""
    ascii_count = len(text.encode("ascii", errors="ignore"))
    other_count = len(text) - ascii_count
    return (ascii_count + 3) // 4 + other_count


def tokens(skill: Skill) -> TokenCounts:
    files = [skill.folder / path for path in skill.resources()]
    return TokenCounts(
        metadata=estimate_tokens(_catalog_entry(skill)) if skill.is_for_models else 0,
        body=estimate_tokens(skill.body),
        resources=sum(file.stat().st_size for file in files if file.is_file()) // 4,
    )


def catalog_for(team: Team, worktree: Path, native: Literal["claude", "codex"] | None) -> str:
    """The catalog for an agent's prompt. Claude Code needs none, since `claude_plugin` gives it the rest."""
    if native == "claude":
        return ""
    found_by_agent = _found_by_codex(worktree) if native == "codex" else []
    return catalog(_missing_skills(found_by_agent, team, worktree))


def claude_plugin(team: Team, worktree: Path, folder: Path) -> Path | None:
    """Build a plugin for `claude --plugin-dir` with the skills that Claude Code would not find by itself."""
    skills = _missing_skills(_found_by_claude(worktree), team, worktree)
    shutil.rmtree(folder / "skills", ignore_errors=True)
    if not skills:
        return None
    write_record(folder / ".claude-plugin/plugin.json", {"name": PLUGIN}, durable=False)
    (folder / "skills").mkdir()
    for skill in skills:
        _add_to_plugin(skill, folder / "skills" / skill.key)
    return folder


def skill_folders(team: Team) -> list[Path]:
    """The folders that an agent must be allowed to read. Claude Code also needs its plugin's folder."""
    places = [place for place in (*skill_places(team), *role_places(team)) if os.path.isdir(place)]
    linked = [skill.location.resolve().parent for skill in find_skills(skill_places(team)).skills]
    places += [place.resolve() for place in places]
    outside = [folder for folder in linked if not any(map(folder.is_relative_to, places))]
    return list(dict.fromkeys(places + outside))


def _missing_skills(native: list[Skill], team: Team, worktree: Path) -> list[Skill]:
    """The skills that the agent does not find by itself. A copy of a skill counts as the same skill."""
    known = {(skill.key, skill.description, skill.body) for skill in native}
    skills = find_skills(skill_places(team, worktree)).skills
    return [skill for skill in skills if (skill.key, skill.description, skill.body) not in known]


def _found_by_claude(worktree: Path) -> list[Skill]:
    places = [worktree / ".claude/skills", claude_home() / "skills"]
    return [
        skill
        for place in places
        for skill in find_skills([place]).skills
        if skill.folder.parent == place and skill.location.name == FILE_NAME
    ]


def _found_by_codex(worktree: Path) -> list[Skill]:
    places = [worktree / ".agents/skills", Path.home() / ".agents/skills"]
    return [skill for place in places for skill in find_skills([place]).skills if _codex_can_load(skill)]


def _codex_can_load(skill: Skill) -> bool:
    """Whether Codex accepts this skill. It skips the others without a warning."""
    return (
        skill.location.name == FILE_NAME
        and not skill.location.is_symlink()
        and len(skill.name) <= MAX_CHARACTERS["name"]
        and bool(_PLAIN_DESCRIPTION.match(skill.location.read_bytes()))
    )


def _add_to_plugin(skill: Skill, target: Path) -> None:
    """Link to a valid skill. For any other, write a corrected SKILL.md and link to the other files."""
    description = re.sub("-{3,}", "—", skill.description)  # Claude Code ends the front matter there
    if not skill.warnings and description == skill.description:
        target.symlink_to(skill.folder)
        return
    fields = skill.fields | {"name": skill.key, "description": description}
    atomic_write(target / FILE_NAME, front_matter.render(fields, skill.body), durable=False)
    for entry in skill.folder.iterdir():
        if entry.name.lower() != FILE_NAME.lower():
            (target / entry.name).symlink_to(entry)
