"""The Pane tab: what the agent's terminal shows now."""

from rich.text import Text

from cmux_team.api import terminal
from cmux_team.ui.dashboard.drawing import plain
from cmux_team.ui.dashboard.tabs.content import TabContent, TabRequest, divider, placeholder
from cmux_team.ui.dashboard.theme import MUTED

_SHIFTS = dict.fromkeys(b"\x0e\x0f")  # what tmux puts around line drawing


def draw(request: TabRequest) -> TabContent:
    team, agent = request.selection.team, request.selection.agent
    if not agent:
        return placeholder("No agent is running here. A running task has a pane for each of its agents.")
    title = divider(f"{agent.id} · {agent.state}")
    screen = terminal.agent_screen(team, agent)
    if screen is None:
        return TabContent([title, plain("It has no pane now.", MUTED), plain(agent.last_output)])
    rows = list(Text.from_ansi(screen.translate(_SHIFTS)).split())
    while rows and not rows[-1].plain.strip():
        rows.pop()
    for row in rows:
        row.rstrip()
        row.overflow = "fold"
    return TabContent([title, *rows], scroll_to_end=True)
