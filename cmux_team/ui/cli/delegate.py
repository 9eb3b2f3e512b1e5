"""`delegate`."""

import os
from typing import TYPE_CHECKING

import click

from cmux_team.model.agent import Agent
from cmux_team.model.permissions import Caller
from cmux_team.model.task import Status
from cmux_team.ui.cli.options import timeout_option
from cmux_team.ui.cli.output import echo, echo_err, echo_hints, echo_json, json_option
from cmux_team.ui.cli.prompt import piped_text
from cmux_team.ui.context import team_and_caller
from cmux_team.views.team import Team

if TYPE_CHECKING:
    from cmux_team.actions.delegate import Delegation
    from cmux_team.actions.table import Done


class PassThroughCommand(click.Command):
    """Without this, click reads the `h` in `-o=path` as `-h`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if "-h" not in args:
            ctx.help_option_names = ["--help"]
        return super().parse_args(ctx, args)


@click.command(cls=PassThroughCommand, context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, metavar='"WHAT YOU WANT" [PROMPT OPTIONS]')
@click.option("--command", "name", default="", metavar='"C1 C2 C3"', help="Use this one, with no search.")
@click.option("--role", default="implementer", show_default=True, help="The role of the agent.")
@click.option("--agent", default="", help="Its agent profile.")
@click.option("--model", default="", help="Its model.")
@click.option("--dry-run", is_flag=True, help="Show the choice and the prompt, and run nothing.")
@click.option("--wait/--no-wait", default=True, help="Wait for the summary, as by default, or do not.")
@timeout_option
@json_option
def delegate(
    arguments: tuple[str, ...],
    name: str,
    role: str,
    agent: str,
    model: str,
    dry_run: bool,
    wait: bool,
    timeout: float | None,
    as_json: bool,
) -> int:
    """Find the matching prompt command, and run it in a new agent.

    It runs as a task or, from a lead, as its sub-agent, and the summary is printed. With no good match
    the candidates are listed and nothing runs. It takes the options of `prompt` (-c, -e, -a, -f, -o and
    --uv-NAME). Stdin, or else what you want, fills {input_text}. --json goes with --dry-run or --no-wait.

    \b
    Example:
      git diff main | cmux-team delegate "review this pull request" --role reviewer
      cmux-team delegate "run one test" --uv-target tests/test_dates.py --dry-run
    """
    from cmux_team.actions.delegate import submit

    if as_json and wait and not dry_run:
        raise click.UsageError("Give --json with --dry-run or --no-wait.")
    delegation = _prepare(arguments, name)
    if dry_run:
        _show(delegation, as_json)
        return 0
    team, caller = team_and_caller()
    started = submit(team, caller, delegation, role=role, profile=agent, model=model)
    echo_err(f"Using {delegation.command.name} ({os.path.relpath(delegation.file)}).")
    if isinstance(started, Agent):
        return _report_agent(team, caller, started, wait, timeout, as_json)
    return _report_task(team, caller, started, wait, timeout, as_json)


def _prepare(arguments: tuple[str, ...], name: str) -> "Delegation":
    from cmux_team.actions.delegate import prepare
    from cmux_team.prompts.invocation import BadArguments, split_arguments
    from cmux_team.prompts.library import find_library

    try:
        words, options = split_arguments(arguments)
    except BadArguments as error:
        raise click.UsageError(str(error)) from None
    if not (request := " ".join(words).strip()):
        raise click.UsageError('Say what you want, as in `cmux-team delegate "review this pull request"`.')
    delegation = prepare(find_library(), request, options, piped_text, name)
    for warning in delegation.warnings:
        echo_err(f"Warning: {warning}")
    return delegation


def _show(delegation: "Delegation", as_json: bool) -> None:
    choice = {
        "command": delegation.command.name,
        "edition": delegation.call.edition or "default",
        "adaptation": delegation.call.adaptation or "default",
        "file": os.path.relpath(delegation.file),
    }
    if as_json:
        echo_json(choice | {"prompt": delegation.prompt})
    else:
        echo("".join(f"{key.capitalize()}: {value}\n" for key, value in choice.items()))
        echo(delegation.prompt.rstrip())


def _report_agent(
    team: Team, caller: Caller, agent: Agent, wait: bool, timeout: float | None, as_json: bool
) -> int:
    from cmux_team.ui.cli.agents import wait_for_agents

    if as_json:
        echo_json({"agent_id": agent.id})
    else:
        echo(f"AGENT_ID={agent.id}")
    return wait_for_agents(team, caller, [agent.id], timeout) if wait else 0


def _report_task(
    team: Team, caller: Caller, created: "Done", wait: bool, timeout: float | None, as_json: bool
) -> int:
    from cmux_team.ui.cli.await_task import wait_for_tasks

    entry = created.entry
    if as_json:
        echo_json({"id": entry.id, "status": entry.status, "file": entry.path})
    else:
        echo(f"TASK_ID={entry.id} FILE={entry.path}")
    echo_hints(created.hints, will_wait=wait)
    if entry.status is Status.DRAFT:  # a sub-agent can only create drafts, so waiting would need a person
        return 0
    return wait_for_tasks(team, caller, [entry.id], timeout) if wait else 0
