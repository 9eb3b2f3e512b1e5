"""`plan`."""

import io
import time
from contextlib import redirect_stdout

import click

from cmux_team.actions import backlog
from cmux_team.model.graph import draw_graph
from cmux_team.model.permissions import Caller
from cmux_team.model.task import Status, TaskEntry, format_ids, parse_id
from cmux_team.ui.cli.await_task import wait_for_tasks
from cmux_team.ui.cli.options import complete_task_ids, text_from, timeout_option
from cmux_team.ui.cli.output import echo, echo_err, echo_hints, echo_json, json_option
from cmux_team.ui.context import team_and_caller
from cmux_team.views.states import ending
from cmux_team.views.tasks import task_json
from cmux_team.views.team import Team


@click.command()
@click.argument("words", nargs=-1, metavar="[REQUEST]")
@click.option("--file", type=click.Path(readable=False), help="A file with the request, such as a spec.")
@click.option("--task-id", metavar="ID", shell_complete=complete_task_ids, help="Split this task into parts.")
@click.option("--accept", metavar="CMD", help="Plan again, in rounds, until this command passes on the base.")
@click.option("--ready", is_flag=True, help="Start the parts without asking.")
@click.option("--wait", is_flag=True, help="Wait until there are drafts to read, or all is done.")
@timeout_option
@json_option
def plan(
    words: tuple[str, ...],
    file: str | None,
    task_id: str | None,
    accept: str | None,
    ready: bool,
    wait: bool,
    timeout: float | None,
    as_json: bool,
) -> int:
    """Have an agent read the code and split a request or a task into parts.

    The parts are drafts, unless you give --ready. `tasks --graph` draws them, and `update-task --all --ready`
    starts them. A task that is split closes when its parts have landed.

    \b
    Example:
      cmux-team plan "Let users export their notes as CSV" --wait
      cmux-team plan --file docs/export-spec.md
      cmux-team plan --task-id 12
      cmux-team plan "Fix the lint errors" --accept "ruff check ." --ready
    """
    if [bool(words), bool(file), task_id is not None].count(True) != 1:
        raise click.UsageError("Give one of these: a request in quotes, --file, or --task-id.")
    if accept is not None and not accept.strip():
        raise click.UsageError("--accept is empty. Give a shell command, or leave the flag out.")
    team, caller = team_and_caller()
    if task_id is not None:
        done = backlog.split_task(team, caller, parse_id(task_id), accept=accept or "", ready=ready)
    else:
        request = text_from(" ".join(words) or None, file) or ""
        done = backlog.plan(team, caller, request, accept=accept or "", ready=ready)
    entry = done.entry
    if not as_json:
        echo(f"TASK_ID={entry.id} FILE={entry.path}")
    echo_hints(done.hints, will_wait=wait)
    code, parts = _wait_for_parts(team, caller, entry.id, timeout) if wait else (0, [])
    if as_json:
        echo_json({"id": entry.id, "file": entry.path, "tasks": list(map(task_json, parts))})
    elif parts:
        _print(parts)
    return code


def _wait_for_parts(
    team: Team, caller: Caller, parent_id: str, timeout: float | None
) -> tuple[int, list[TaskEntry]]:
    """The planner's summary repeats the parts, so it is shown only if there are none."""
    started = time.monotonic()
    with redirect_stdout(io.StringIO()) as summary:
        code = wait_for_tasks(team, caller, [parent_id], timeout, until_planned=True)
        parts = backlog.planned_tasks(team, parent_id)
        # A request with no `accept` has closed by now, even if its parts are still at work.
        if not code and parts and all(part.status is not Status.DRAFT for part in parts):
            left = None if timeout is None else timeout - (time.monotonic() - started)
            code = wait_for_tasks(team, caller, [part.id for part in parts], left)
    if not parts and summary.getvalue():
        echo_err(summary.getvalue().rstrip())
    return code, backlog.planned_tasks(team, parent_id)


def _print(parts: list[TaskEntry]) -> None:
    drafts = [entry for entry in parts if entry.status is Status.DRAFT]
    labels = {entry.id: str(ending(entry) or entry.status) for entry in parts} if drafts != parts else None
    echo("\n".join(draw_graph((entry.task for entry in parts), labels=labels)))
    for entry in drafts:
        if entry.task.accept:
            echo(f"Task {entry.id} must pass: {entry.task.accept}")
    if ids := format_ids(entry.id for entry in drafts):
        echo_err(f"Read the drafts, then start them with `cmux-team update-task {ids} --ready`.")
