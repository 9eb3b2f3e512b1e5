"""What the team has spent since a given moment."""

from datetime import date, datetime, time, timedelta

from cmux_team.model.spend import Spend, local_day
from cmux_team.store.team import Team
from cmux_team.trace.database import opened
from cmux_team.trace.ledger import totals

_SPEND_BY_MODEL = """
    SELECT model, total(cost_usd), sum(input_tokens + output_tokens + cache_read_tokens + cache_write_tokens),
        count(*), max(estimated)
    FROM requests WHERE time >= ? AND time < ? GROUP BY model
"""


def spend_since(team: Team, moment: float) -> Spend:
    """Whole days come from the ledger, which outlives old requests. Only the first day needs requests."""
    spend = sum((total.spend for total in totals(team, "day") if total.key > local_day(moment)), Spend())
    next_midnight = datetime.combine(date.fromtimestamp(moment) + timedelta(days=1), time.min)
    with opened(team) as db:
        rows = db.execute(_SPEND_BY_MODEL, (moment, next_midnight.timestamp())).fetchall()
    for model, usd, tokens, requests, is_estimate in rows:
        spend += Spend(usd, tokens, requests, (model,) if is_estimate else ())
    return spend
