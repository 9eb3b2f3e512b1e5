"""`answer`, `approve-task`, `close-task`, `abort-task`, `restart-task` and `delete-task`."""

import click

from cmux_team.api import control
from cmux_team.api.comments import parse_comment
from cmux_team.model.ids import parse_id
from cmux_team.model.task import TaskEntry
from cmux_team.ui.cli.options import complete_task_ids, task_ids, text_from
from cmux_team.ui.cli.output import echo, echo_err
from cmux_team.ui.context import team_and_caller
from cmux_team.views.questions import after_answer, answer_hint

_journal = click.option(
    "--journal", default="", metavar="TEXT", help="Why, for the record; - reads standard input."
)


@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("task_id", metavar="ID", shell_complete=complete_task_ids)
@click.argument("words", nargs=-1, required=True, metavar="TEXT")
def answer(task_id: str, words: tuple[str, ...]) -> None:
    """Answer a question. ID is the blocker, or the task that it holds.

    A TEXT of - is read from standard input.

    \b
    Example:
      cmux-team answer 14 "Use PostgreSQL"
    """
    team, caller = team_and_caller()
    blocker = control.answer(team, caller, parse_id(task_id), text_from(" ".join(words)) or "")
    echo(f"Blocker {blocker.id} is answered. {after_answer(team, blocker)}".strip())


@click.command("approve-task")
@task_ids()
@click.option("--reject", metavar="WHY", help="Send the work back to its lead with this reason.")
@click.option(
    "--comment",
    "comments",
    multiple=True,
    metavar="FILE:LINE:TEXT",
    help="With --reject: a comment on a line.",
)
@click.option("--revision", type=int, help="Only if it is still this one, from `diff --json`.")
def approve_task(ids: list[str], reject: str | None, comments: tuple[str, ...], revision: int | None) -> None:
    """Let checked work land, or send it back.

    \b
    Example:
      cmux-team diff 12
      cmux-team approve-task 12 --reject "Keep the old flag working"
      cmux-team approve-task 12 --reject "Nearly" --comment "cli.py:40:Rename this"
    """
    if comments and reject is None:
        raise click.UsageError("Comments go back to the lead with the work. Add --reject WHY.")
    team, caller = team_and_caller()
    control.approve_or_reject(
        team,
        caller,
        ids,
        rejection=text_from(reject),
        revision=revision,
        comments=list(map(parse_comment, comments)),
    )
    for task_id in ids:
        echo(f"Task {task_id} is {'approved' if reject is None else 'sent back to its lead'}.")


@click.command("close-task")
@task_ids()
@_journal
@click.option("--force", is_flag=True, help="Even a running one. Its work stays on a branch.")
def close_task(ids: list[str], journal: str, force: bool) -> None:
    """Mark a task as done. For a blocker, the journal is its answer.

    \b
    Example:
      cmux-team close-task 14 --journal "Done by hand"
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
@click.option("--message", metavar="TEXT", help="Advice for its lead; - reads standard input.")
def restart_task(ids: list[str], fresh: bool, message: str | None) -> None:
    """Run a task again with new agents, continuing from its saved work.

    \b
    Example:
      cmux-team restart-task 12 --message "The fixture is in tests/data"
    """
    team, caller = team_and_caller()
    for entry in control.restart_tasks(team, caller, ids, fresh=fresh, advice=text_from(message) or ""):
        if fresh:
            echo(f"Task {entry.id} starts afresh. Earlier work stays on team/{entry.id}-*-earlier-N.")
        else:
            _report([entry], "restarted")
        if hint := answer_hint(team, entry.id):
            echo_err(hint)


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
