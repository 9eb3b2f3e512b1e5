"""Which prompt commands there are: those in `registry.json`, brought up to date from the prompt files."""

import os
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from cmux_team import __version__
from cmux_team.errors import TeamError
from cmux_team.model.text import did_you_mean
from cmux_team.prompts.command import Command, from_fields, from_files
from cmux_team.prompts.library import CLIMPT, MESSAGES, Library, Profile, profile_name
from cmux_team.prompts.template import path_part
from cmux_team.store.files import atomic_write, file_signature, read_or_none, read_text, write_record

MAX_REGISTRY = 32 * 1024 * 1024


class Listing(NamedTuple):
    commands: list[Command]
    warnings: list[str]


class Description(NamedTuple):
    command: Command
    files: list[Path]  # the one in force for each edition and adaptation


class _Tools(msgspec.Struct, rename="camel"):
    available_configs: list[str] = []
    commands: list[Any] = []


class _Registry(msgspec.Struct):
    version: str = "1.0.0"
    description: str = "The prompt commands of this project"
    tools: _Tools = msgspec.field(default_factory=_Tools)


class _Config(msgspec.Struct):
    registries: dict[str, str] = {}


class _Source(NamedTuple):
    """One command's files, the default first. Plain strings, since a thousand Paths are slow to make."""

    profile: Profile
    files: list[str]


def registry_files(library: Library) -> dict[str, Path]:
    """Each agent's registry, as `registry_config.json` has it."""
    config = library.config / "registry_config.json"
    try:
        text = read_text(config, MAX_REGISTRY) if config.exists() else "{}"
        stated = msgspec.json.decode(text, type=_Config).registries
    except msgspec.DecodeError as error:
        raise TeamError(f"{config} is damaged ({error}). Mend or delete it.") from None
    paths = {agent: library.root / path for agent, path in stated.items()}
    return {CLIMPT: library.folder / "registry.json"} | paths


def registry_file(library: Library, agent: str = CLIMPT) -> Path:
    usual = library.root / ".agent" / path_part(agent, "an agent") / "registry.json"
    return registry_files(library).get(agent, usual)


def list_commands(library: Library, agent: str = CLIMPT) -> Listing:
    """In the registry's order, then the rest. Of a prompt and its entry, the one saved later counts."""
    warnings: list[str] = []
    file = registry_file(library, agent)
    try:
        commands = _entries(_read_registry(file))
    except TeamError as error:
        commands = {}
        warnings.append(str(error))
    written = file.stat().st_mtime_ns if commands else 0
    sources = {
        name: source
        for name, source in _sources(library, agent, warnings).items()
        if name not in commands or os.stat(source.files[0]).st_mtime_ns >= written
    }
    commands |= _read_through_cache(sources, commands, file, warnings)
    return Listing(list(commands.values()), warnings)


def write_registry(library: Library, agent: str = CLIMPT) -> Listing:
    """Write the registry from the prompt files. If one of them cannot be read, nothing is written."""
    file = registry_file(library, agent)
    registry, warnings = _Registry(), list[str]()
    with suppress(TeamError):  # a damaged one is what this mends
        registry = _read_registry(file)
    known = _entries(registry)
    sources = _sources(library, agent, warnings)
    if warnings or not sources:
        raise TeamError("\n".join(warnings) or "There are no prompts. `cmux-team prompt init` makes some.")
    commands = [_read(source, known.get(name)) for name, source in sources.items()]
    registry.tools = _Tools(sorted({command.c1 for command in commands}), list(commands))
    atomic_write(file, msgspec.json.format(msgspec.json.encode(registry), indent=2))
    return Listing(
        commands, [f"{name} has no prompt file, so it was left out." for name in known - sources.keys()]
    )


def describe(library: Library, c1: str, c2: str, c3: str, agent: str = CLIMPT) -> Description:
    """`c1` may also be a profile's whole name, which then says whose command it is."""
    files: list[str] = []
    with suppress(TeamError):  # a registry may list what has no profile here
        profile = library.profile(profile_name(agent, c1))
        agent, c1 = profile.agent, profile.c1
        files = dict(_walk(profile)).get(f"{c1} {c2} {c3}", [])
    commands, warnings = list_commands(library, agent)
    by_name = {command.name: command for command in commands}
    if command := by_name.get(name := f"{c1} {c2} {c3}"):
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


def _entries(registry: _Registry) -> dict[str, Command]:
    commands: dict[str, Command] = {}
    for fields in registry.tools.commands:
        if isinstance(fields, dict) and fields.keys() >= {"c1", "c2", "c3"}:
            command = from_fields(fields)
            commands.setdefault(command.name, command)
    return commands


def _sources(library: Library, agent: str, warnings: list[str]) -> dict[str, _Source]:
    found: dict[str, _Source] = {}
    for name in [MESSAGES] if agent == MESSAGES else library.profile_names():
        try:
            profile = library.profile(name)
        except TeamError as error:
            warnings.append(str(error))
            continue
        if agent in (profile.agent, MESSAGES):
            found |= {name: _Source(profile, files) for name, files in _walk(profile)}
    return found


def _walk(profile: Profile) -> Iterator[tuple[str, list[str]]]:
    found: dict[tuple[str, str], dict[str, str]] = {}
    for top in reversed(profile.folders):
        for c2 in _names_in(str(top)):
            for c3 in _names_in(f"{top}/{c2}"):
                for name in _names_in(folder := f"{top}/{c2}/{c3}"):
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


def _read(source: _Source, known: Command | None) -> Command:
    return from_files(source.profile, [Path(file) for file in source.files], known)


def _read_through_cache(
    sources: dict[str, _Source], known: dict[str, Command], registry: Path, warnings: list[str]
) -> dict[str, Command]:
    """Reading a thousand headers would take longer than all the rest of a search."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    key = f"{zlib.crc32(os.fsencode(registry)):08x}"
    file = home / "cmux-team" / f"prompts-{__version__}-{key}.json"
    cached = read_or_none(file, dict[str, Command]) or {}
    registry_stamp = file_signature(registry)
    fresh = {}
    for name, source in sources.items():
        version = ascii([name, registry_stamp, file_signature(source.files[0]), source.files])
        try:
            fresh[version] = cached.get(version) or _read(source, known.get(name))
        except TeamError as error:
            warnings.append(str(error))
    if fresh.keys() - cached.keys():
        with suppress(OSError):  # home is read-only in a sandbox
            write_record(file, fresh, durable=False)
    return {command.name: command for command in fresh.values()}
