"""What model requests have used, and what holds the next one back: a cap, a usage limit or the reserve."""

import re
import zlib
from datetime import date

import msgspec

from cmux_team.model.agent import ApiError, Loop
from cmux_team.model.settings import Budget, Profile
from cmux_team.model.times import clock_time


class Spend(msgspec.Struct, frozen=True):
    """Dollars, tokens of every kind (cached ones too) and requests.

    `estimated` names the models whose part of `usd` is an estimate.
    """

    usd: float = 0.0
    tokens: int = 0
    requests: int = 0
    estimated: tuple[str, ...] = ()

    def __add__(self, other: "Spend") -> "Spend":
        return Spend(
            self.usd + other.usd,
            self.tokens + other.tokens,
            self.requests + other.requests,
            tuple(sorted({*self.estimated, *other.estimated})),
        )

    def __sub__(self, earlier: "Spend") -> "Spend":
        """What was spent since. It is never below zero, though the traces may have been deleted meanwhile."""
        usd, tokens = max(0.0, self.usd - earlier.usd), max(0, self.tokens - earlier.tokens)
        return Spend(usd, tokens, max(0, self.requests - earlier.requests), self.estimated)

    def dollars(self) -> str:
        return format_usd(self.usd, is_estimate=bool(self.estimated))

    def describe(self) -> str:
        return f"{self.dollars()}, {format_tokens(self.tokens)} tokens"


class UsageLimit(msgspec.Struct, frozen=True):
    """The model API refuses requests until the time `until`.

    `account` is an `account_key`; if it is empty, the limit may be on any account. The limit is on one
    `model`, on one `family` of models such as "opus", or, if both are empty, on every model.
    """

    until: float
    description: str = "the usage limit"
    account: str = ""
    upstream: str = ""
    model: str = ""
    family: str = ""
    since: float = 0.0

    def covers(self, account: str, model: str) -> bool:
        if self.account not in ("", account):
            return False
        if self.family:
            return self.family in re.findall("[a-z]+", model.lower())
        return self.model.lower() in ("", model.lower())

    def describe(self) -> str:
        return f"{self.description}, which resets at {clock_time(self.until)}"


class UsageWindow(msgspec.Struct, frozen=True):
    """How much of a subscription's allowance for one period is used, as a reply of the model API said."""

    name: str  # such as "5-hour" or "weekly"
    used_percent: float
    resets_at: float
    measured_at: float = 0.0

    def is_in_reserve(self, budget: Budget) -> bool:
        return bool(budget.reserve_percent and self.used_percent > 100 - budget.reserve_percent)


class LastReply(msgspec.Struct, frozen=True):
    """A reply that leaves an agent nothing to do: an error, or the model's words with no tool call."""

    time: float  # of the request
    error: ApiError | None = None
    message: str = ""  # the error's


class UsageSnapshot(msgspec.Struct):
    """What the proxy knows now. `held`, `last_request`, `last_reply`, `loops` and `in_flight` go by agent."""

    day: str = ""
    day_spend: Spend = Spend()
    tasks: dict[str, Spend] = {}
    held: dict[str, str] = {}
    limited_until: float = 0.0  # when the last of `limits` ends
    last_request: dict[str, float] = {}
    last_reply: dict[str, LastReply] = {}
    loops: dict[str, Loop] = {}
    in_flight: list[str] = []
    limits: list[UsageLimit] = []
    windows: dict[str, list[UsageWindow]] = {}  # by account
    # By account: the model that an agent really asked for, for each name in the settings. The name may be
    # an alias such as "opus", or empty for the agent program's default.
    resolved_models: dict[str, dict[str, str]] = {}

    def today(self) -> Spend:
        return self.day_spend if self.day == local_day() else Spend()

    def task(self, task_id: str) -> Spend:
        return self.tasks.get(task_id, Spend())

    def active_limits(self, now: float) -> list[UsageLimit]:
        limits = self.limits or [UsageLimit(self.limited_until)]  # an older proxy wrote only the time
        return [limit for limit in limits if limit.until > now]

    def current_windows(self, profile: Profile, now: float) -> list[UsageWindow]:
        """The windows of this profile's account. What was measured before a reset no longer counts."""
        return [window for window in self.windows.get(account_key(profile), ()) if window.resets_at > now]


def account_key(profile: Profile) -> str:
    """Stands for a profile's login. The same program in the same environment uses the same account."""
    launch = repr((profile.program, sorted(profile.env.items())))
    return f"{profile.kind}-{zlib.crc32(launch.encode()):08x}"  # a checksum, since `env` may hold a key


def reached_limit(usage: UsageSnapshot, profile: Profile, model: str, now: float) -> UsageLimit | None:
    """The limit that holds an agent of this profile and model now; of several, the one that ends last.

    `model` is empty for the agent program's default. Until some agent has shown which model that is,
    only a limit on the whole account holds it.
    """
    account = account_key(profile)
    model = usage.resolved_models.get(account, {}).get(model, model)
    holding = [limit for limit in usage.active_limits(now) if limit.covers(account, model)]
    return max(holding, key=lambda limit: limit.until, default=None)


def reached_reserve(budget: Budget, usage: UsageSnapshot, profile: Profile, now: float) -> UsageWindow | None:
    """The window of this profile's account that has only the reserve left; of several, the last to reset."""
    windows = [window for window in usage.current_windows(profile, now) if window.is_in_reserve(budget)]
    return max(windows, key=lambda window: window.resets_at, default=None)


def reached_cap(budget: Budget, usage: UsageSnapshot, task_id: str | None) -> str | None:
    """The key under "budget" that holds back the next request of this task, or of every agent."""
    caps: list[tuple[str, float | None, float]] = []
    if task_id is not None:
        spend = usage.task(task_id)
        caps.append(("task_usd", budget.task_usd, spend.usd))
        caps.append(("task_tokens", budget.task_tokens, spend.tokens))
    caps.append(("day_usd", budget.day_usd, usage.today().usd))
    for name, cap, used in caps:
        if cap is not None and used >= cap:
            return name
    return None


def local_day(moment: float | None = None) -> str:
    day = date.today() if moment is None else date.fromtimestamp(moment)
    return day.isoformat()


def format_usd(usd: float, *, is_estimate: bool = False) -> str:
    mark = "~" if is_estimate else ""
    if 0 < usd < 0.0001:
        return "<$0.0001"
    if 0 < usd < 0.01:
        return f"{mark}${usd:.4f}"
    return f"{mark}${usd:,.2f}"


def format_tokens(count: int) -> str:
    if count >= 999_500:
        return f"{count / 1e6:,.1f}M"
    return f"{count / 1e3:.0f}k" if count >= 10_000 else str(count)
