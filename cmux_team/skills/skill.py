"""Loads one skill. What breaks the Agent Skills specification is a warning, if the skill can be used."""

import codecs
import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import yaml

from cmux_team.errors import TeamError
from cmux_team.model.text import one_line
from cmux_team.store import front_matter
from cmux_team.store.files import read_text
from cmux_team.store.front_matter import Loader, Parts

FIELDS = ("name", "description", "license", "compatibility", "metadata", "allowed-tools")
MAX_CHARACTERS = {"name": 64, "description": 1024, "compatibility": 500}

FILE_NAME = "SKILL.md"
MAX_FILE = 1024 * 1024
IGNORED_NAMES = (".git", "node_modules", "__pycache__", ".DS_Store")

# All of the front matter on one line, as it is left by copying from a web page.
_FLATTENED = re.compile(r"\A\s*--- +(name: .*?) +(description: .*?) +--- *$", re.MULTILINE)


def name_errors(name: str) -> Iterator[str]:
    name = unicodedata.normalize("NFKC", name)
    if name != name.lower() or not all(letter.isalnum() or letter == "-" for letter in name):
        yield f"The name {name!r} may hold only lower-case letters, digits and hyphens."
    if not all(name.split("-")):
        yield f"The name {name!r} may not start or end with a hyphen, or have two in a row."


def field_errors(fields: dict[str, Any], folder_name: str) -> Iterator[str]:
    for key in FIELDS:
        yield from _value_errors(key, fields.get(key))
    name = fields.get("name")
    if isinstance(name, str) and (name := name.strip()):
        yield from name_errors(name)
        if unicodedata.normalize("NFKC", name) != unicodedata.normalize("NFKC", folder_name):
            yield f"The name {name!r} differs from the folder's, {folder_name!r}. Make them the same."


def unknown_field_errors(fields: dict[str, Any]) -> Iterator[str]:
    if unknown := [key for key in fields if key not in FIELDS]:
        yield f"The specification has no field {', '.join(unknown)}. Put your own fields under `metadata`."


def syntax_errors(parts: Parts, fields: dict[str, Any]) -> Iterator[str]:
    """What a strict YAML parser would reject, or would read differently from our `fields`."""
    if parts.header is None:
        yield "There is no front matter. Start the file with `name` and `description` between `---` lines."
        return
    if parts.first_line != 2:
        yield "The front matter is not at the top. Make `---` the first line."
    try:
        plain = yaml.load(parts.header, Loader) or {}
    except yaml.MarkedYAMLError as error:
        line = parts.first_line + (error.problem_mark.line if error.problem_mark else 0)
        yield f"Line {line} is not valid YAML. Put the value in quotes if it holds a colon or a bracket."
        return
    for key, value in fields.items():
        if not isinstance(plain, dict) or key not in plain:
            yield f"The field `{key}` must be in lower case, with a space after its colon."
        elif value and isinstance(value, str) and plain[key] != value:
            yield f"YAML takes part of `{key}` for a comment or a list. Put the value in quotes."


def _value_errors(key: str, value: object) -> Iterator[str]:
    if key in ("name", "description") and not str(value or "").strip():
        yield f"`{key}` is missing. Add it to the front matter."
    elif value is None:
        return
    elif key == "metadata":
        if not (isinstance(value, dict) and all(isinstance(item, str) for item in value.values())):
            yield "`metadata` must be indented `key: text` lines."
    elif not isinstance(value, str):
        yield f"`{key}` must be text, not a list or a map. Separate items with spaces."
    elif not value and key in MAX_CHARACTERS:
        yield f"`{key}` is empty. Fill it in or remove it."
    elif (length := len(value.strip())) > MAX_CHARACTERS.get(key, length):
        yield f"`{key}` has {length:,} characters. Shorten it to {MAX_CHARACTERS[key]:,}."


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
    return "-".join(words)[: MAX_CHARACTERS["name"]].rstrip("-")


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
    warnings += syntax_errors(front_matter.split(text, location), fields)
    warnings += field_errors(fields, location.parent.name)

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
