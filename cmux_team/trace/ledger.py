"""The ledger: totals of spend by task, day, role and model. They stay when old requests are removed."""

import sqlite3
from collections import defaultdict
from collections.abc import Mapping
from datetime import date, datetime, time, timedelta
from typing import TYPE_CHECKING, Literal

import msgspec

from cmux_team.model.spend import Spend, local_day
from cmux_team.store.team import Team
from cmux_team.trace.database import opened

if TYPE_CHECKING:
    from cmux_team.trace.exchange import Exchange

Grouping = Literal["task", "role", "model", "day"]
_COLUMNS = {"task": "task_id", "role": "role", "model": "model", "day": "day"}
_SUMS = ("requests", "input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "usd")

# Whole days come from the ledger, which outlasts the requests, and the first day from its requests.
_ROWS_SINCE = f"""(
    SELECT task_id, role, model, day, estimated, {", ".join(_SUMS)} FROM ledger WHERE day > :first_day
    UNION ALL
    SELECT coalesce(task_id, ''), role, model, :first_day, estimated,
        1, input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, coalesce(cost_usd, 0.0)
    FROM requests WHERE time >= :since AND time + coalesce(duration_ms, 0) / 1000.0 < :midnight
)"""
_MAIN_MODEL = """
    SELECT model FROM requests WHERE task_id = ? AND agent_id = ? AND time >= ? AND time < ? AND model != ''
    GROUP BY model ORDER BY sum(input_tokens + output_tokens + cache_read_tokens + cache_write_tokens) DESC
"""


class Total(msgspec.Struct, frozen=True):
    """What one task, role, model or day used. The Master's task is the empty string.

    `estimated` names models, as in `Spend`.
    """

    key: str
    requests: int
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    usd: float
    estimated: tuple[str, ...]

    @property
    def spend(self) -> Spend:
        tokens = self.input_tokens + self.output_tokens + self.cache_read_tokens + self.cache_write_tokens
        return Spend(self.usd, tokens, self.requests, self.estimated)


def add_to_ledger(db: sqlite3.Connection, exchange: "Exchange") -> None:
    key = {
        "task_id": exchange.route.task_id or "",
        "day": exchange.day,
        "role": exchange.route.role,
        "model": exchange.model,
    }
    amounts = {
        "requests": 1,
        "input_tokens": exchange.usage.input,
        "output_tokens": exchange.usage.output,
        "cache_read_tokens": exchange.usage.cache_read,
        "cache_write_tokens": exchange.usage.cache_write,
        "usd": exchange.cost_usd,
        "estimated": exchange.is_estimate,
    }
    row = key | amounts
    additions = ", ".join(f"{name} = {name} + :{name}" for name in amounts)
    query = f"""
        INSERT INTO ledger ({", ".join(row)}) VALUES ({", ".join(f":{name}" for name in row)})
        ON CONFLICT ({", ".join(key)}) DO UPDATE SET {additions}
    """
    db.execute(query, row)


def totals(
    team: Team, by: Grouping, task_id: str | None = None, lock_timeout: float = 5, *, since: float = 0
) -> list[Total]:
    """The totals for one task or for all, in the order of their keys."""
    column = _COLUMNS[by]
    rows = f"FROM {_ROWS_SINCE if since else 'ledger'} WHERE " + ("task_id = :task" if task_id else "true")
    sums = ", ".join(f"sum({name})" for name in _SUMS)
    midnight = datetime.combine(date.fromtimestamp(since) + timedelta(days=1), time.min).timestamp()
    values = {"task": task_id, "since": since, "first_day": local_day(since), "midnight": midnight}
    with opened(team, lock_timeout) as db:
        db.execute("BEGIN")
        estimated = _models_by_key(db, f"SELECT DISTINCT {column}, model {rows} AND estimated", values)
        found = db.execute(f"SELECT {column}, {sums} {rows} GROUP BY 1 ORDER BY 1", values).fetchall()
    return [
        Total(key, **dict(zip(_SUMS, amounts, strict=True)), estimated=estimated[key])
        for key, *amounts in found
    ]


def task_spend(team: Team, task_id: str) -> Spend:
    return sum((total.spend for total in totals(team, "task", task_id)), Spend())


def main_model(team: Team, task_id: str, agent_id: str, start: float, end: float) -> str:
    """The model for which the agent used the most tokens in that time. Empty if no such request is kept."""
    with opened(team) as db:
        row = db.execute(_MAIN_MODEL, (task_id, agent_id, start, end)).fetchone()
    return row[0] if row else ""


def _models_by_key(
    db: sqlite3.Connection, query: str, values: Mapping[str, object]
) -> dict[str, tuple[str, ...]]:
    models: dict[str, tuple[str, ...]] = defaultdict(tuple)
    for key, model in sorted(db.execute(query, values)):
        models[key] += (model,)
    return models


def spend_since(team: Team, moment: float) -> Spend:
    return sum((total.spend for total in totals(team, "day", since=moment)), Spend())
