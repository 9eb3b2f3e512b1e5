"""Reads the values of front matter as people type them, naming the line of one that makes no sense."""

import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import Any, TypeVar

from cmux_team.errors import TeamError
from cmux_team.model.ids import parse_ids
from cmux_team.model.text import did_you_mean, one_line
from cmux_team.store import front_matter
from cmux_team.store.files import read_text

T = TypeVar("T")
E = TypeVar("E", bound=StrEnum)

_EMPTY = {"", "~", "null"}
_TRUTH = {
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
    def __init__(self, path: Path, limit: int) -> None:
        self._path, self._text = path, read_text(path, limit)
        if not self._text.strip():
            raise TeamError(f"{path}, line 1: the file is empty. Write it, or delete it.")
        self.written, self.body = front_matter.parse(self._text, path)
        self._values = {key.replace("-", "_"): value for key, value in self.written.items()}

    def text(self, key: str) -> str:
        return self.read(key, one_line, "")

    def command(self, key: str) -> str:
        """A shell command, exactly as written."""
        value = self._values.get(key, "")
        if not isinstance(value, str):
            raise self.error(key, "it should be one shell command. Join several with `&&`.")
        return "" if value.strip() in _EMPTY else value

    def words(self, key: str) -> tuple[str, ...]:
        return self.read(key, lambda text: tuple(map(str.strip, text.split(","))), ())

    def ids(self, key: str) -> tuple[str, ...]:
        return self.read(key, lambda text: () if text.lower() == "none" else tuple(parse_ids(text)), ())

    def flag(self, key: str) -> bool:
        return self.read(key, lambda text: _TRUTH[_among(text, list(_TRUTH))], False)

    def choice(self, key: str, default: E) -> E:
        return self.read(key, lambda text: type(default)(_among(text, list(type(default)))), default)

    def time(self, key: str) -> str:
        return self.read(key, iso_time, "")

    def read(self, key: str, convert: Callable[[str], T], default: T) -> T:
        try:
            text = _flatten(self._values.get(key, ""))
            return default if text.lower() in _EMPTY else convert(text)
        except TeamError as error:
            raise self.error(key, str(error)) from None

    def error(self, key: str, cause: str) -> TeamError:
        line = front_matter.line_of(key, self._text)
        return TeamError(f"{self._path}, line {line}: `{key}`: {cause}")

    def heading(self) -> str:
        match = re.search(r"^ {0,3}#{1,6}[ \t]+(\S.*)$|^(\S.*)\n=+[ \t]*$", self.body, re.MULTILINE)
        return one_line(match[1] or match[2]) if match else ""


def iso_time(text: str) -> str:
    """ISO 8601 where the spelling has one meaning. `01/02/2026` has two, so it stays as written."""
    with suppress(ValueError):
        datetime.fromisoformat(text)
        return text
    from dateutil import parser

    plain = re.sub("[年月]", "-", unicodedata.normalize("NFKC", text)).replace("日", " ")
    with suppress(ValueError, OverflowError):
        orders = [False] if re.match(r"\d{4}", plain) else [False, True]
        readings = {parser.parse(plain, dayfirst=order, default=datetime(1, 1, 1)) for order in orders}
        if len(readings) == 1 and (moment := readings.pop()).year > 1:
            return moment.isoformat().removesuffix("T00:00:00")
    return text


def _flatten(value: Any) -> str:
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) for item in items):
        raise TeamError("it should be text or a plain list. Put it in quotes.")
    return ", ".join(items).strip()


def _among(text: str, known: list[str]) -> str:
    if text.lower() not in known:
        raise TeamError(f"{text!r} is not understood.{did_you_mean(text.lower(), map(str, known))}")
    return text.lower()
