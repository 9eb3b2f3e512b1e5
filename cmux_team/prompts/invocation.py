"""Parses the command line of a prompt command, and renders the prompt that it names."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import msgspec

from cmux_team.errors import TeamError
from cmux_team.model.text import did_you_mean
from cmux_team.prompts import template
from cmux_team.prompts.library import Library, PromptProfile
from cmux_team.prompts.template import Rendered
from cmux_team.store.files import read_text

MAX_INPUT = 16 * 1024 * 1024
OPTIONS = {
    **dict.fromkeys(("-c", "--config"), "profile"),
    **dict.fromkeys(("-e", "--edition", "-i", "--input"), "edition"),
    **dict.fromkeys(("-a", "--adaptation"), "adaptation"),
    **dict.fromkeys(("-f", "--from"), "input_file"),
    **dict.fromkeys(("-o", "--destination"), "destination"),
}
_USER_VARIABLE = re.compile(r"--uv-([A-Za-z][\w-]*)", re.ASCII)


class BadArguments(TeamError):
    """The error is in the command line, not in a prompt file."""


class Invocation(msgspec.Struct, frozen=True):
    profile: str = ""
    c2: str = ""
    c3: str = ""
    edition: str = ""
    adaptation: str = ""
    input_file: str = ""
    destination: str = ""
    variables: dict[str, str] = {}  # without `uv-`


def parse_arguments(arguments: Sequence[str]) -> Invocation:
    """Read `C1 C2 C3` or `--config=PROFILE C2 C3`. Options go anywhere, with or without `=`."""
    words, options = split_arguments(arguments)
    profile = options.profile
    if len(words) == 3 and profile in ("", words[0]):
        profile = words.pop(0)
    if len(words) != 2:
        raise BadArguments(
            f"Name a prompt as C1 C2 C3, or as --config=PROFILE C2 C3, not {' '.join(words)!r}."
        )
    return msgspec.structs.replace(options, profile=profile or template.DEFAULT, c2=words[0], c3=words[1])


def split_arguments(arguments: Sequence[str]) -> tuple[list[str], Invocation]:
    """The positional arguments, and an Invocation that has only the options."""
    words: list[str] = []
    options: dict[str, str] = {}
    variables: dict[str, str] = {}
    for flag, value in _pairs(iter(arguments)):
        if not flag:
            words.append(value)
        elif flag in OPTIONS:
            options[OPTIONS[flag]] = value
        else:
            variables[flag.removeprefix("--uv-")] = value
    return words, Invocation(**options, variables=variables)


def render(library: Library, call: Invocation, text: str | Callable[[], str] = "") -> Rendered:
    """Render the prompt. `text` fills `{input_text}`; if it is a function, it is called only when needed."""
    profile = library.profile(call.profile)
    file = _prompt_file(profile, call)
    used = template.variables_in(template.read(file).body)
    input_file = os.path.abspath(call.input_file) if call.input_file not in ("", "-") else ""
    if callable(text):
        text = text() if "input_text" in used else ""
    if input_file and not text.strip() and "input_text" in used and "input_text_file" not in used:
        text = read_text(Path(input_file), MAX_INPUT)
    standard = {
        "input_text": text.strip(),
        "input_text_file": input_file,
        "destination_path": profile.destination_prefix + call.destination,
        "schema_file": _schema_file(profile, call),
        "base_prompt_dir": str(file.parent),
    }
    given = {name: value for name, value in standard.items() if value}
    given |= {f"uv-{name}": value for name, value in call.variables.items()}
    return template.render(file, given)


def unfilled_warning(name: str) -> str:
    remedies = {
        "input_text": "Pipe the text in.",
        "input_text_file": "Give -f FILE.",
        "destination_path": "Give -o PATH.",
    }
    other = f"Give --{name}=VALUE." if name.startswith("uv-") else f"If it is a variable, name it uv-{name}."
    return f"{{{name}}} was left unfilled. {remedies.get(name, other)}"


def _pairs(arguments: Iterator[str]) -> Iterator[tuple[str, str]]:
    """Yields (flag, value) for an option, and ("", word) for a positional argument."""
    for argument in arguments:
        flag, equals, value = argument.partition("=")
        if not argument.startswith("-"):
            yield "", argument
        elif flag not in OPTIONS and not _USER_VARIABLE.fullmatch(flag):
            raise BadArguments(f"There is no option {flag}.{did_you_mean(flag, [*OPTIONS, '--uv-NAME'])}")
        elif equals:
            yield flag, value
        else:
            yield flag, _next_value(flag, arguments)


def _next_value(flag: str, arguments: Iterator[str]) -> str:
    value = next(arguments, None)
    if value is None or (value.startswith("-") and value != "-"):  # "-" alone means stdin
        raise BadArguments(f"{flag} needs a value. Write {flag}=VALUE.")
    return value


def _prompt_file(profile: PromptProfile, call: Invocation) -> Path:
    words = [template.safe_name(word, "a word of a prompt command") for word in (call.c2, call.c3)]
    folders = [folder.joinpath(*words) for folder in profile.folders]
    file = template.resolve(folders, call.edition, call.adaptation)
    if error := profile.word_error(call.c2, call.c3):
        raise TeamError(error)
    return file


def _schema_file(profile: PromptProfile, call: Invocation) -> str:
    folder = Path(profile.schema_dir, call.c2, call.c3)
    base = profile.working_dir / folder / "base.schema.md"
    return str(base if base.exists() else folder / f"f_{call.c3}.json")
