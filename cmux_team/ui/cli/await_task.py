"""`await-task`."""

import sys

import click

from cmux_team.actions.waiting import await_tasks
from cmux_team.model.permissions import Caller
from cmux_team.model.task import Status
from cmux_team.model.text import list_some
from cmux_team.ui.cli.options import task_ids, timeout_option
from cmux_team.ui.cli.output import (
    NEEDS_ATTENTION,
    TIMED_OUT,
    echo,
    echo_attention,
    echo_err,
    echo_json,
    json_option,
)
from cmux_team.ui.context import team_and_caller
from cmux_team.views.status import Overview, read_overview
from cmux_team.views.tasks import read_summary
from cmux_team.views.team import Team
from cmux_team.views.waiting import WaitResult, wait_json


@click.command("await-task")
@task_ids(required=False)
@click.option("--all", "everything", is_flag=True, help="Wait until no task is ready or running.")
@click.option(
    "--until-attention", is_flag=True, help="Exit 3 when it needs a person, or the team is stopped."
)
@timeout_option
@json_option
def await_task(
    ids: list[str], everything: bool, until_attention: bool, timeout: float | None, as_json: bool
) -> int:
    """Wait for tasks to end, and print their summaries.

    Exits 0 if all closed, 1 if one never will, 2 on a time-out, and 3 if a person is needed.

    \b
    Example:
      cmux-team await-task 12 --until-attention
    """
    if everything == bool(ids):
        raise click.UsageError("Name tasks, as in `12` or `--task-id 3,4`, or give --all.")
    team, caller = team_and_caller()
    return wait_for_tasks(
        team, caller, ids or None, timeout, until_attention=until_attention, as_json=as_json
    )


def wait_for_tasks(
    team: Team,
    caller: Caller,
    ids: list[str] | None,
    timeout: float | None,
    *,
    until_attention: bool = False,
    until_planned: bool = False,
    as_json: bool = False,
) -> int:
    """Prints the result, and returns the exit code."""
    last_message: dict[str, str] = {}

    def report_progress(overview: Overview, pending: list[str]) -> None:
        shown_at_the_end = {item.task_id for item in overview.attention} if until_attention else set()
        for task_id in (each for each in pending if each not in shown_at_the_end):
            message = _waiting_reason(overview, task_id) or (
                _progress(overview, task_id) if sys.stderr.isatty() else ""
            )
            if message and message != last_message.get(task_id):
                echo_err(f"Task {task_id}: {message}")
            last_message[task_id] = message

    result = await_tasks(
        team,
        caller,
        ids,
        timeout,
        report_progress,
        until_attention=until_attention,
        until_planned=until_planned,
    )
    overview = read_overview(team)
    if as_json:
        echo_json(wait_json(overview, result))
    else:
        _show_result(overview, result)
    if result.attention:
        return NEEDS_ATTENTION
    if result.failed:
        return 1
    return TIMED_OUT if result.pending else 0


def _show_result(overview: Overview, result: WaitResult) -> None:
    team, entries = overview.store.team, overview.store.entries
    aborted = [
        entries[each] for each in result.failed if each in entries and entries[each].status is Status.ABORTED
    ]
    for entry in result.closed + aborted:
        echo(read_summary(team, entry).text or f"Task {entry.id} is {entry.status}.")
    for reason in result.failed.values():
        echo_err(reason)
    if result.attention:
        echo(f"Task {list_some(result.pending)} cannot end until a person acts:")
        for item in result.attention:
            echo_attention(item, overview.subject_of(item))
    elif result.pending:
        echo_err(f"Timed out waiting for task {', '.join(result.pending)}.")


def _waiting_reason(overview: Overview, task_id: str) -> str:
    if reasons := [item.reason for item in overview.attention if item.task_id == task_id]:
        return "\n".join(reasons)
    if wait := overview.waits.get(task_id):
        return str(wait)
    is_draft = overview.store[task_id].status is Status.DRAFT
    return f"it is a draft. Start it with `cmux-team update-task {task_id} --ready`." if is_draft else ""


def _progress(overview: Overview, task_id: str) -> str:
    if not (run := overview.runs.get(task_id)):
        return ""
    busy = ", ".join(agent.role_id for agent in overview.agents[task_id] if not agent.is_done)
    return f"{run.phase} ({busy})" if busy else run.phase
