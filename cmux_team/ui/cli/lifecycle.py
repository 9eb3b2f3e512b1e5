"""`init`, `start`, `attach`, `pause`, `resume` and `stop`."""

import os
import signal
from pathlib import Path

import click

from cmux_team.api import control, founding, lifecycle, terminal
from cmux_team.api.prerequisites import examine_program, insist
from cmux_team.api.team import Team
from cmux_team.errors import TeamError
from cmux_team.ui.cli.output import note, say, say_table
from cmux_team.ui.context import current_caller, is_terminal, team_and_caller


@click.command()
def init() -> None:
    """Make .team/ in this repository, with a proposed setup and check.

    \b
    Example:
      cmux-team init && git add .team && git commit -m "Add the team"
    """
    team = _init()
    founding.validate_settings(team)
    say(f"The team is in {team.folder}. Next: `cmux-team start`.")


@click.command()
@click.option("--detach", is_flag=True, help="Do not attach, even on a terminal.")
@click.option(
    "--foreground", is_flag=True, help="Be the manager, as under a service manager. Ctrl-C stops the team."
)
@click.option("--no-dashboard", is_flag=True, help="Do not open the dashboard's pane.")
def start(detach: bool, foreground: bool, no_dashboard: bool) -> None:
    """Start the team, or carry on where it stopped.

    \b
    Example:
      cmux-team start --detach
    """
    insist(examine_program("tmux"))
    team = _init()
    lifecycle.start(team, current_caller(team), dashboard=not no_dashboard, with_manager=not foreground)
    if foreground:
        lifecycle.run_manager(team)
    elif detach or not is_terminal():
        say("The team is running. Watch it with `cmux-team attach`.")
    else:
        enter(team)


@click.command()
@click.argument("target", required=False, metavar="[TASK or AGENT]")
def attach(target: str | None) -> None:
    """Watch the team in tmux. F12 returns to the dashboard, and the prefix then d leaves.

    \b
    Example:
      cmux-team attach 012-implementer
    """
    team, caller = team_and_caller()
    terminal.focus(team, caller, target)
    enter(team)


@click.command()
def pause() -> None:
    """Hold new tasks. Running ones go on.

    \b
    Example:
      cmux-team pause
    """
    team, caller = team_and_caller()
    control.pause(team, caller, True)
    say("Paused: no new task starts until `cmux-team resume`.")


@click.command()
def resume() -> None:
    """Let new tasks start again.

    \b
    Example:
      cmux-team resume
    """
    team, caller = team_and_caller()
    control.pause(team, caller, False)
    say("Resumed.")


@click.command()
def stop() -> None:
    """End every process, and keep all work for the next start.

    \b
    Example:
      cmux-team stop
    """
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # it may have been typed in one of the team's own panes
    team, caller = team_and_caller()
    kept = lifecycle.stop(team, caller)
    say("The team is stopped.")
    for task_id, branch in kept.items():
        say(
            f"Task {task_id} carries on at the next `cmux-team start`. Its work so far is on branch {branch}."
        )


def enter(team: Team) -> None:
    if terminal.is_inside_session(team):
        return
    if not is_terminal():
        raise TeamError("Attaching needs a terminal. Without one, use `cmux-team status`.")
    os.environ.pop("TMUX", None)  # inside the user's own tmux, ours nests
    os.execvp("tmux", terminal.attach_command(team))


def _init() -> Team:
    team, written = founding.init(Path.cwd())
    if written is not None:
        say(f"Wrote {team.settings_file}:")
        say_table(written.items(), "  ")
        if "check" not in written:
            note('No test command was found. Set "check" there, or work lands unchecked.')
    return team
