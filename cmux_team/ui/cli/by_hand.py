"""`revert-task`, `take-task` and `submit-task`: what a person does to a task's work directly."""

import click

from cmux_team.api import revert, takeover
from cmux_team.ui.cli.options import task_ids, timeout_option
from cmux_team.ui.cli.output import echo, echo_err
from cmux_team.ui.context import team_and_caller

_NOT_RUNNING = "The team is not running. Start it with `cmux-team start`."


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
    entry, warnings, needs_start = revert.revert_task(team, caller, ids[0])
    echo(f"TASK_ID={entry.id} FILE={entry.path}")
    for warning in warnings:
        echo_err(f"Warning: {warning}")
    if wait:
        from cmux_team.ui.cli.await_task import wait_for_tasks

        return wait_for_tasks(team, caller, [entry.id], timeout)
    if needs_start:
        echo_err(_NOT_RUNNING)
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
    echo(str(takeover.take_task(team, caller, ids[0])))
    echo_err(f"Task {ids[0]} is yours. When it is done, run `cmux-team submit-task {ids[0]}`.")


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
    is_running = takeover.submit_task(team, caller, ids[0])
    echo(f"Task {ids[0]} is submitted. Follow it with `cmux-team await-task {ids[0]} --until-attention`.")
    if not is_running:
        echo_err(_NOT_RUNNING)
