"""What model requests have used, and which budget cap that reaches."""

from datetime import date

import msgspec

from cmux_team.model.settings import Budget


class Spend(msgspec.Struct, frozen=True):
    """`tokens` counts every kind, cached ones too. `usd` leaves out the models in `unpriced`."""

    usd: float = 0.0
    tokens: int = 0
    requests: int = 0
    unpriced: tuple[str, ...] = ()

    def __add__(self, other: "Spend") -> "Spend":
        return Spend(
            self.usd + other.usd,
            self.tokens + other.tokens,
            self.requests + other.requests,
            tuple(sorted({*self.unpriced, *other.unpriced})),
        )

    def dollars(self) -> str:
        if not self.unpriced:
            return format_usd(self.usd)
        return f"{format_usd(self.usd)} + unpriced" if self.usd else "unpriced"

    def describe(self) -> str:
        return f"{self.dollars()}, {format_tokens(self.tokens)} tokens"


class UsageSnapshot(msgspec.Struct):
    """What the proxy knows now. `held`, `last_request` and `in_flight` go by agent id."""

    day: str = ""
    day_spend: Spend = Spend()
    tasks: dict[str, Spend] = {}
    held: dict[str, str] = {}
    limited_until: float = 0.0
    last_request: dict[str, float] = {}
    in_flight: list[str] = []

    def today(self) -> Spend:
        return self.day_spend if self.day == local_day() else Spend()

    def task(self, task_id: str) -> Spend:
        return self.tasks.get(task_id, Spend())


def reached_cap(budget: Budget, usage: UsageSnapshot, task_id: str | None) -> str | None:
    """The key under "budget" that holds back the next request of this task, or of anyone."""
    caps: list[tuple[str, float | None, float]] = []
    if task_id is not None:
        spend = usage.task(task_id)
        caps += [("task_usd", budget.task_usd, spend.usd), ("task_tokens", budget.task_tokens, spend.tokens)]
    caps.append(("day_usd", budget.day_usd, usage.today().usd))
    return next((name for name, cap, used in caps if cap is not None and used >= cap), None)


def local_day(moment: float | None = None) -> str:
    return (date.today() if moment is None else date.fromtimestamp(moment)).isoformat()


def format_usd(usd: float) -> str:
    if 0 < usd < 0.01:
        return f"${usd:.4f}" if usd >= 0.0001 else "<$0.0001"
    return f"${usd:,.2f}"


def format_tokens(count: int) -> str:
    if count >= 999_500:
        return f"{count / 1e6:,.1f}M"
    return f"{count / 1e3:.0f}k" if count >= 10_000 else str(count)
