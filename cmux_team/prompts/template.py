"""Chooses the prompt file for an edition and an adaptation, and fills in its variables."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from cmux_team.errors import TeamError
from cmux_team.store import front_matter
from cmux_team.store.files import read_text

DEFAULT = "default"
MAX_TEMPLATE = 1024 * 1024
STANDARD_VARIABLES = ("input_text", "input_text_file", "destination_path", "schema_file", "base_prompt_dir")

_NAME = r"[ \t]*([A-Za-z][\w-]*)[ \t]*"
_VARIABLE = re.compile(rf"\{{\{{{_NAME}\}}\}}|\$\{{{_NAME}\}}|\{{{_NAME}\}}", re.ASCII)
_FIELDS_ON_TOP = re.compile(r"---[ \t]*\n(?:[ \t]*(?:#.*)?\n)*(?:[ \t]*[\"']?[\w-]+[\"']?[ \t]*:|---)")
_FIELDS_UNDER_HEADING = re.compile(r"# .*\n\s*---[ \t]*\n\s*(?:c1|title|description):", re.IGNORECASE)
_CODE = re.compile(r"^[ \t]*```.*?(?:^[ \t]*```|\Z)|`[^`\n]*`", re.DOTALL | re.MULTILINE)


class Rendered(NamedTuple):
    text: str
    file: Path
    unfilled: list[str]


def safe_name(word: str, what: str) -> str:
    """Returns `word` if it is safe as one part of a path: it cannot point outside its folder."""
    if not re.fullmatch(r"\w[\w.-]{0,99}", word):
        raise TeamError(f"{word!r} cannot be {what}. Use up to 100 letters, digits, `-`, `_` and `.`.")
    return word


def file_names(edition: str | None, adaptation: str | None) -> list[str]:
    """The names to try, the most specific first."""
    edition = safe_name(edition or DEFAULT, "an edition")
    adapted = [f"{edition}_{safe_name(adaptation, 'an adaptation')}"] if adaptation else []
    return [f"f_{stem}.md" for stem in dict.fromkeys([*adapted, edition, DEFAULT])]


def resolve(folders: Sequence[Path], edition: str | None, adaptation: str | None = None) -> Path:
    """Find the prompt file. A more specific name wins over an earlier folder."""
    tried = [folder / name for name in file_names(edition, adaptation) for folder in folders]
    if found := next((path for path in tried if path.is_file()), None):
        return found
    listing = "".join(f"\n  {path}" for path in tried)
    raise TeamError(f"There is no such prompt. Create one of the files that were tried:{listing}")


def read(file: Path) -> front_matter.Parts:
    """Split off the front matter. Two `---` lines with ordinary text between them are part of the prompt."""
    text = read_text(file, MAX_TEMPLATE).lstrip()
    if not (_FIELDS_ON_TOP.match(text) or _FIELDS_UNDER_HEADING.match(text)):
        return front_matter.Parts(None, 1, text)
    parts = front_matter.split(text, file)
    return parts._replace(body=parts.body.lstrip())


def render(file: Path, variables: Mapping[str, str]) -> Rendered:
    """Fill `{name}`, `{{name}}` and `${name}` in one pass, so inserted text is never expanded."""
    template = read(file).body
    text = _VARIABLE.sub(lambda match: variables.get(_name(match), match[0]), template)
    unfilled = [name for name in variables_in(template) if name not in variables]
    return Rendered(text if text.endswith("\n") else text + "\n", file, unfilled)


def variables_in(template: str) -> list[str]:
    """The variables that a template uses. In a code block or span, an unknown `{name}` is not a variable."""
    in_prose = {match[3] for match in _VARIABLE.finditer(_CODE.sub(" ", template))}
    names = dict.fromkeys(map(_name, _VARIABLE.finditer(template)))
    return [
        name for name in names if name in STANDARD_VARIABLES or name.startswith("uv-") or name in in_prose
    ]


def _name(match: re.Match[str]) -> str:
    return match[1] or match[2] or match[3]
