"""`logs/manager.log`: one `[time] event key=value` line for each thing that happens."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cmux_team.model.text import printable
from cmux_team.model.times import epoch, timestamp
from cmux_team.store.team import Team

ROTATE_AT = 5 * 1024 * 1024
KEPT = 3
MAX_VALUE = 500


class LogLine(NamedTuple):
    time: float
    text: str


def log(team: Team, event: str, **facts: object) -> None:
    """Append a line to the log. It never raises, since a full disk must not stop what is being logged."""
    pairs = (f"{key}={_quote(str(value))}" for key, value in facts.items() if value not in (None, ""))
    path = team.logs / "manager.log"
    with suppress(OSError):
        team.logs.mkdir(exist_ok=True)
        with path.open("a", encoding="utf-8") as file:
            file.write(" ".join([f"[{timestamp()}]", event, *pairs]) + "\n")
            is_full = file.tell() > ROTATE_AT
        if is_full:
            _rotate(path)


def log_tail(team: Team, count: int) -> list[str]:
    return read_tail(team.logs / "manager.log", count * 2000).split("\n")[:-1][-count:] if count else []


def read_log(team: Team, count: int) -> list[LogLine]:
    """The last lines of the log, each with its time apart, so that it can be shown as local time."""
    stamped = (line.removeprefix("[").partition("] ") for line in log_tail(team, count))
    return [LogLine(epoch(stamp), text) for stamp, _, text in stamped if text]


def read_tail(path: Path, size: int = 64 * 1024) -> str:
    """The end of any log, or nothing if there is none."""
    try:
        with path.open("rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - size))
            return file.read().decode(errors="replace")
    except FileNotFoundError:
        return ""


def _quote(value: str) -> str:
    if re.fullmatch(r"[\w./:@%+,-]+", value):
        return value
    return printable(json.dumps(value[:MAX_VALUE], ensure_ascii=False))


def _rotate(path: Path) -> None:
    names = [path, *(path.with_name(f"{path.name}.{age}") for age in range(1, KEPT + 1))]
    for age in reversed(range(KEPT)):
        if names[age].exists():
            names[age].replace(names[age + 1])
