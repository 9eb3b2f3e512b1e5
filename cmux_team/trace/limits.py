"""Reads what a model API says of its limits: how much of a subscription is used, and why it refuses."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from typing import Any

from dateutil import tz

from cmux_team.model.agent import ApiError
from cmux_team.model.spend import UsageLimit, UsageWindow
from cmux_team.model.times import epoch
from cmux_team.trace.wire.content import parse_json

LONGEST_SECONDS = 32 * 86400  # a monthly limit; a later time is a misread header
_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_CLAUDE_ACCOUNT_WINDOWS = {
    "five_hour": "the five-hour limit",
    "seven_day": "the weekly limit",
    "overage": "the limit on extra usage",
    "": "the usage limit",
}
_CLAUDE_WINDOW_MINUTES = {"5h": 5 * 60, "7d": 7 * 24 * 60}
_SUBSCRIPTION_HEADERS = ("anthropic-ratelimit-unified-", "x-codex-")
_CODEX_ACCOUNT_LIMITS = ("", "codex", "premium")  # any other name is a model's own allowance
# Google refuses a bad key with status 400. Without credit, Anthropic answers 400 and OpenAI 429.
_BAD_ACCOUNT = re.compile(
    r"api.?key (is )?(not valid|invalid|expired)|(invalid|incorrect) (x-)?api.?key"
    r"|credit balance|insufficient.(quota|credit|balance|funds)|billing_error",
    re.IGNORECASE,
)
_ADDRESS = re.compile(r"\w://\S+|(\.\w+|localhost|\]|::\w*):\d+|\bport\W{1,3}\d+")
_STATUS = re.compile(r"(?<![\w.-])[45]\d\d(?![\w-]|[.,]\d| ?(ms|s|seconds|tokens|bytes)\b)")
_KINDS_BY_WORD = (
    (ApiError.LOGIN, re.compile(r"authenticat|unauthori[sz]ed|\blog ?in\b", re.IGNORECASE)),
    (ApiError.RATE_LIMIT, re.compile(r"rate.?limit|usage limit|quota", re.IGNORECASE)),
    (ApiError.OTHER, re.compile(r"prompt was blocked")),
)


def error_kind(message: str, status: int = 0) -> ApiError:
    """Classify an API error.

    Without a `status`, the message is searched for one. Unknown errors are retried.
    """
    message = _ADDRESS.sub(" ", message)  # a port such as 443 is no status
    if not status and (found := _STATUS.search(message)):
        status = int(found[0])
    if status in (401, 402, 403) or _BAD_ACCOUNT.search(message):
        return ApiError.LOGIN
    if status == 429:
        return ApiError.RATE_LIMIT
    if status >= 400:
        return ApiError.SERVER if status >= 500 or status in (408, 409, 499) else ApiError.OTHER
    return next((kind for kind, words in _KINDS_BY_WORD if words.search(message)), ApiError.SERVER)


def read_limit(
    status: int, headers: Mapping[str, str], body: bytes, model: str, now: float
) -> UsageLimit | None:
    """The limit that refused a request to `model`, if the reply says when it ends.

    Header names are in lower case.
    """
    if status not in (400, 429):
        return None
    error = _error_in(body)
    sources = [_spend_limit(error, now)]  # the only limit that can come with status 400
    if status == 429:
        sources += [
            _claude_subscription(headers, model),
            _codex_subscription(headers, error, model, now),
            _google_quota(error, model, now),
            (_rate_limit(model, until) for until in _retry_times(headers, now)),
            (_rate_limit(model, until) for until in _bucket_resets(headers, now)),
        ]
    for source in sources:
        plausible = [limit for limit in source if now < limit.until < now + LONGEST_SECONDS]
        if plausible:
            return max(plausible, key=lambda limit: limit.until)
    return None


def read_windows(headers: Mapping[str, str], now: float) -> list[UsageWindow]:
    """The usage windows of the whole account that a reply gives. Header names are in lower case."""
    return [
        UsageWindow(_window_name(minutes), round(min(used_percent, 100), 2), resets_at, now)
        for minutes, used_percent, resets_at in (*_claude_windows(headers), *_codex_windows(headers))
        if used_percent >= 0
        and 0 < minutes * 60 <= LONGEST_SECONDS
        and now < resets_at < now + LONGEST_SECONDS
    ]


def is_from_subscription(headers: Mapping[str, str]) -> bool:
    return any(name.startswith(_SUBSCRIPTION_HEADERS) for name in headers)


def _claude_windows(headers: Mapping[str, str]) -> Iterator[tuple[float, float, float]]:
    for window, minutes in _CLAUDE_WINDOW_MINUTES.items():
        prefix = f"anthropic-ratelimit-unified-{window}"
        share = _number(headers.get(f"{prefix}-utilization"), default=-1)
        yield minutes, 100 * share, _number(headers.get(f"{prefix}-reset"))


def _codex_windows(headers: Mapping[str, str]) -> Iterator[tuple[float, float, float]]:
    for window in ("primary", "secondary") if _is_on_codex_account(headers) else ():
        yield (
            _number(headers.get(f"x-codex-{window}-window-minutes")),
            _number(headers.get(f"x-codex-{window}-used-percent"), default=-1),
            _number(headers.get(f"x-codex-{window}-reset-at")),
        )


def _is_on_codex_account(headers: Mapping[str, str]) -> bool:
    return headers.get("x-codex-active-limit", "") in _CODEX_ACCOUNT_LIMITS


def _window_name(minutes: float) -> str:
    hours, days = round(minutes / 60), round(minutes / (24 * 60))
    if hours < 24:
        return f"{hours}-hour" if hours else f"{minutes:.0f}-minute"
    return {1: "daily", 7: "weekly"}.get(days, f"{days}-day")


def _error_in(body: bytes) -> dict[str, Any]:
    match parse_json(body):
        case {"error": dict(error)} | [{"error": dict(error)}]:  # Google may wrap it in a list
            return error
    return {}


def _spend_limit(error: dict[str, Any], now: float) -> Iterator[UsageLimit]:
    match error:
        case {"details": {"error_code": "enforced_spend_limit_reached"}}:
            first_day = datetime.fromtimestamp(now, UTC).replace(day=1)
            next_month = (first_day + timedelta(days=31)).replace(day=1)
            yield UsageLimit(_start_of_day(next_month), "the monthly spend limit")
        case {"message": str(message)}:
            if found := re.search(r"regain access on (\S+) at (\S+) UTC", message):
                yield UsageLimit(epoch(f"{found[1]}T{found[2]}Z"), "the spend limit")


def _claude_subscription(headers: Mapping[str, str], model: str) -> Iterator[UsageLimit]:
    # Every reply to a subscriber has a reset time, which matters only once the allowance is used up.
    if headers.get("anthropic-ratelimit-unified-status") != "rejected":
        return
    until = _number(headers.get("anthropic-ratelimit-unified-reset"))
    window = headers.get("anthropic-ratelimit-unified-representative-claim", "")
    family = window.removeprefix("seven_day_")
    if window in _CLAUDE_ACCOUNT_WINDOWS:
        yield UsageLimit(until, _CLAUDE_ACCOUNT_WINDOWS[window])
    elif family in re.findall("[a-z]+", model.lower()):
        yield UsageLimit(until, f"the weekly limit on {family.title()}", family=family)
    else:
        yield _model_limit(model, until)


def _codex_subscription(
    headers: Mapping[str, str], error: dict[str, Any], model: str, now: float
) -> Iterator[UsageLimit]:
    resets = [_number(error.get("resets_at")), now + _number(error.get("resets_in_seconds"))]
    for window in ("primary", "secondary"):
        if _number(headers.get(f"x-codex-{window}-used-percent")) >= 100:
            resets.append(_number(headers.get(f"x-codex-{window}-reset-at")))
    for until in resets:
        yield UsageLimit(until) if _is_on_codex_account(headers) else _model_limit(model, until)


def _google_quota(error: dict[str, Any], model: str, now: float) -> Iterator[UsageLimit]:
    details = error.get("details")
    for detail in details if isinstance(details, list) else []:
        match detail:
            case {"retryDelay": str(delay)}:
                yield _rate_limit(model, now + _duration(delay))
            case {"metadata": {"quotaResetTimeStamp": str(reset)}}:
                yield _model_limit(model, epoch(reset))
            case {"violations": list(quotas)} if "PerDay" in str(quotas):
                # A daily quota resets at midnight Pacific time, even if `retryDelay` says a few seconds.
                tomorrow = datetime.fromtimestamp(now, tz.gettz("America/Los_Angeles")) + timedelta(days=1)
                yield UsageLimit(_start_of_day(tomorrow), f"the daily quota of {model}", model=model)


def _retry_times(headers: Mapping[str, str], now: float) -> Iterator[float]:
    yield now + _number(headers.get("retry-after-ms")) / 1000
    yield now + _number(headers.get("retry-after"))
    with suppress(ValueError, OverflowError):
        yield parsedate_to_datetime(headers.get("retry-after", "")).timestamp()


def _bucket_resets(headers: Mapping[str, str], now: float) -> Iterator[float]:
    """When each empty token bucket is full again. Anthropic gives a time, OpenAI a duration."""
    for name, remaining in headers.items():
        if "ratelimit" in name and "remaining" in name and remaining.strip() == "0":
            reset = headers.get(name.replace("remaining", "reset"), "")
            yield epoch(reset) or now + _duration(reset)


def _model_limit(model: str, until: float) -> UsageLimit:
    return UsageLimit(until, f"the usage limit on {model}", model=model)


def _rate_limit(model: str, until: float) -> UsageLimit:
    """Describe a limit per minute. It is on one model, since the APIs count each model separately."""
    return UsageLimit(until, f"the rate limit on {model}", model=model)


def _start_of_day(moment: datetime) -> float:
    return moment.replace(hour=0, minute=0, second=0, microsecond=0).timestamp()


def _duration(text: str) -> float:
    """The seconds in a text such as `6m0s` or `20ms`."""
    parts = re.findall(r"(\d+(?:\.\d+)?)(ms|[smhd])", text)
    return sum(float(number) * _UNIT_SECONDS[unit] for number, unit in parts)


def _number(value: Any, default: float = 0.0) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return default
