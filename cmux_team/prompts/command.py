"""The description of one prompt command, in the format of an entry in Climpt's registry."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from cmux_team.model.text import one_line
from cmux_team.prompts import template
from cmux_team.prompts.library import PromptProfile
from cmux_team.prompts.template import DEFAULT
from cmux_team.store.front_matter import read_fields


class CommandOptions(msgspec.Struct, frozen=True):
    edition: list[str]
    adaptation: list[str]
    file: bool
    stdin: bool
    destination: bool


class PromptCommand(msgspec.Struct, frozen=True):
    c1: str
    c2: str
    c3: str
    description: str
    usage: str
    options: CommandOptions
    uv: list[dict[str, str]] | str  # Climpt writes "" for none

    @property
    def name(self) -> str:
        return f"{self.c1} {self.c2} {self.c3}"

    @property
    def variables(self) -> dict[str, str]:
        """What each `--uv-NAME` is for."""
        entries = [] if isinstance(self.uv, str) else self.uv
        return {name: purpose for entry in entries for name, purpose in entry.items()}


def from_fields(fields: dict[str, Any]) -> PromptCommand:
    """From a registry's entry or a prompt's front matter, either of which may be written by hand."""
    options = fields["options"] if isinstance(fields.get("options"), dict) else {}
    return PromptCommand(
        c1=str(fields["c1"]),
        c2=str(fields["c2"]),
        c3=str(fields["c3"]),
        description=str(fields.get("description") or fields.get("title") or "").strip(),
        usage=str(fields.get("usage") or "").strip(),
        options=CommandOptions(
            edition=_words(options.get("edition") or options.get("input")),
            adaptation=_words(options.get("adaptation")),
            file=_is_true(options.get("file")),
            stdin=_is_true(options.get("stdin")),
            destination=_is_true(options.get("destination")),
        ),
        uv=_variables(fields.get("uv") or options.get("uv")) or "",
    )


def from_files(
    profile: PromptProfile, files: list[Path], registered: PromptCommand | None = None
) -> PromptCommand:
    """From the first file's front matter. Missing fields come from the registry's entry or the text."""
    header, first_line, body = template.read(files[0])
    c2, c3 = files[0].parts[-3:-1]
    header_fields = read_fields(header or "", files[0], first_line)
    heading = body.partition("\n")[0].lstrip("# ")
    fields = {"title": one_line(heading, 200), "usage": f"climpt-{profile.name} {c2} {c3}"}
    if registered and not header_fields:
        fields |= {"description": registered.description, "usage": registered.usage}
    inputs = {} if "options" in header_fields else _inputs_of(body)
    command = from_fields(fields | inputs | header_fields | {"c1": profile.c1, "c2": c2, "c3": c3})
    # A file is named f_<edition>.md or f_<edition>_<adaptation>.md.
    stems = [file.stem.removeprefix("f_").partition("_") for file in files]
    options = msgspec.structs.replace(
        command.options,
        edition=_union(command.options.edition, (edition for edition, _, _ in stems)),
        adaptation=_union(command.options.adaptation, (adaptation for _, _, adaptation in stems)),
    )
    return msgspec.structs.replace(command, options=options)


def _inputs_of(body: str) -> dict[str, Any]:
    used = template.variables_in(body)
    return {
        "options": {
            "file": "input_text_file" in used,
            "stdin": "input_text" in used,
            "destination": "destination_path" in used,
        },
        "uv": [name for name in used if name.startswith("uv-")],
    }


def _variables(value: object) -> list[dict[str, str]]:
    if isinstance(value, list):
        return [entry for item in value for entry in _variables(item)]
    pairs = value.items() if isinstance(value, dict) else [(value, "")]
    return [{str(name).removeprefix("uv-"): str(purpose)} for name, purpose in pairs if name]


def _words(value: object) -> list[str]:
    words = value if isinstance(value, list) else str(value or "").replace(",", " ").split()
    return [str(word) for word in words] or [DEFAULT]


def _is_true(value: object) -> bool:
    if isinstance(value, list):
        return any(map(_is_true, value))
    return str(value).lower() in ("true", "yes", "on")


def _union(declared: list[str], found: Iterable[str]) -> list[str]:
    return list(dict.fromkeys([*declared, *filter(None, found)]))
