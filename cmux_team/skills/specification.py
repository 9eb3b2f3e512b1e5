"""Checks a SKILL.md against the Agent Skills specification."""

import unicodedata
from collections.abc import Iterator
from typing import Any

import yaml

from cmux_team.store.front_matter import Loader, Parts

FIELDS = ("name", "description", "license", "compatibility", "metadata", "allowed-tools")
MAX_CHARACTERS = {"name": 64, "description": 1024, "compatibility": 500}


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
