"""`init`, `start`, `attach`, `pause`, `resume` and `stop`."""

import os
import signal
import sys
from pathlib import Path

import click

from cmux_team.api import control, founding, lifecycle
from cmux_team.api.prerequisites import examine_program, insist
from cmux_team.errors import TeamError
from cmux_team.store.services import manager_is_running
from cmux_team.store.settings import load_settings
from cmux_team.store.team import Team, find_team
from cmux_team.system.tmux import Tmux
from cmux_team.ui.cli.output import note, say, say_table


@click.command()
def init() -> None:
    """Make .team/ in this repository, with a proposed setup and check.

    \b
    Example:
      cmux-team init && git add .team && git commit -m "Add the team"
    """
    team = _init()
    load_settings(team)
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
    if foreground and manager_is_running(team):
        raise TeamError("A manager is running already. End it first, with `cmux-team stop`.")
    lifecycle.start(team, dashboard=not no_dashboard, with_manager=not foreground)
    if foreground:
        _be_the_manager(team)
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
    team = find_team()
    lifecycle.focus(team, target)
    enter(team)


@click.command()
def pause() -> None:
    """Hold new tasks. Running ones go on.

    \b
    Example:
      cmux-team pause
    """
    control.pause(find_team(), True)
    say("Paused: no new task starts until `cmux-team resume`.")


@click.command()
def resume() -> None:
    """Let new tasks start again.

    \b
    Example:
      cmux-team resume
    """
    control.pause(find_team(), False)
    say("Resumed.")


@click.command()
def stop() -> None:
    """End every process, and keep all work for the next start.

    \b
    Example:
      cmux-team stop
    """
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # it may have been typed in one of the team's own panes
    kept = lifecycle.stop(find_team())
    say("The team is stopped.")
    for task_id, branch in kept.items():
        say(
            f"Task {task_id} carries on at the next `cmux-team start`. Its work so far is on branch {branch}."
        )


def is_terminal() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()


def enter(team: Team) -> None:
    tmux = Tmux(team.key)
    if tmux.is_around_us():
        return
    if not is_terminal():
        raise TeamError("Attaching needs a terminal. Without one, use `cmux-team status`.")
    os.environ.pop("TMUX", None)  # inside the user's own tmux, ours nests
    os.execvp("tmux", tmux.attach_command())


def _init() -> Team:
    team, written = founding.init(Path.cwd())
    if written is not None:
        say(f"Wrote {team.settings_file}:")
        say_table(written.items(), "  ")
        if "check" not in written:
            note('No test command was found. Set "check" there, or work lands unchecked.')
    return team


def _be_the_manager(team: Team) -> None:
    from cmux_team.adapters.environment import CLI
    from cmux_team.engine.__main__ import main

    env = lifecycle.environment(team)
    os.environ.clear()
    os.environ.update(env)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: os.execv(CLI[0], [*CLI, "stop"]))
    main(team)
