"""The Pane tab: what the agent's terminal shows now."""

from rich.text import Text

from cmux_team.api import terminal
from cmux_team.ui.dashboard.drawing import plain
from cmux_team.ui.dashboard.looks import MUTED
from cmux_team.ui.dashboard.pages.sheet import Sheet, View, divider, remark

_SHIFTS = dict.fromkeys(b"\x0e\x0f")  # what tmux puts around line drawing


def draw(view: View) -> Sheet:
    team, agent = view.selection.team, view.selection.agent
    if not agent:
        return remark("No agent is at work here. A running task has a pane for each of its agents.")
    title = divider(f"{agent.id} · {agent.state}")
    screen = terminal.agent_screen(team, agent)
    if screen is None:
        return Sheet([title, plain("It has no pane now.", MUTED), plain(agent.last_output)])
    rows = list(Text.from_ansi(screen.translate(_SHIFTS)).split())
    while rows and not rows[-1].plain.strip():
        rows.pop()
    for row in rows:
        row.rstrip()
        row.overflow = "fold"
    return Sheet([title, *rows], follows=True)
