"""`init`, `start`, `attach`, `pause`, `resume` and `stop`."""

import json
import os
import signal
from pathlib import Path

import click

from cmux_team.actions import control, terminal
from cmux_team.errors import TeamError
from cmux_team.lifecycle import start_stop
from cmux_team.lifecycle.init import init_team, validate_settings
from cmux_team.lifecycle.prerequisites import base_warning, check_program, raise_on_failure
from cmux_team.ui.cli.output import echo, echo_done, echo_err, echo_table
from cmux_team.ui.context import current_caller, is_terminal, team_and_caller
from cmux_team.views.team import Team


@click.command()
def init() -> None:
    """Make .team/ in this repository, with settings that suit the project and this machine.

    It tries the project's `setup` in the agent's sandbox, and turns the sandbox on if that works.
    In a monorepo, run it in the package whose tests should be the check.

    \b
    Example:
      cmux-team init && git add .team && git commit -m "Add the team"
    """
    team = _init()
    validate_settings(team)
    echo(f"The team is in {team.folder}. Next: `cmux-team doctor`, then `cmux-team start`.")


@click.command()
@click.option("--detach", is_flag=True, help="Do not attach, even on a terminal.")
@click.option(
    "--foreground",
    is_flag=True,
    help="Run the manager in this process, as for systemd. Ctrl-C stops the team.",
)
@click.option("--no-dashboard", is_flag=True, help="Do not open the dashboard's pane.")
def start(detach: bool, foreground: bool, no_dashboard: bool) -> None:
    """Start the team, or continue where it stopped.

    \b
    Example:
      cmux-team start --detach
    """
    raise_on_failure(check_program("tmux"))
    team = _init()
    start_stop.start(team, current_caller(team), dashboard=not no_dashboard, with_manager=not foreground)
    if foreground:
        start_stop.run_manager(team)
    elif detach or not is_terminal():
        echo("The team is running. Watch it with `cmux-team attach`.")
    else:
        attach_terminal(team)


@click.command()
@click.argument("target", required=False, metavar="[TASK or AGENT]")
def attach(target: str | None) -> None:
    """Watch the team in tmux. F12 returns to the dashboard, and the prefix key, then d, detaches.

    \b
    Example:
      cmux-team attach 012-implementer
    """
    team, caller = team_and_caller()
    terminal.focus(team, caller, target)
    attach_terminal(team)


@click.command()
def pause() -> None:
    """Stop starting new tasks. Running tasks continue.

    \b
    Example:
      cmux-team pause
    """
    team, caller = team_and_caller()
    echo_done(control.pause(team, caller))


@click.command()
def resume() -> None:
    """Let new tasks start again.

    \b
    Example:
      cmux-team resume
    """
    team, caller = team_and_caller()
    echo_done(control.resume(team, caller))


@click.command()
def stop() -> None:
    """Stop every process, and keep all work for the next start.

    \b
    Example:
      cmux-team stop
    """
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # it may have been typed in one of the team's own panes
    team, caller = team_and_caller(upgrade=False)  # an earlier version's manager has to end first
    kept = start_stop.stop(team, caller)
    echo("The team is stopped.")
    for task_id, branch in kept.items():
        echo(
            f"Task {task_id} continues at the next `cmux-team start`. Its work so far is on branch {branch}."
        )


def attach_terminal(team: Team) -> None:
    if terminal.is_inside_session(team):
        return
    if not is_terminal():
        raise TeamError("Attaching needs a terminal. Without one, use `cmux-team status`.")
    os.environ.pop("TMUX", None)  # allows attaching from inside the user's own tmux
    os.execvp("tmux", terminal.attach_command(team))


def _init() -> Team:
    team, proposal = init_team(Path.cwd(), echo_err)
    if proposal:
        echo(f"Wrote {team.settings_file}:")
        echo_table(((key, _as_text(value)) for key, value in proposal.settings.items()), "  ")
        for note in proposal.notes:
            echo_err(note)
    if text := base_warning(team):
        echo_err(text)
    return team


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
