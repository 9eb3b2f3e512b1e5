"""Totals of spend by task, day, role and model. They outlive the requests that `keep_days` removes."""

import sqlite3
from typing import Literal

import msgspec

from cmux_team.model.spend import Spend
from cmux_team.store.team import Team
from cmux_team.trace.database import opened
from cmux_team.trace.exchange import Exchange

Grouping = Literal["task", "role", "model", "day"]
_COLUMNS = {"task": "task_id", "role": "role", "model": "model", "day": "day"}
_SUMS = (
    "requests",
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "usd",
    "unpriced",
)


class Total(msgspec.Struct, frozen=True):
    """What one task, role, model or day used. The Master's task is the empty string."""

    key: str
    requests: int
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    usd: float
    unpriced: tuple[str, ...]

    @property
    def spend(self) -> Spend:
        tokens = self.input_tokens + self.output_tokens + self.cache_read_tokens + self.cache_write_tokens
        return Spend(self.usd, tokens, self.requests, self.unpriced)


def add_to_ledger(db: sqlite3.Connection, exchange: Exchange) -> None:
    route, usage = exchange.route, exchange.usage
    db.execute(
        f"INSERT INTO ledger (task_id, day, role, model, {', '.join(_SUMS)})"
        " VALUES (?, ?, ?, ?, 1, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE"
        f" SET {', '.join(f'{name} = {name} + excluded.{name}' for name in _SUMS)}",
        (
            *(route.task_id or "", exchange.day, route.role, exchange.model),
            *(usage.input, usage.output, usage.cache_read, usage.cache_write),
            *(exchange.cost_usd or 0.0, exchange.cost_usd is None),
        ),
    )


def totals(team: Team, by: Grouping, task_id: str | None = None, lock_timeout: float = 5) -> list[Total]:
    """In order of their keys, for one task or for all."""
    sums = ", ".join(f"sum({name})" for name in _SUMS[:-1])
    query = f"""
        SELECT {_COLUMNS[by]}, {sums}, json_group_array(DISTINCT model) FILTER (WHERE unpriced)
        FROM ledger {"WHERE task_id = :task" if task_id else ""} GROUP BY 1 ORDER BY 1
    """
    with opened(team, lock_timeout) as db:
        rows = db.execute(query, {"task": task_id}).fetchall()
    return [msgspec.convert(_named(row), Total) for row in rows]


def task_spend(team: Team, task_id: str) -> Spend:
    return sum((total.spend for total in totals(team, "task", task_id)), Spend())


def _named(row: tuple[str, ...]) -> dict[str, object]:
    values = (*row[:-1], sorted(msgspec.json.decode(row[-1])))
    return dict(zip(Total.__struct_fields__, values, strict=True))
