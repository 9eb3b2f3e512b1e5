"""Reads from a refusal when the API will take requests again."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime

from cmux_team.model.times import epoch
from cmux_team.trace.wire.content import parse_json

LONGEST = 32 * 86400  # a monthly cap; anything later is a misread header
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}


def limit_end(status: int, headers: Mapping[str, str], body: bytes, now: float) -> float | None:
    """When the limit lifts, if the reply says so. Header names are in lower case."""
    if status not in (400, 429):
        return None
    sources = [_stated_in_body(body, now)]
    if status == 429:
        sources = [_subscription(headers), *sources, _retry_after(headers, now), _empty_buckets(headers, now)]
    for source in sources:
        if moments := [moment for moment in source if now < moment < now + LONGEST]:
            return max(moments)
    return None


def _subscription(headers: Mapping[str, str]) -> Iterator[float]:
    """Every reply to a subscriber names a reset time, which matters only once the window is used up."""
    if headers.get("anthropic-ratelimit-unified-status") == "rejected":
        yield _number(headers.get("anthropic-ratelimit-unified-reset"))
    for window in ("primary", "secondary"):
        if _number(headers.get(f"x-codex-{window}-used-percent")) >= 100:
            yield _number(headers.get(f"x-codex-{window}-reset-at"))


def _stated_in_body(body: bytes, now: float) -> Iterator[float]:
    match parse_json(body):
        case {"error": {"resets_at": int(moment) | float(moment)}}:
            yield moment
        case {"error": {"resets_in_seconds": int(seconds) | float(seconds)}}:
            yield now + seconds
        case {"error": {"details": {"error_code": "enforced_spend_limit_reached"}}}:
            month = datetime.fromtimestamp(now, UTC).replace(day=1, hour=0, minute=0, second=0, microsecond=0)
            yield (month + timedelta(days=31)).replace(day=1).timestamp()
        case {"error": {"message": str(message)}}:
            if found := re.search(r"regain access on (\S+) at (\S+) UTC", message):
                yield epoch(f"{found[1]}T{found[2]}Z")


def _retry_after(headers: Mapping[str, str], now: float) -> Iterator[float]:
    yield now + _number(headers.get("retry-after-ms")) / 1000
    yield now + _number(headers.get("retry-after"))
    with suppress(ValueError, OverflowError):
        yield parsedate_to_datetime(headers.get("retry-after", "")).timestamp()


def _empty_buckets(headers: Mapping[str, str], now: float) -> Iterator[float]:
    """Anthropic gives a reset as a time, OpenAI as a duration such as `6m0s`."""
    for name, left in headers.items():
        if "ratelimit" in name and "remaining" in name and left.strip() == "0":
            reset = headers.get(name.replace("remaining", "reset"), "")
            parts = re.findall(r"(\d+(?:\.\d+)?)(ms|[smhd])", reset)
            yield epoch(reset) or now + sum(float(number) * _SECONDS[unit] for number, unit in parts)


def _number(text: str | None) -> float:
    try:
        return float(text or 0)
    except ValueError:
        return 0.0
