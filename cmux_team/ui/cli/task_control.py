"""The commands that steer a task, from `answer` to `submit-task`, and those made from the table."""

import click

from cmux_team.actions import control, review
from cmux_team.actions.table import Action, Offer, Target, offers
from cmux_team.model.task import parse_id
from cmux_team.remedies import COMMANDS
from cmux_team.ui.cli.options import complete_task_ids, task_ids, text_from, timeout_option
from cmux_team.ui.cli.output import echo, echo_done, echo_err, echo_hints
from cmux_team.ui.context import team_and_caller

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
    echo_done(control.answer(team, caller, parse_id(task_id), text_from(" ".join(words)) or ""))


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
    if reject is None:
        echo_done(review.approve(team, caller, ids, revision=revision))
        return
    on_lines = list(map(review.parse_comment, comments))
    echo_done(review.reject(team, caller, ids, text_from(reject) or "", revision=revision, comments=on_lines))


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
    echo_done(control.close_tasks(team, caller, ids, text_from(journal) or "", force=force))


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
    echo_done(control.abort_tasks(team, caller, ids, text_from(journal) or ""))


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
    echo_done(control.restart_tasks(team, caller, ids, fresh=fresh, advice=text_from(message) or ""))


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
    echo_done(control.delete_tasks(team, caller, ids, text_from(journal) or ""))


@click.command("revert-task")
@task_ids(single=True)
@click.option("--wait", is_flag=True, help="Then wait as await-task does.")
@timeout_option
def revert_task(ids: list[str], wait: bool, timeout: float | None) -> int:
    """Undo a landed task with one new commit.

    The revert is a task, and passes the check like any other. An agent runs only if it conflicts or fails.

    \b
    Example:
      cmux-team revert-task 12 --wait
    """
    team, caller = team_and_caller()
    done = review.revert_task(team, caller, ids[0])
    for entry in done.tasks:
        echo(f"TASK_ID={entry.id} FILE={entry.path}")
    echo_hints(done.hints, will_wait=wait)
    if wait:
        from cmux_team.ui.cli.await_task import wait_for_tasks

        return wait_for_tasks(team, caller, [entry.id for entry in done.tasks], timeout)
    return 0


@click.command("take-task")
@task_ids(single=True)
def take_task(ids: list[str]) -> None:
    """Stop a task's agents, and print its worktree for you to work in.

    \b
    Example:
      cd "$(cmux-team take-task 12)"
    """
    team, caller = team_and_caller()
    done = control.take_task(team, caller, ids[0])
    echo(done.worktree)
    echo_err(f"Task {ids[0]} is yours.")
    echo_hints(done.hints)


@click.command("submit-task")
@task_ids(single=True)
def submit_task(ids: list[str]) -> None:
    """Hand a task that you took to the gates.

    What you left uncommitted is committed. If a gate fails, the task comes back to you under attention.

    \b
    Example:
      cmux-team submit-task 12
    """
    team, caller = team_and_caller()
    echo_done(control.submit_task(team, caller, ids[0]))


def table_commands() -> dict[str, click.Command]:
    """A command for each offered action that has no documented one. The action's name is the command's."""
    unnamed = ((action, offer) for action, offer in offers() if action.name not in COMMANDS)
    return {action.name.replace("_", "-"): _command_for(action, offer) for action, offer in unnamed}


def _command_for(action: Action, offer: Offer) -> click.Command:
    def run(targets: tuple[str, ...] = (), **answers: str | None) -> None:
        team, caller = team_and_caller()
        given = {name: text_from(text) or "" for name, text in answers.items() if text is not None}
        echo_done(action.run(team, caller, targets, **given))

    name = action.name.replace("_", "-")
    params: list[click.Parameter] = [
        click.Option([f"--{each.replace('_', '-')}"], required=action.requires(each), help=prompt)
        for each, prompt in offer.asks.items()
    ]
    example = ["cmux-team", name]
    if offer.on is not Target.TEAM:
        params.append(click.Argument(["targets"], nargs=-1, required=True, metavar="ID"))
        example.append("012-implementer" if offer.on is Target.AGENT else "12")
    example += (
        f'{each.opts[0]} "..."' for each in params if isinstance(each, click.Option) and each.required
    )
    about = f"{offer.summary}. {offer.confirm}\n\n\b\nExample:\n  {' '.join(example)}"
    return click.Command(name, callback=run, params=params, help=about)
