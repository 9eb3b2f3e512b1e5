"""`status`."""

import time

import click

from cmux_team.model.run import Run
from cmux_team.model.spend import format_usd
from cmux_team.model.task import Status, TaskEntry, TaskType
from cmux_team.model.text import counted, list_some, one_line
from cmux_team.model.times import clock_time, format_duration
from cmux_team.ui.cli.options import since_option
from cmux_team.ui.cli.output import echo, echo_attention, echo_json, echo_table, heading, json_option
from cmux_team.ui.context import team_and_caller
from cmux_team.views.logs import read_log
from cmux_team.views.period import Period, period_start, read_period, spend_since, unread_before
from cmux_team.views.quota import read_quotas
from cmux_team.views.reading import describe_change, describe_reasons
from cmux_team.views.states import TaskStates, ending
from cmux_team.views.status import Overview, count_tasks, read_overview, status_json
from cmux_team.views.tasks import task_json

MAX_LISTED = 20  # kept short, because agents read this output into their context


@click.command()
@click.option(
    "--log", "log_lines", type=click.IntRange(0, 100_000), default=5, metavar="N", help="Lines of the log."
)
@since_option
@json_option
def status(log_lines: int, since: str | None, as_json: bool) -> None:
    """Show what needs you, what has happened, and what runs or waits.

    \b
    Example:
      cmux-team status --since 8h
    """
    team, caller = team_and_caller()
    overview = read_overview(team)
    period = read_period(overview.store, period_start(team, caller, since, is_look=not as_json))
    if as_json:
        result = status_json(overview, log_lines, period)
        if since:
            result["since"] = {what: list(map(task_json, group)) for what, group in period.groups.items()}
        echo_json(result)
        return
    _show_team(overview)
    _show_attention(overview)
    _show_period(overview, period, limit=None if since else MAX_LISTED)
    _show_runs(overview)
    _show_queue(overview)
    if lines := read_log(team, log_lines):
        heading("\nLog")
        echo("\n".join(f"  {clock_time(line.time, seconds=True)} {line.text}" for line in lines))


def _show_team(overview: Overview) -> None:
    manager, master = overview.manager, overview.master
    if manager:
        rows = [("Manager", f"running (pid {manager.pid}), {overview.describe_slots()}")]
    else:
        rows = [("Manager", "stopped. Run `cmux-team start`.")]
    if overview.paused:
        rows.append(("Paused", "no new task starts until `cmux-team resume`"))
    rows.append(("Master", f"{master.state} (pane {master.pane or '-'})" if master else "none"))
    rows.append(("Tasks", _describe_tasks(overview)))
    today, cap = overview.usage.today(), overview.settings.budget.day_usd
    if today.requests or cap is not None:
        of_cap = "" if cap is None else f" (cap {format_usd(cap)})"
        rows.append(("Today", f"{today.describe()}{of_cap}, at list prices"))
    rows += [("Quota", quota.describe()) for quota in read_quotas(overview)]
    for limit in overview.usage.active_limits(time.time()):
        rows.append(("Rate limit", f"{limit.describe()}. Work on other accounts or models goes on."))
    rows += [("Note", notice) for notice in overview.notices]
    echo_table(rows)


def _describe_tasks(overview: Overview) -> str:
    counts = count_tasks(overview.store)
    drafts = (entry for entry in overview.store.entries.values() if entry.status is Status.DRAFT)
    questions = sum(entry.task.type is TaskType.BLOCKER for entry in drafts)
    counts["draft"] -= questions
    parts = [f"{counts[name]} {name}" for name in ("assigned", "ready", "draft") if counts[name]]
    kinds = ", ".join([*parts, counted(questions, "question")] if questions else parts)
    still_open = f"{counts['open']} open ({kinds})" if kinds else "0 open"
    return f"{still_open}, {counts['closed']} closed, {counts['aborted']} aborted"


def _show_attention(overview: Overview) -> None:
    if overview.attention:
        heading(f"\nAttention: {len(overview.attention)} for you")
    for item in overview.attention[: MAX_LISTED * 2]:
        echo_attention(item, overview.subject_of(item))
    _show_more(len(overview.attention) - MAX_LISTED * 2)


def _show_period(overview: Overview, period: Period, limit: int | None) -> None:
    spend = spend_since(overview.store.team, period.since)
    cost = f"; {spend.describe()}, at list prices" if spend else ""
    heading(f"\n{period.describe().capitalize()}: {period.describe_counts()}{cost}")
    # A raised task that is no draft shows elsewhere: as a question, as running or as queued.
    ended, drafts = period.ended, period.drafts
    rows = [(str(ending(entry)), entry.id, entry.task.title, _detail(entry)) for entry in ended[:limit]]
    rows += [
        ("raised", entry.id, entry.task.title, f"({entry.task.type}, draft)") for entry in drafts[:limit]
    ]
    echo_table(((what, task_id, one_line(title, 60), rest) for what, task_id, title, rest in rows), "  ")
    if unlisted := len(ended) + len(drafts) - len(rows):
        echo(f"  and {unlisted} more; see `cmux-team report`")
    if earlier := [entry.id for entry in unread_before(overview.store, period.since)]:
        echo(f"  Still to read from earlier: {list_some(earlier, 10)}.")


def _detail(entry: TaskEntry) -> str:
    result = one_line(entry.journal.partition("\n")[0], 100)
    if change := describe_change(entry):
        result = f"{result.rstrip('.')} ({change})."
    return f"{result} {describe_reasons(entry)}".strip()


def _show_runs(overview: Overview) -> None:
    if overview.runs:
        heading("\nConductors")
    states = TaskStates(overview)
    for run in overview.runs.values():
        echo(f"  {run.id} {run.task.title}  ({', '.join(_run_details(overview, run, states))})")
        if command := overview.commands.get(run.id):
            echo(f"      {command.describe(time.time())}, in {command.log}")
            if command.last_line:
                echo(f"      > {command.last_line}")
        rows = []
        for agent in overview.agents[run.id]:
            queued = len(overview.messages.get(agent.id, ()))
            rows.append(
                (agent.id, agent.state, agent.pane, f"{counted(queued, 'message')} queued" if queued else "")
            )
        echo_table(rows, " " * 6)


def _run_details(overview: Overview, run: Run, states: TaskStates) -> list[str]:
    details = [one_line(states[run.id].describe(), 100)]
    if overview.manager:
        details.append(format_duration(time.time() - run.history[0][1]))
    if (spend := overview.usage.task(run.id)).requests:
        details.append(spend.dollars())
    return details


def _show_queue(overview: Overview) -> None:
    queued = [
        (task_id, wait)
        for task_id, wait in overview.waits.items()
        if task_id not in overview.runs and not wait.attention_kind
    ]
    if queued:
        heading("\nQueued")
    for task_id, wait in queued[:MAX_LISTED]:
        echo(f"  {task_id} {overview.store[task_id].task.title}  ({one_line(str(wait), 100)})")
    _show_more(len(queued) - MAX_LISTED)


def _show_more(count: int) -> None:
    if count > 0:
        echo(f"  and {count} more; --json has them all")
