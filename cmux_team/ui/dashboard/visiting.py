"""Going to an agent's pane, and leaving the team's tmux."""

import os
import subprocess

from cmux_team.system.tmux import Tmux
from cmux_team.ui.dashboard.selection import Selection

# tmux freezes the pane while it shows a message, so the status line is what keeps saying the way back.
_WAY_BACK = ("display-message", "-d", "2000", "Back to your dashboard: #{prefix} then d")


def bring_forward(selection: Selection) -> bool:
    from cmux_team.api.lifecycle import focus

    if agent := selection.agent:
        focus(selection.team, agent.id)
    return agent is not None


def attach(tmux: Tmux) -> str:
    """Lend this terminal to the team's tmux until the person detaches. Returns any complaint of tmux."""
    env = {
        name: value for name, value in os.environ.items() if name != "TMUX"
    }  # in their own tmux, ours nests
    command = [*tmux.attach_command(), ";", *_WAY_BACK]
    return subprocess.run(command, env=env, stderr=subprocess.PIPE, text=True, check=False).stderr.strip()
