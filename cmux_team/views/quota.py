"""How much of each subscription's usage windows is used, as every front end shows it."""

import time

from msgspec import Struct

from cmux_team.model.profiles import BUILT_IN_PROFILES
from cmux_team.model.spend import account_key
from cmux_team.model.times import clock_time
from cmux_team.store.overview import Overview


class Quota(Struct, frozen=True):
    """One usage window of one account. The fields are the keys in `status --json`."""

    agent: str  # a profile that uses the account; the team's own, if that does
    window: str
    used_percent: float
    resets_at: float
    measured_at: float
    in_reserve: bool  # no new task starts on the account

    @property
    def label(self) -> str:
        return f"{self.agent} {self.window}"

    @property
    def used(self) -> str:
        return f"{self.used_percent:.0f}%"

    @property
    def reset(self) -> str:
        return f"resets at {clock_time(self.resets_at)}"

    def describe(self) -> str:
        reserve = ". The rest is your reserve, so no new task starts on it" if self.in_reserve else ""
        return f"{self.label}: {self.used} used, {self.reset}{reserve}"


def read_quotas(overview: Overview) -> list[Quota]:
    settings, now = overview.settings, time.time()
    profiles = BUILT_IN_PROFILES | settings.agents
    names_by_account: dict[str, str] = {}
    for name in sorted(profiles, key=lambda name: (name != settings.agent, name not in settings.agents)):
        names_by_account.setdefault(account_key(profiles[name]), name)
    return [
        Quota(
            agent=name,
            window=window.name,
            used_percent=window.used_percent,
            resets_at=window.resets_at,
            measured_at=window.measured_at,
            in_reserve=window.is_in_reserve(settings.budget),
        )
        for name in names_by_account.values()
        for window in overview.usage.current_windows(profiles[name], now)
    ]
