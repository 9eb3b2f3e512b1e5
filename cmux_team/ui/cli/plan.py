"""`plan`."""

import io
from contextlib import redirect_stdout

import click

from cmux_team.actions import backlog
from cmux_team.model.graph import draw_graph
from cmux_team.model.permissions import Caller
from cmux_team.model.task import TaskEntry, format_ids
from cmux_team.ui.cli.await_task import wait_for_tasks
from cmux_team.ui.cli.options import text_from, timeout_option
from cmux_team.ui.cli.output import echo, echo_err, echo_hints, echo_json, json_option
from cmux_team.ui.context import team_and_caller
from cmux_team.views.tasks import task_json
from cmux_team.views.team import Team


@click.command()
@click.argument("words", nargs=-1, metavar="[REQUEST]")
@click.option("--file", type=click.Path(readable=False), help="A file with the request, such as a spec.")
@click.option("--wait", is_flag=True, help="Wait for the drafts, and draw them.")
@timeout_option
@json_option
def plan(words: tuple[str, ...], file: str | None, wait: bool, timeout: float | None, as_json: bool) -> int:
    """Have an agent read the code and split a request into draft tasks.

    It lands nothing. `tasks --graph` draws the drafts, and `update-task --all --ready` starts them.

    \b
    Example:
      cmux-team plan "Let users export their notes as CSV" --wait
      cmux-team plan --file docs/export-spec.md
    """
    if bool(words) == bool(file):
        raise click.UsageError("Give a request in quotes, or --file, but not both.")
    team, caller = team_and_caller()
    done = backlog.plan(team, caller, text_from(" ".join(words) or None, file) or "")
    entry = done.entry
    if not as_json:
        echo(f"TASK_ID={entry.id} FILE={entry.path}")
    echo_hints(done.hints, will_wait=wait)
    code, drafts = _wait_for_drafts(team, caller, entry.id, timeout) if wait else (0, [])
    if as_json:
        echo_json({"id": entry.id, "file": entry.path, "tasks": list(map(task_json, drafts))})
    elif drafts:
        _print(drafts)
    return code


def _wait_for_drafts(
    team: Team, caller: Caller, plan_id: str, timeout: float | None
) -> tuple[int, list[TaskEntry]]:
    """The planner's summary repeats the drafts, so it is shown only if there are none."""
    with redirect_stdout(io.StringIO()) as summary:
        code = wait_for_tasks(team, caller, [plan_id], timeout)
    drafts = backlog.planned_tasks(team, plan_id)
    if not drafts and summary.getvalue():
        echo_err(summary.getvalue().rstrip())
    return code, drafts


def _print(drafts: list[TaskEntry]) -> None:
    echo("\n".join(draw_graph(entry.task for entry in drafts)))
    for entry in drafts:
        if entry.task.accept:
            echo(f"Task {entry.id} must pass: {entry.task.accept}")
    ids = format_ids(entry.id for entry in drafts)
    echo_err(f"Read the drafts, then start them with `cmux-team update-task {ids} --ready`.")
