"""Reads the values of front matter as people type them, naming the line of one that makes no sense."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import Any, TypeVar

from cmux_team.errors import TeamError
from cmux_team.model.text import did_you_mean, one_line
from cmux_team.store import front_matter

T = TypeVar("T")
E = TypeVar("E", bound=StrEnum)

_HEADING = re.compile(r"^ {0,3}#{1,6}[ \t]+(\S.*)$|^(\S.*)\n=+[ \t]*$", re.MULTILINE)
_EMPTY = {"", "~", "null"}
_BOOLEANS = {
    "true": True,
    "yes": True,
    "on": True,
    "1": True,
    "false": False,
    "no": False,
    "off": False,
    "0": False,
}


class Fields:
    """A key is the same in any spelling: `depends_on`, `depends-on`, `Depends on` and `dependsOn`."""

    def __init__(self, path: Path, text: str, synonyms: Mapping[str, Iterable[str]] | None = None) -> None:
        """`path` is only for error messages."""
        self._path, self._text = path, text
        if not self._text.strip():
            raise TeamError(f"{path}, line 1: the file is empty. Write it, or delete it.")
        self.written, self.body = front_matter.parse(self._text, path)
        main_key = {_fold(word): _fold(key) for key, words in (synonyms or {}).items() for word in words}
        self._spelling: dict[str, str] = {}  # each key as the file has it
        for key in self.written:
            folded = main_key.get(_fold(key), _fold(key))
            if folded in self._spelling:
                raise self.error(key, f"`{self._spelling[folded]}` is the same key. Keep one.")
            self._spelling[folded] = key

    def has(self, key: str) -> bool:
        return _fold(key) in self._spelling

    def other_than(self, keys: Iterable[str]) -> dict[str, Any]:
        """Every other key, with its value."""
        known = {self._spelling.get(_fold(key)) for key in keys}
        return {key: value for key, value in self.written.items() if key not in known}

    def nested(self, *keys: str) -> dict[str, Any]:
        """Those of `keys` whose value is more than text or a plain list."""
        return {key: self._value(key) for key in keys if not _is_flat(self._value(key))}

    def text(self, key: str) -> str:
        return self.read(key, one_line, "")

    def hint(self, key: str) -> str:
        """Text that nothing depends on, so that a nested value is passed over and not refused."""
        return "" if self.nested(key) else self.read(key, str, "")

    def command(self, key: str) -> str:
        """A shell command, exactly as written."""
        value = self._value(key)
        if not isinstance(value, str):
            raise self.error(key, "it should be one shell command. Join several with `&&`.")
        return "" if value.strip() in _EMPTY else value

    def words(self, key: str) -> tuple[str, ...]:
        return self.read(key, lambda text: tuple(map(str.strip, text.split(","))), ())

    def items(self, key: str) -> tuple[str, ...]:
        """The items of a list. A single value is a list of one."""
        if not self.text(key):
            return ()
        return tuple(item.strip() for item in _as_list(self._value(key)) if item.strip())

    def paths(self, key: str) -> tuple[str, ...]:
        """A list, or paths with commas between them. Like `hint`, it refuses nothing."""
        if not self.hint(key):
            return ()
        return self.items(key) if isinstance(self._value(key), list) else self.words(key)

    def flag(self, key: str) -> bool:
        return self.read(key, lambda text: _BOOLEANS[_one_of(text, list(_BOOLEANS))], False)

    def choice(self, key: str, default: E) -> E:
        enum = type(default)
        return self.read(key, lambda text: enum(_one_of(text, list(enum))), default)

    def time(self, key: str) -> str:
        return self.read(key, iso_time, "")

    def read(self, key: str, convert: Callable[[str], T], default: T) -> T:
        value = self._value(key)
        if not _is_flat(value):
            raise self.error(key, "it should be text or a plain list. Put it in quotes.")
        text = ", ".join(_as_list(value)).strip()
        try:
            return default if text.lower() in _EMPTY else convert(text)
        except TeamError as error:
            raise self.error(key, str(error)) from None

    def error(self, key: str, cause: str) -> TeamError:
        line = front_matter.line_of(self._spelling.get(_fold(key), key), self._text)
        return TeamError(f"{self._path}, line {line}: `{key}`: {cause}")

    def heading(self) -> str:
        match = _HEADING.search(self.body)
        return one_line(match[1] or match[2]) if match else ""

    def _value(self, key: str) -> Any:
        return self.written[self._spelling[_fold(key)]] if self.has(key) else ""


def iso_time(text: str) -> str:
    """ISO 8601 where the spelling has one meaning. `01/02/2026` has two, so it stays as written."""
    with suppress(ValueError):
        datetime.fromisoformat(text)
        return text
    from dateutil import parser

    plain = re.sub("[年月]", "-", unicodedata.normalize("NFKC", text)).replace("日", " ")
    with suppress(ValueError, OverflowError):
        moment = parser.parse(plain, default=datetime.min)
        is_year_first = re.match(r"\d{4}", plain)
        is_clear = is_year_first or moment == parser.parse(plain, dayfirst=True, default=datetime.min)
        if is_clear and moment.year > datetime.min.year:
            return moment.isoformat().removesuffix("T00:00:00")
    return text


def _fold(key: str) -> str:
    return key.lower().replace("_", "").replace("-", "").replace(" ", "")


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _is_flat(value: Any) -> bool:
    return all(isinstance(item, str) for item in _as_list(value))


def _one_of(text: str, known: list[str]) -> str:
    if text.lower() not in known:
        raise TeamError(f"{text!r} is not understood.{did_you_mean(text.lower(), map(str, known))}")
    return text.lower()
