"""`tasks`, `show-task` and `diff`."""

import click

from cmux_team.model.graph import draw_graph
from cmux_team.model.task import Status, TaskType
from cmux_team.model.times import clock_time, epoch
from cmux_team.ui.cli.options import task_ids
from cmux_team.ui.cli.output import echo, echo_err, echo_json, echo_table, heading, json_option
from cmux_team.ui.context import team_and_caller
from cmux_team.views.tasks import list_tasks, task_details, task_json
from cmux_team.views.team import find_team


@click.command()
@click.option(
    "--status", type=click.Choice(["open", *map(str, Status)], case_sensitive=False), help="Only these."
)
@click.option(
    "--type", "kind", type=click.Choice(list(map(str, TaskType)), case_sensitive=False), help="Only these."
)
@click.option("--graph", is_flag=True, help="Draw the open tasks and their dependencies.")
@json_option
def tasks(status: str | None, kind: str | None, graph: bool, as_json: bool) -> None:
    """List tasks.

    \b
    Example:
      cmux-team tasks --status draft --type finding
      cmux-team tasks --graph
    """
    if graph and not status:
        status = "open"
    entries, problems = list_tasks(find_team(), status, thorough=True)
    entries = [entry for entry in entries if kind in (None, entry.task.type)]
    for problem in problems:
        echo_err(f"Warning: {problem}")
    if as_json:
        echo_json(list(map(task_json, entries)))
    elif entries and graph:
        statuses = {entry.id: entry.status for entry in entries}
        echo("\n".join(draw_graph((entry.task_in_graph for entry in entries), labels=statuses)))
    elif entries:
        rows = (
            (e.id, e.status, e.task.priority, e.task.type, ",".join(e.needs), e.task.title) for e in entries
        )
        echo_table([("ID", "STATUS", "PRIORITY", "TYPE", "AFTER", "TITLE"), *rows])
    else:
        echo_err('There are no such tasks. File one with `cmux-team create-task --title "..."`.')


@click.command("show-task")
@task_ids(single=True)
@json_option
def show_task(ids: list[str], as_json: bool) -> None:
    """Show one task: its text, what it waits for, and its summary.

    \b
    Example:
      cmux-team show-task 12
    """
    entry, run, wait, body, summary = task_details(find_team(), ids[0])
    details = task_json(entry) | {
        "phase": run and run.phase,
        "worktree": run and run.worktree,
        "waiting": str(wait) if wait else None,
        "accept": entry.task.accept or None,
        "files": entry.task.files,
        "source": entry.task.source or None,
    }
    if as_json:
        echo_json(details | {"body": body, "summary": summary or None})
        return
    heading(f"{entry.id} {entry.task.title}")
    created = epoch(entry.task.created_at)
    details |= {
        "id": None,
        "title": None,
        "deliverable": None,
        "depends_on": ", ".join(entry.task.depends_on),
        "parts": ", ".join(entry.parts),
        "files": ", ".join(entry.task.files),
        "flags": "; ".join(entry.flags),
        "created_at": clock_time(created) if created else entry.task.created_at,
    }
    echo_table(((key, value) for key, value in details.items() if value), "  ")
    echo("".join(f"\n{text.strip()}\n" for text in (body, summary) if text.strip()))


@click.command()
@task_ids(single=True)
@click.option("--stat", is_flag=True, help="Only the files and their counts of lines.")
@json_option
def diff(ids: list[str], stat: bool, as_json: bool) -> None:
    """Show what a task has changed, while it runs or after.

    \b
    Example:
      cmux-team diff 12 --stat
    """
    from cmux_team.views.diff import show_change

    team, caller = team_and_caller()
    change = show_change(team, caller, ids[0], stat=stat)
    if as_json:
        echo_json(
            {"task_id": ids[0], "diff": change.patch, "files": change.files, "revision": change.revision}
        )
    elif change.patch:
        echo(change.patch)
    else:
        echo_err(f"Task {ids[0]} has changed nothing.")
