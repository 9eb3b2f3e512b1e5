"""`cost`: what the agents' model requests have used."""

from typing import TYPE_CHECKING

import click

from cmux_team.errors import TeamError
from cmux_team.model.spend import Spend, format_tokens
from cmux_team.model.task import parse_id
from cmux_team.model.text import one_line
from cmux_team.ui.cli.output import echo_err, echo_json, echo_table, json_option
from cmux_team.views.team import find_team

if TYPE_CHECKING:
    from cmux_team.trace.ledger import Grouping, Total

COUNTS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")


@click.command()
@click.option(
    "--by",
    type=click.Choice(["task", "role", "model", "day"], case_sensitive=False),
    default="task",
    help="What each row is (task).",
)
@click.option("--task", "--task-id", "task", metavar="ID", help="Only this task's requests.")
@json_option
def cost(by: "Grouping", task: str | None, as_json: bool) -> None:
    """Show tokens and dollars by task, role, model or day.

    Dollars are list prices. On a subscription they are what the same use would have cost through the API.

    \b
    Example:
      cmux-team cost --by role --task 12
    """
    from cmux_team.trace.ledger import totals
    from cmux_team.trace.lookup import unknown_filter

    team, task_id = find_team(), task and parse_id(task)
    rows = totals(team, by, task_id)
    if not rows and (unknown := unknown_filter(team, task_id)):
        raise TeamError(unknown)
    if by == "task":
        rows.sort(key=lambda row: len(row.key))  # 999 before 1000
    if as_json:
        echo_json([_as_json(row, by) for row in rows])
    elif rows:
        _print(rows, by)
    else:
        echo_err("No request has been recorded yet.")


def _print(rows: list["Total"], by: str) -> None:
    def line(name: str, group: list["Total"]) -> tuple[object, ...]:
        spend = sum((row.spend for row in group), Spend())
        counts = (format_tokens(sum(getattr(row, count) for row in group)) for count in COUNTS)
        return name, spend.requests, *counts, spend.dollars()

    nameless = "master" if by == "task" else "-"
    titles = (by.upper(), "REQUESTS", "IN", "OUT", "CACHE READ", "CACHE WRITE", "COST")
    echo_table([titles, *(line(one_line(row.key) or nameless, [row]) for row in rows), line("total", rows)])
    if estimated := sorted(
        {one_line(model) or "a model with no name" for row in rows for model in row.estimated}
    ):
        echo_err(
            f"A cost that starts with ~ includes an estimate, for {', '.join(estimated)}: no price is known, "
            'or a reply had no token counts. "prices" in team.json sets a price.'
        )
    echo_err("Dollars are list prices; on a subscription they are list-price equivalents, not charges.")


def _as_json(row: "Total", by: str) -> dict[str, object]:
    return {
        "task_id" if by == "task" else by: row.key or None,
        "requests": row.requests,
        **{count: getattr(row, count) for count in COUNTS},
        "cost_usd": round(row.usd, 8),
        "estimated": row.estimated,
    }
