"""Formats a skill for a model at each level (description, body, files), and estimates the tokens."""

from collections.abc import Iterable
from html import escape
from typing import NamedTuple

from cmux_team.model.text import one_line
from cmux_team.skills.skill import Skill

MAX_DESCRIPTION = 1536
MAX_LISTED_FILES = 200
INSTRUCTION = (
    "These skills hold instructions for particular kinds of work. When your work fits a description, "
    "read the file at that location first. Paths in it are relative to its folder."
)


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
