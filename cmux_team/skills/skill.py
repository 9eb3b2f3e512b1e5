"""One skill, read leniently: what departs from the specification becomes a warning."""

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
NOT_CONTENT = (".git", "node_modules", "__pycache__", ".DS_Store")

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
        """Whether it belongs in a catalog. A role is given to its agent whole, and to no other."""
        is_disabled = str(self.fields.get("disable-model-invocation")).lower() in ("true", "yes", "on")
        return self.kind == "skill" and not is_disabled

    def resources(self) -> list[Path]:
        """The other files in its folder, relative to it."""
        return [path for path in files_under(self.folder) if path != Path(self.location.name)]


def files_under(top: Path) -> list[Path]:
    found = []
    for folder, folders, files in os.walk(top):
        folders[:] = [name for name in folders if name not in NOT_CONTENT]
        found += [Path(folder, name).relative_to(top) for name in files if name not in NOT_CONTENT]
    return sorted(found)


def name_key(name: str) -> str:
    """A name as the specification would have it. Skills are told apart, and folders named, by this."""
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
    warnings = [
        *_saving_faults(location),
        *(["The front matter is on one line. Give each field its own."] if text != written else []),
        *specification.syntax_faults(front_matter.split(text, location), fields),
        *specification.field_faults(fields, location.parent.name),
    ]
    name = _as_text(fields.get("name"))
    description = _as_text(fields.get("description")) or _first_words(body)
    if not description:
        raise TeamError(f"{location} has neither a description nor instructions. Write them, or delete it.")
    name = one_line(name) if name_key(name) else location.parent.name
    if not name_key(name):
        raise TeamError(f"{location} has no name with a letter or a digit in it. Give it one.")
    return Skill(name, description, location, body, warnings, fields)


def _read(location: Path) -> str:
    if not location.is_file():
        raise TeamError(f"{location} is not a file, or is a link that leads nowhere. Mend or delete it.")
    try:
        return read_text(location, MAX_FILE)
    except PermissionError:
        raise TeamError(f"{location} may not be read. Change its permissions.") from None


def _saving_faults(location: Path) -> list[str]:
    found = (
        [] if location.name == FILE_NAME else [f"The file must be named {FILE_NAME}, in that letter case."]
    )
    with location.open("rb") as file:
        if file.read(3) == codecs.BOM_UTF8:
            found.append("The file starts with a byte order mark (BOM). Save it as UTF-8 without one.")
    return found


def _as_text(value: object) -> str:
    if isinstance(value, dict):
        return " ".join(f"{key}: {_as_text(item)}" for key, item in value.items())
    return " ".join(map(_as_text, value)) if isinstance(value, list) else str(value or "").strip()


def _first_words(body: str) -> str:
    """Stands in for a missing description: the first line of prose, or else the heading."""
    lines = [line for line in body.splitlines() if line.strip()]
    return one_line(min(lines, key=lambda line: line.startswith("#"), default="").lstrip("# "), 200)
