"""Validates `team.json` as people write it."""

import dataclasses
import json
import re
from pathlib import Path
from types import UnionType
from typing import Any, Literal, get_args, get_origin

import pydantic

from cmux_team.errors import TeamError
from cmux_team.model.globs import check_glob
from cmux_team.model.settings import Settings
from cmux_team.model.text import did_you_mean, one_line
from cmux_team.store.files import read_text

MAX_SIZE = 1024 * 1024

_VALIDATOR = pydantic.TypeAdapter(Settings)


class _BadKey(Exception):
    def __init__(self, path: tuple[object, ...], cause: str) -> None:
        self.path, self.cause = path, cause


def read_settings_text(path: Path) -> str:
    return read_text(path, MAX_SIZE)


def parse_settings(text: str, path: Path) -> Settings:
    """Validate the text of `team.json`. `path` is only for error messages."""
    try:
        return _validate(parse_object(text, path))
    except _BadKey as bad:
        name = ".".join(map(str, bad.path))
        raise TeamError(f'{path}, line {_line_of(bad.path, text)}: "{name}": {bad.cause}') from None


def describe_differences(old: Settings, new: Settings) -> dict[str, str]:
    """A line for each key that differs. The values of `agents` are left out, since they may hold a key."""
    lines = {}
    before, after = dataclasses.asdict(old), dataclasses.asdict(new)
    for key in before:
        if before[key] != after[key]:
            was, now = (one_line(json.dumps(each[key], ensure_ascii=False), 200) for each in (before, after))
            lines[key] = (
                f'"{key}" differs.' if key == "agents" else f'"{key}" is {was}, and the file says {now}.'
            )
    return lines


def parse_object(text: str, path: Path) -> dict[str, Any]:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            if key in found:
                raise TeamError(f'{path}, line {_line_of((key,), text)}: "{key}" is given twice. Keep one.')
            found[key] = value
        return found

    try:
        written = json.loads(text, object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        raise TeamError(
            f"{path}, line {error.lineno}: this is not valid JSON ({error.msg}). "
            "Fix it; JSON has no comments and no comma after the last item."
        ) from None
    except (RecursionError, ValueError):
        raise TeamError(f"{path} holds a value too deep or too long to read. Remove it.") from None
    if not isinstance(written, dict):
        raise TeamError(f"{path}, line 1: it must hold one JSON object. `{{}}` is valid.")
    return written


def _validate(written: dict[str, Any]) -> Settings:
    try:
        settings = _VALIDATOR.validate_python(_tidy(written, Settings, ()))
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        cause = first["msg"].removeprefix("Value error, ").replace("tuple", "list")
        raise _BadKey(first["loc"], f"{cause}. Fix or remove it.") from None
    named = [(("roles", role, "agent"), choice.agent) for role, choice in settings.roles.items()]
    for path, name in [(("agent",), settings.agent), *named]:
        try:
            settings.profile(name or settings.agent)
        except TeamError as error:
            raise _BadKey(path, str(error)) from None
    _check_globs(settings)
    _check_chains(settings, "fallback")
    _check_chains(settings, "escalate")
    return settings


def _check_chains(settings: Settings, link: str) -> None:
    """`link` is the key with which a profile names the next."""
    for name, profile in settings.agents.items():
        chain = [name]
        while successor := getattr(profile, link):
            key = ("agents", chain[-1], link)
            chain.append(successor)
            if successor in chain[:-1]:
                raise _BadKey(key, f"these profiles make a loop: {' -> '.join(chain)}. Remove one.")
            try:
                profile = settings.profile(successor)
            except TeamError as error:
                raise _BadKey(key, str(error)) from None


def _check_globs(settings: Settings) -> None:
    globs = {"copy": settings.copy, "protected": settings.protected, "setup_inputs": settings.setup_inputs}
    for key, patterns in {**globs, "check_report": (settings.check_report or "",)}.items():
        for pattern in patterns:
            try:
                check_glob(pattern)
            except ValueError:
                raise _BadKey(
                    (key,), f"{pattern!r} is not a valid glob. Write it as in .gitignore."
                ) from None


def _tidy(value: Any, kind: Any, path: tuple[object, ...]) -> Any:
    """Forgive letter case, `null` and a lone value where a list belongs; refuse unknown keys."""
    if isinstance(kind, UnionType):
        kind = get_args(kind)[0]
    if isinstance(value, dict) and dataclasses.is_dataclass(kind):
        return _tidy_section(value, {field.name: field.type for field in dataclasses.fields(kind)}, path)
    if isinstance(value, dict) and get_origin(kind) is dict:
        inner = get_args(kind)[1]
        return {key: _tidy(item, inner, (*path, key)) for key, item in value.items() if item is not None}
    if isinstance(value, str) and get_origin(kind) is Literal:
        return value.strip().lower()
    if isinstance(value, str) and get_origin(kind) is tuple and path[-1] != "command":
        return [value]
    if isinstance(value, bool) and kind in (int, float):
        raise _BadKey(path, "it should be a number.")
    return value


def _tidy_section(written: dict[str, Any], known: dict[str, Any], path: tuple[object, ...]) -> dict[str, Any]:
    section: dict[str, Any] = {}
    for key, value in written.items():
        name = key.strip().lower().replace("-", "_")
        if name not in known:
            raise _BadKey((*path, key), f"there is no such setting.{did_you_mean(name, known)}")
        if name in section:
            raise _BadKey((*path, key), "it is given twice. Keep one.")
        if value is not None:
            section[name] = _tidy(value, known[name], (*path, name))
    return section


def _line_of(path: tuple[object, ...], text: str) -> int:
    position = 0
    for key in path:
        if match := re.compile(rf'"{re.escape(str(key))}"\s*:', re.IGNORECASE).search(text, position):
            position = match.start()
    return text.count("\n", 0, position) + 1
