"""`tasks`, `show-task` and `diff`."""

import click

from cmux_team.api.reports import task_json
from cmux_team.model.task import Status
from cmux_team.store.overview import read_overview
from cmux_team.store.runs import task_text_path
from cmux_team.store.summaries import read_summary
from cmux_team.store.task_files import read_task_file
from cmux_team.store.task_sync import read_tasks
from cmux_team.store.team import find_team
from cmux_team.ui.cli.options import task_ids
from cmux_team.ui.cli.output import heading, json_option, note, say, say_json, say_table


@click.command()
@click.option(
    "--status", type=click.Choice(["open", *map(str, Status)], case_sensitive=False), help="Only these."
)
@json_option
def tasks(status: str | None, as_json: bool) -> None:
    """List tasks.

    \b
    Example:
      cmux-team tasks --status draft
    """
    store = read_tasks(find_team(), thorough=True)
    entries = list(store.entries.values()) if status == Status.DELETED else store.listed()
    entries = [entry for entry in entries if status in (None, entry.status, entry.is_open and "open")]
    for problem in (*store.problems, *store.held.values()):
        note(f"Warning: {problem}")
    if as_json:
        say_json(list(map(task_json, entries)))
    elif entries:
        rows = (
            (e.id, e.status, e.task.priority, e.task.type, ",".join(e.task.depends_on), e.task.title)
            for e in entries
        )
        say_table([("ID", "STATUS", "PRIORITY", "TYPE", "AFTER", "TITLE"), *rows])
    else:
        note('There are no such tasks. File one with `cmux-team create-task --title "..."`.')


@click.command("show-task")
@task_ids(single=True)
@json_option
def show_task(ids: list[str], as_json: bool) -> None:
    """Show one task: its text, what it waits for, and its summary.

    \b
    Example:
      cmux-team show-task 12
    """
    team = find_team()
    overview = read_overview(team, read_tasks(team, thorough=True))
    entry, run, wait = overview.store[ids[0]], overview.runs.get(ids[0]), overview.waits.get(ids[0])
    if (team.tasks / entry.file).is_file():
        body = read_task_file(team, entry.file).body
    else:
        body = task_text_path(team, entry.id).read_text(encoding="utf-8") if run else ""
    facts = task_json(entry) | {
        "phase": run and run.phase,
        "worktree": run and run.worktree,
        "waiting": str(wait) if wait else None,
    }
    summary = "" if entry.is_open else read_summary(team, entry)
    if as_json:
        say_json(facts | {"body": body, "summary": summary or None})
        return
    heading(f"{entry.id} {entry.task.title}")
    facts |= {"id": None, "title": None, "deliverable": None, "depends_on": ", ".join(entry.task.depends_on)}
    say_table(((key, value) for key, value in facts.items() if value), "  ")
    say("".join(f"\n{text.strip()}\n" for text in (body, summary) if text.strip()))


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
    from cmux_team.api.changes import task_change

    change = task_change(find_team(), ids[0], stat=stat)
    if as_json:
        say_json(
            {"task_id": ids[0], "diff": change.patch, "files": change.files, "revision": change.revision}
        )
    elif change.patch:
        say(change.patch)
    else:
        note(f"Task {ids[0]} has changed nothing.")
