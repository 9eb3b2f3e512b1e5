"""`approve-task`, `close-task`, `abort-task`, `restart-task` and `delete-task`."""

import click

from cmux_team.api import control
from cmux_team.model.task import TaskEntry
from cmux_team.ui.cli.options import task_ids, text_from
from cmux_team.ui.cli.output import echo
from cmux_team.ui.context import team_and_caller

_journal = click.option(
    "--journal", default="", metavar="TEXT", help="Why, for the record; - reads standard input."
)


@click.command("approve-task")
@task_ids()
@click.option("--reject", metavar="WHY", help="Send the work back to its lead with this reason.")
@click.option("--revision", type=int, help="Only if it is still this one, from `diff --json`.")
def approve_task(ids: list[str], reject: str | None, revision: int | None) -> None:
    """Let checked work land, or send it back.

    \b
    Example:
      cmux-team diff 12
      cmux-team approve-task 12 --reject "Keep the old flag working"
    """
    team, caller = team_and_caller()
    control.approve_or_reject(team, caller, ids, rejection=text_from(reject), revision=revision)
    for task_id in ids:
        echo(f"Task {task_id} is {'approved' if reject is None else 'sent back to its lead'}.")


@click.command("close-task")
@task_ids()
@_journal
@click.option("--force", is_flag=True, help="Even a running one. Its work stays on a branch.")
def close_task(ids: list[str], journal: str, force: bool) -> None:
    """Answer a blocker, or mark a task as done.

    \b
    Example:
      cmux-team close-task 14 --journal "Use PostgreSQL"
    """
    team, caller = team_and_caller()
    _report(control.close_tasks(team, caller, ids, text_from(journal) or "", force=force), "closed")


@click.command("abort-task")
@task_ids()
@_journal
def abort_task(ids: list[str], journal: str) -> None:
    """End a task, keeping its work on its branch.

    \b
    Example:
      cmux-team abort-task 12 --journal "No longer needed"
    """
    team, caller = team_and_caller()
    _report(control.abort_tasks(team, caller, ids, text_from(journal) or ""), "aborted")


@click.command("restart-task")
@task_ids()
@click.option("--fresh", is_flag=True, help="Start from the base. The old work is kept on another branch.")
def restart_task(ids: list[str], fresh: bool) -> None:
    """Run a task again with new agents, continuing from its saved work.

    \b
    Example:
      cmux-team restart-task 12 --fresh
    """
    team, caller = team_and_caller()
    for entry in control.restart_tasks(team, caller, ids, fresh=fresh):
        if fresh:
            echo(f"Task {entry.id} starts afresh. Earlier work stays on team/{entry.id}-*-earlier-N.")
        else:
            _report([entry], "restarted")


@click.command("delete-task")
@task_ids()
@_journal
def delete_task(ids: list[str], journal: str) -> None:
    """Delete a task. Its file moves to tasks/archived/.

    \b
    Example:
      cmux-team delete-task 7-9
    """
    team, caller = team_and_caller()
    _report(control.delete_tasks(team, caller, ids, text_from(journal) or ""), "deleted")


def _report(entries: list[TaskEntry], done: str) -> None:
    for entry in entries:
        kept = f" Its work is kept on branch {entry.branch}." if entry.branch else ""
        echo(f"Task {entry.id} is {done}.{kept}")
