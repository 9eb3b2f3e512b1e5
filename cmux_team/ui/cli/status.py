"""`status`."""

import time

import click

from cmux_team.api import queries
from cmux_team.api.activity import activity_since
from cmux_team.api.queries import Overview, read_overview
from cmux_team.api.reports import count_tasks, status_json, task_json
from cmux_team.api.team import find_team
from cmux_team.model.spend import format_usd
from cmux_team.model.task import TaskEntry
from cmux_team.model.text import one_line
from cmux_team.model.times import clock_time, format_duration, parse_duration
from cmux_team.ui.cli.output import echo, echo_json, echo_table, heading, json_option

MAX_LISTED = 20  # kept short, because agents read this output into their context


@click.command()
@click.option(
    "--log", "log_lines", type=click.IntRange(0, 100_000), default=5, metavar="N", help="Lines of the log."
)
@click.option("--since", metavar="8h", help="Add what landed, failed and was raised in that time.")
@json_option
def status(log_lines: int, since: str | None, as_json: bool) -> None:
    """Show what runs, what waits, and what needs you.

    \b
    Example:
      cmux-team status --since 8h
    """
    team = find_team()
    overview = read_overview(team)
    recent = activity_since(overview.store, time.time() - parse_duration(since)).groups if since else {}
    if as_json:
        report = {"since": {what: list(map(task_json, entries)) for what, entries in recent.items()}}
        echo_json(status_json(overview, log_lines) | (report if since else {}))
        return
    _show_team(overview)
    _show_attention(overview)
    _show_tasks(overview)
    if since:
        _show_recent(since, recent)
    if lines := queries.log_tail(team, log_lines):
        heading("\nLog")
        echo("\n".join(f"  {line}" for line in lines))


def _show_team(overview: Overview) -> None:
    manager, master, settings, usage = overview.manager, overview.master, overview.settings, overview.usage
    slots = overview.describe_slots()
    counts = count_tasks(overview.store)
    kinds = ", ".join(f"{counts[name]} {name}" for name in ("assigned", "ready", "draft") if counts[name])
    ended = f"{counts['closed']} closed, {counts['aborted']} aborted"
    cap = "" if settings.budget.day_usd is None else f" (cap {format_usd(settings.budget.day_usd)})"
    is_limited = usage.limited_until > time.time()
    rows = [
        (
            "Manager",
            f"running (pid {manager.pid}), {slots}" if manager else "stopped. Run `cmux-team start`.",
        ),
        ("Paused", "no new task starts until `cmux-team resume`" if overview.paused else ""),
        ("Master", f"{master.state} (pane {master.pane or '-'})" if master else "none"),
        ("Tasks", f"{counts['open']} open{f' ({kinds})' if kinds else ''}, {ended}"),
        (
            "Today",
            f"{usage.today().describe()}{cap}, at list prices" if usage.today().requests or cap else "",
        ),
        ("Rate limit", f"nothing new starts until {clock_time(usage.limited_until)}" if is_limited else ""),
        *(("Note", notice) for notice in overview.notices),
    ]
    echo_table(row for row in rows if row[1])


def _show_attention(overview: Overview) -> None:
    if overview.attention:
        heading(f"\nAttention: {len(overview.attention)} for you")
    for item in overview.attention[: MAX_LISTED * 2]:
        entry = overview.store.entries.get(item.task_id or "")
        echo(f"  [{item.kind}] {f'{entry.id} {entry.task.title}' if entry else item.agent_id}".rstrip())
        echo("\n".join(f"      {line}" for line in item.reason.splitlines()))
    _more(len(overview.attention) - MAX_LISTED * 2)


def _show_tasks(overview: Overview) -> None:
    if overview.runs:
        heading("\nConductors")
    for run in overview.runs.values():
        spend = overview.usage.task(run.id)
        details = [str(run.phase), format_duration(time.time() - run.history[0][1])]
        details += [spend.dollars()] if spend.requests else []
        details += [one_line(str(run.waiting), 100)] if run.waiting else []
        echo(f"  {run.id} {run.task.title}  ({', '.join(details)})")
        echo_table(((agent.id, agent.state, agent.pane) for agent in overview.agents[run.id]), " " * 6)
    queued = [
        (task_id, wait)
        for task_id, wait in overview.waits.items()
        if task_id not in overview.runs and not wait.attention_kind
    ]
    if queued:
        heading("\nQueued")
    for task_id, wait in queued[:MAX_LISTED]:
        echo(f"  {task_id} {overview.store[task_id].task.title}  ({one_line(str(wait), 100)})")
    _more(len(queued) - MAX_LISTED)


def _show_recent(since: str, recent: dict[str, list[TaskEntry]]) -> None:
    heading(f"\nIn the last {since}")
    rows = [
        (
            what,
            entry.id,
            entry.task.title,
            one_line(entry.journal, 100) or f"({entry.task.type}, {entry.status})",
        )
        for what, entries in recent.items()
        for entry in entries
    ]
    echo_table(rows or [("Nothing ended, and nothing was raised.",)], "  ")


def _more(count: int) -> None:
    if count > 0:
        echo(f"  and {count} more; --json has them all")
