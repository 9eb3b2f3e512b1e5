"""The Pane tab: what the agent's terminal shows now."""

from rich.text import Text

from cmux_team.dashboard.drawing import plain
from cmux_team.dashboard.looks import MUTED
from cmux_team.dashboard.pages.sheet import Sheet, View, divider, remark
from cmux_team.store.files import is_held
from cmux_team.store.runs import AgentFiles
from cmux_team.system.tmux import Tmux


def draw(view: View) -> Sheet:
    team, agent = view.selection.team, view.selection.agent
    if not agent:
        return remark("No agent is at work here. A running task has a pane for each of its agents.")
    title = divider(f"{agent.id} · {agent.state}")
    if not (agent.pane and is_held(AgentFiles(team, agent.id).pane_lock)):  # a new server reuses pane ids
        return Sheet([title, plain("It has no pane now.", MUTED), plain(agent.last_words)])
    rows = list(Text.from_ansi("\n".join(Tmux(team.key).screen(agent.pane).lines)).split())
    while rows and not rows[-1].plain.strip():
        rows.pop()
    for row in rows:
        row.rstrip()
        row.plain = row.plain.translate({0x0E: " ", 0x0F: " "})  # tmux's shifts around line drawing
        row.overflow = "fold"
    return Sheet([title, *rows], follows=True)
