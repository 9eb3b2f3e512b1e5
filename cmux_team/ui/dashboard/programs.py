"""Lends the terminal to another program: tmux, the person's editor, or a shell."""

import os
import subprocess
from pathlib import Path
from typing import Any

from textual.app import App, SuspendNotSupported

from cmux_team.actions import terminal
from cmux_team.errors import TeamError
from cmux_team.views.team import Team


def run_tmux(app: App[Any], team: Team) -> None:
    """Shows the team's tmux session until the person detaches."""
    command = terminal.attach_command(team, "Back to your dashboard: #{prefix} then d")
    env = {name: value for name, value in os.environ.items() if name != "TMUX"}
    result = _run(app, command, "Use `cmux-team attach`.", env=env, stderr=subprocess.PIPE)
    if result.stderr.strip():
        raise TeamError(result.stderr.strip())


def run_editor(app: App[Any], path: Path) -> None:
    """As in git, the variable is a shell command, so that `code --wait` works."""
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    remedy = f"Open {path} yourself."
    if code := _run(app, ["sh", "-c", f'{editor} "$1"', "sh", str(path)], remedy).returncode:
        raise TeamError(f"Your editor, `{editor}`, exited with {code}. Check $VISUAL and $EDITOR.")


def run_shell(app: App[Any], folder: Path) -> None:
    script = 'echo "You are in $PWD. Type exit to return to the dashboard."; exec "${SHELL:-sh}"'
    _run(app, ["sh", "-c", script], f"Open {folder} yourself.", cwd=folder)


def _run(app: App[Any], command: list[str], remedy: str, **options: Any) -> subprocess.CompletedProcess[str]:
    try:
        with app.suspend():
            # An exception must not leave this block, or Textual would not take the terminal back.
            try:
                return subprocess.run(command, text=True, check=False, **options)
            except OSError as error:
                cause = str(error)
    except SuspendNotSupported:
        cause = "Another program cannot take over this terminal"
    raise TeamError(f"{cause}. {remedy}")
