"""`stats`: which agent and model earns its price."""

import time
from typing import TYPE_CHECKING

import click
import msgspec

from cmux_team.model.spend import format_usd
from cmux_team.model.text import one_line
from cmux_team.model.times import parse_duration
from cmux_team.ui.cli.output import echo_err, echo_json, echo_table, json_option
from cmux_team.views.team import find_team

if TYPE_CHECKING:
    from cmux_team.views.stats import Grouping, Stats


@click.command()
@click.option(
    "--by",
    type=click.Choice(["agent", "model", "role"], case_sensitive=False),
    default="agent",
    help="What each row is (agent).",
)
@click.option("--since", metavar="7d", help="Only the tasks that ended in that time.")
@json_option
def stats(by: "Grouping", since: str | None, as_json: bool) -> None:
    """Compare agents, models or roles by what they landed as leads, and at what cost.

    \b
    Example:
      cmux-team stats --by model --since 7d
    """
    from cmux_team.views.stats import read_stats

    rows = read_stats(find_team(), by, 0 if since is None else time.time() - parse_duration(since))
    if as_json:
        echo_json([_as_json(row, by) for row in rows])
    elif rows:
        titles = (by.upper(), "TASKS", "LANDED", "FIRST TRY", "REVERTED", "COST", "PER LANDING", "PROOF")
        echo_table([titles, *map(_cells, rows)])
        echo_err("Dollars are list prices, and include failed attempts. ~ marks an estimate.")
    else:
        echo_err(f"No task that an agent led has ended {'in that time' if since else 'yet'}.")


def _cells(row: "Stats") -> tuple[object, ...]:
    costs = [
        "-" if usd is None else format_usd(usd, is_estimate=row.estimated)
        for usd in (row.cost_usd, row.cost_per_landing_usd)
    ]
    proof = ", ".join(f"{count} {level}" for level, count in row.proof.items() if count) or "-"
    return (
        one_line(row.key),
        row.tasks,
        row.landings,
        f"{row.first_try_share:.0%}",
        row.reverts,
        *costs,
        proof,
    )


def _as_json(row: "Stats", by: str) -> dict[str, object]:
    fields = msgspec.to_builtins(row)
    return {by: fields.pop("key"), **fields}
