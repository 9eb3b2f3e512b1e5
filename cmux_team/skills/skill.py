"""Loads one skill. What breaks the specification is a warning, as long as the skill can be read."""

import codecs
import os
import re
import unicodedata
from pathlib import Path
from typing import Any, Literal, NamedTuple

from cmux_team.errors import TeamError
from cmux_team.model.text import one_line
from cmux_team.skills import specification
from cmux_team.store import front_matter
from cmux_team.store.files import read_text

FILE_NAME = "SKILL.md"
MAX_FILE = 1024 * 1024
IGNORED_NAMES = (".git", "node_modules", "__pycache__", ".DS_Store")

# All of the front matter on one line, as it is left by copying from a web page.
_FLATTENED = re.compile(r"\A\s*--- +(name: .*?) +(description: .*?) +--- *$", re.MULTILINE)


class Skill(NamedTuple):
    name: str
    description: str
    location: Path
    body: str
    warnings: list[str]
    fields: dict[str, Any]
    kind: Literal["skill", "role", "protocol"] = "skill"

    @property
    def folder(self) -> Path:
        return self.location.parent

    @property
    def key(self) -> str:
        return name_key(self.name)

    @property
    def is_for_models(self) -> bool:
        """Whether it belongs in a catalog. A role does not: only its own agent gets it, in full."""
        is_disabled = str(self.fields.get("disable-model-invocation")).lower() in ("true", "yes", "on")
        return self.kind == "skill" and not is_disabled

    def resources(self) -> list[Path]:
        """The other files in its folder, relative to it."""
        return [path for path in files_under(self.folder) if path != Path(self.location.name)]


def files_under(top: Path) -> list[Path]:
    found = []
    for folder, folders, files in os.walk(top):
        folders[:] = [name for name in folders if name not in IGNORED_NAMES]
        found += [Path(folder, name).relative_to(top) for name in files if name not in IGNORED_NAMES]
    return sorted(found)


def name_key(name: str) -> str:
    """The name in the specification's form, such as `pdf-tools`. It identifies a skill and its folder."""
    words = re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", name).lower())
    return "-".join(words)[: specification.MAX_CHARACTERS["name"]].rstrip("-")


def skill_file(folder: Path) -> Path | None:
    """The folder's SKILL.md, in any letter case."""
    names = sorted(os.listdir(folder)) if folder.is_dir() else []
    return next((folder / name for name in names if name.lower() == FILE_NAME.lower()), None)


def load(location: Path) -> Skill:
    written = _read(location)
    text = _FLATTENED.sub(r"---\n\1\n\2\n---", written)
    fields, body = front_matter.parse(text, location)
    warnings = _file_errors(location)
    if text != written:
        warnings.append("The front matter is on one line. Put each field on its own line.")
    warnings += specification.syntax_errors(front_matter.split(text, location), fields)
    warnings += specification.field_errors(fields, location.parent.name)

    name = _as_text(fields.get("name"))
    description = _as_text(fields.get("description")) or _default_description(body)
    if not description:
        raise TeamError(f"{location} has neither a description nor instructions. Write them, or delete it.")
    name = one_line(name) if name_key(name) else location.parent.name
    if not name_key(name):
        raise TeamError(f"{location} has no name with a letter or a digit in it. Give it one.")
    return Skill(name, description, location, body, warnings, fields)


def _read(location: Path) -> str:
    if not location.is_file():
        raise TeamError(f"{location} is not a file, or is a broken link. Fix or delete it.")
    try:
        return read_text(location, MAX_FILE)
    except PermissionError:
        raise TeamError(f"{location} cannot be read. Change its permissions.") from None


def _file_errors(location: Path) -> list[str]:
    errors = []
    if location.name != FILE_NAME:
        errors.append(f"The file must be named {FILE_NAME}, in that letter case.")
    with location.open("rb") as file:
        if file.read(3) == codecs.BOM_UTF8:
            errors.append("The file starts with a byte order mark (BOM). Save it as UTF-8 without one.")
    return errors


def _as_text(value: object) -> str:
    if isinstance(value, dict):
        return " ".join(f"{key}: {_as_text(item)}" for key, item in value.items())
    if isinstance(value, list):
        return " ".join(map(_as_text, value))
    return str(value or "").strip()


def _default_description(body: str) -> str:
    """The first line that is not a heading or, if there is none, the first heading."""
    lines = [line for line in body.splitlines() if line.strip()]
    prose = [line for line in lines if not line.startswith("#")]
    first = next(iter(prose or lines), "")
    return one_line(first.lstrip("# "), 200)
