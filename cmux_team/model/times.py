"""Moments and durations: how they are written and read, and how long to wait before a retry."""

import re
from datetime import UTC, datetime
from typing import NamedTuple

from cmux_team.errors import TeamError

_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


class BackOff(NamedTuple):
    """A delay in seconds that doubles with each retry, up to a limit."""

    first: float
    longest: float

    def delay(self, retries: int) -> float:
        return min(self.first * 2.0 ** min(retries, 30), self.longest)


def timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def epoch(stamp: str) -> float:
    """Seconds since 1970, or 0 for what is no ISO 8601 time."""
    try:
        return datetime.fromisoformat(stamp).timestamp()
    except ValueError:
        return 0.0


def clock_time(moment: float, *, seconds: bool = False) -> str:
    """Local time, with the date unless it is today."""
    local = datetime.fromtimestamp(moment)
    day = "" if local.date() == datetime.now().date() else "%Y-%m-%d "
    return local.strftime(day + ("%H:%M:%S" if seconds else "%H:%M"))


def format_duration(seconds: float) -> str:
    minutes, rest = divmod(max(0, int(seconds)), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h{minutes:02d}m"
    return f"{minutes}m{rest:02d}s" if minutes else f"{rest}s"


def parse_duration(text: str) -> float:
    part = r"(\d+(?:\.\d+)?)\s*([dhms])\s*"
    if not re.fullmatch(f"(?:{part})+", text.strip().lower()):
        raise TeamError(f"{text!r} is not a duration. Write it as 45m, 8h or 2d.")
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(part, text.lower()))
