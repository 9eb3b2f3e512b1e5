"""Describes and lists the prompt commands: those in `registry.json`, updated from the prompt files."""

import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from cmux_team import __version__
from cmux_team.errors import TeamError
from cmux_team.model.text import did_you_mean, one_line
from cmux_team.prompts import template
from cmux_team.prompts.library import CLIMPT, MESSAGES, Library, PromptProfile, profile_name
from cmux_team.prompts.template import DEFAULT, safe_name
from cmux_team.store.files import atomic_write, file_signature, read_or_none, read_text, write_record
from cmux_team.store.front_matter import read_fields

MAX_REGISTRY = 32 * 1024 * 1024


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
    """Read a command from a registry's entry or a prompt's front matter. Either may be written by hand."""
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
    """Read a command from its first file's front matter. The registry or the text fills any gap."""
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


class CommandListing(NamedTuple):
    commands: list[PromptCommand]
    warnings: list[str]


class Description(NamedTuple):
    command: PromptCommand
    files: list[Path]  # the file that is used for each edition and adaptation


class _Tools(msgspec.Struct, rename="camel"):
    available_configs: list[str] = []
    commands: list[Any] = []


class _Registry(msgspec.Struct):
    version: str = "1.0.0"
    description: str = "The prompt commands of this project"
    tools: _Tools = msgspec.field(default_factory=_Tools)


class _RegistryConfig(msgspec.Struct):
    registries: dict[str, str] = {}


class _CommandFiles(NamedTuple):
    """One command's files, the default first. Plain strings, because a thousand Paths are slow to make."""

    profile: PromptProfile
    files: list[str]


def registry_files(library: Library) -> dict[str, Path]:
    """Each agent's registry, as `registry_config.json` has it."""
    config = library.config / "registry_config.json"
    try:
        text = read_text(config, MAX_REGISTRY) if config.exists() else "{}"
        configured = msgspec.json.decode(text, type=_RegistryConfig).registries
    except msgspec.DecodeError as error:
        raise TeamError(f"{config} is damaged ({error}). Fix or delete it.") from None
    paths = {agent: library.root / path for agent, path in configured.items()}
    return {CLIMPT: library.folder / "registry.json"} | paths


def registry_file(library: Library, agent: str = CLIMPT) -> Path:
    usual = library.root / ".agent" / safe_name(agent, "an agent") / "registry.json"
    return registry_files(library).get(agent, usual)


def list_commands(library: Library, agent: str = CLIMPT) -> CommandListing:
    """List the commands, registered ones first.

    Where a file and the registry disagree, the newer one counts.
    """
    warnings: list[str] = []
    file = registry_file(library, agent)
    try:
        commands = _registered_commands(_read_registry(file))
    except TeamError as error:
        commands = {}
        warnings.append(str(error))
    registry_mtime = file.stat().st_mtime_ns if commands else 0
    sources = {
        name: source
        for name, source in _find_command_files(library, agent, warnings).items()
        if name not in commands or os.stat(source.files[0]).st_mtime_ns >= registry_mtime
    }
    commands |= _read_through_cache(sources, commands, file, warnings)
    return CommandListing(list(commands.values()), warnings)


def write_registry(library: Library, agent: str = CLIMPT) -> CommandListing:
    """Write the registry from the prompt files. If one of them cannot be read, nothing is written."""
    file = registry_file(library, agent)
    registry = _Registry()
    warnings: list[str] = []
    with suppress(TeamError):  # a damaged registry is replaced
        registry = _read_registry(file)
    registered = _registered_commands(registry)
    sources = _find_command_files(library, agent, warnings)
    if warnings or not sources:
        raise TeamError("\n".join(warnings) or "There are no prompts. `cmux-team prompt init` makes some.")
    commands = [_read_command(source, registered.get(name)) for name, source in sources.items()]
    registry.tools = _Tools(sorted({command.c1 for command in commands}), list(commands))
    atomic_write(file, msgspec.json.format(msgspec.json.encode(registry), indent=2))
    return CommandListing(
        commands, [f"{name} has no prompt file, so it was left out." for name in registered - sources.keys()]
    )


def describe(library: Library, c1: str, c2: str, c3: str, agent: str = CLIMPT) -> Description:
    """Find one command.

    `c1` may be a profile's whole name, and then that profile's agent replaces `agent`.
    """
    files: list[str] = []
    with suppress(TeamError):  # a registry may list what has no profile here
        profile = library.profile(profile_name(agent, c1))
        agent, c1 = profile.agent, profile.c1
        files = dict(_walk(profile)).get(f"{c1} {c2} {c3}", [])
    commands, warnings = list_commands(library, agent)
    by_name = {command.name: command for command in commands}
    name = f"{c1} {c2} {c3}"
    if command := by_name.get(name):
        return Description(command, [Path(file) for file in files])
    hint = did_you_mean(name, by_name)
    remedy = hint if hint.endswith("?") else " `cmux-team prompt list` shows them all."
    raise TeamError("\n".join([f"There is no prompt command {name!r}.{remedy}", *warnings]))


def _read_registry(file: Path) -> _Registry:
    try:
        return msgspec.json.decode(read_text(file, MAX_REGISTRY) if file.exists() else "{}", type=_Registry)
    except (msgspec.DecodeError, RecursionError) as error:
        raise TeamError(
            f"{file} is damaged ({error}). `cmux-team prompt registry` writes it again."
        ) from None


def _registered_commands(registry: _Registry) -> dict[str, PromptCommand]:
    commands: dict[str, PromptCommand] = {}
    for fields in registry.tools.commands:
        if isinstance(fields, dict) and fields.keys() >= {"c1", "c2", "c3"}:
            command = from_fields(fields)
            commands.setdefault(command.name, command)
    return commands


def _find_command_files(library: Library, agent: str, warnings: list[str]) -> dict[str, _CommandFiles]:
    found: dict[str, _CommandFiles] = {}
    for name in [MESSAGES] if agent == MESSAGES else library.profile_names():
        try:
            profile = library.profile(name)
        except TeamError as error:
            warnings.append(str(error))
            continue
        if agent in (profile.agent, MESSAGES):
            found |= {name: _CommandFiles(profile, files) for name, files in _walk(profile)}
    return found


def _walk(profile: PromptProfile) -> Iterator[tuple[str, list[str]]]:
    found: dict[tuple[str, str], dict[str, str]] = {}
    for top in reversed(profile.folders):
        for c2 in _names_in(str(top)):
            for c3 in _names_in(f"{top}/{c2}"):
                folder = f"{top}/{c2}/{c3}"
                for name in _names_in(folder):
                    path = f"{folder}/{name}"
                    if name.startswith("f_") and name.endswith(".md") and os.path.isfile(path):
                        found.setdefault((c2, c3), {})[name] = path
    for (c2, c3), files in sorted(found.items()):
        names = sorted(files, key=lambda name: (name != "f_default.md", name))
        yield f"{profile.c1} {c2} {c3}", [files[name] for name in names]


def _names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []


def _read_command(source: _CommandFiles, registered: PromptCommand | None) -> PromptCommand:
    return from_files(source.profile, [Path(file) for file in source.files], registered)


def _read_through_cache(
    sources: dict[str, _CommandFiles],
    registered: dict[str, PromptCommand],
    registry: Path,
    warnings: list[str],
) -> dict[str, PromptCommand]:
    """Read the commands' files through a cache. Parsing a thousand would be most of a search's time."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    key = f"{zlib.crc32(os.fsencode(registry)):08x}"
    file = home / "cmux-team" / f"prompts-{__version__}-{key}.json"
    cached = read_or_none(file, dict[str, PromptCommand]) or {}
    registry_signature = file_signature(registry)
    current = {}
    for name, source in sources.items():
        version = ascii([name, registry_signature, file_signature(source.files[0]), source.files])
        try:
            current[version] = cached.get(version) or _read_command(source, registered.get(name))
        except TeamError as error:
            warnings.append(str(error))
    if current.keys() - cached.keys():
        with suppress(OSError):  # home is read-only in a sandbox
            write_record(file, current, durable=False)
    return {command.name: command for command in current.values()}
