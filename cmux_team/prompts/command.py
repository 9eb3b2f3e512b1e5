"""What is known of one prompt command, in the shape of an entry of Climpt's registry."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from cmux_team.model.text import one_line
from cmux_team.prompts import template
from cmux_team.prompts.library import Profile
from cmux_team.prompts.template import DEFAULT
from cmux_team.store.front_matter import read_fields


class Options(msgspec.Struct, frozen=True):
    edition: list[str]
    adaptation: list[str]
    file: bool
    stdin: bool
    destination: bool


class Command(msgspec.Struct, frozen=True):
    c1: str
    c2: str
    c3: str
    description: str
    usage: str
    options: Options
    uv: list[dict[str, str]] | str  # Climpt writes "" for none

    @property
    def name(self) -> str:
        return f"{self.c1} {self.c2} {self.c3}"

    @property
    def variables(self) -> dict[str, str]:
        """What each `--uv-NAME` is for."""
        entries = [] if isinstance(self.uv, str) else self.uv
        return {name: purpose for entry in entries for name, purpose in entry.items()}


def from_fields(fields: dict[str, Any]) -> Command:
    """From a registry's entry or a prompt's front matter, either of which may be written by hand."""
    options = fields["options"] if isinstance(fields.get("options"), dict) else {}
    return Command(
        c1=str(fields["c1"]),
        c2=str(fields["c2"]),
        c3=str(fields["c3"]),
        description=str(fields.get("description") or fields.get("title") or "").strip(),
        usage=str(fields.get("usage") or "").strip(),
        options=Options(
            edition=_words(options.get("edition") or options.get("input")),
            adaptation=_words(options.get("adaptation")),
            file=_is_true(options.get("file")),
            stdin=_is_true(options.get("stdin")),
            destination=_is_true(options.get("destination")),
        ),
        uv=_variables(fields.get("uv") or options.get("uv")) or "",
    )


def from_files(profile: Profile, files: list[Path], known: Command | None = None) -> Command:
    """The front matter of the first file, or else what its text shows and what the registry has `known`."""
    header, first_line, body = template.read(files[0])
    c2, c3 = files[0].parts[-3:-1]
    stated = read_fields(header or "", files[0], first_line)
    fields = {"title": one_line(body.partition("\n")[0].lstrip("# "), 200)}
    fields["usage"] = f"climpt-{profile.name} {c2} {c3}"
    if known and not stated:
        fields |= {"description": known.description, "usage": known.usage}
    inputs = {} if "options" in stated else _inputs_of(body)
    command = from_fields(fields | inputs | stated | {"c1": profile.c1, "c2": c2, "c3": c3})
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
    return (
        any(map(_is_true, value)) if isinstance(value, list) else str(value).lower() in ("true", "yes", "on")
    )


def _union(stated: list[str], found: Iterable[str]) -> list[str]:
    return list(dict.fromkeys([*stated, *filter(None, found)]))
