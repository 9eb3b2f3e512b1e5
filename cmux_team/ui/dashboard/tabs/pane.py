"""The Pane tab: what the agent's terminal shows now, or the output of the task's running check."""

import time
from pathlib import Path

from rich.text import Text

from cmux_team.actions import terminal
from cmux_team.model.job import CommandProgress
from cmux_team.model.text import last_lines, without_terminal_escapes
from cmux_team.ui.dashboard.drawing import divider, plain
from cmux_team.ui.dashboard.selection import Selection
from cmux_team.ui.dashboard.tabs.content import TabContent, TabRequest, placeholder
from cmux_team.ui.dashboard.theme import MUTED
from cmux_team.views.logs import task_log, task_log_names

MAX_LOG_LINES = 200
_SHIFTS = dict.fromkeys(b"\x0e\x0f")  # what tmux puts around line drawing


def draw(request: TabRequest) -> TabContent:
    selection, agent = request.selection, request.selection.agent
    command = selection.overview.commands.get(selection.row.task_id)
    if command and not (selection.row.agent_id and agent and not agent.is_done):
        return _draw_command(selection, command)
    if not agent:
        return placeholder("No agent is running here. A running task has a pane for each of its agents.")
    title = divider(f"{agent.id} · {agent.state}" if selection.overview.manager else agent.id)
    screen = terminal.agent_screen(selection.team, agent)
    if screen is None:
        return TabContent([title, plain("It has no pane now.", MUTED), plain(agent.last_output)])
    rows = list(Text.from_ansi(screen.translate(_SHIFTS)).split())
    while rows and not rows[-1].plain.strip():
        rows.pop()
    for row in rows:
        row.rstrip()
        row.overflow = "fold"
    return TabContent([title, *rows], scroll_to_end=True)


def _draw_command(selection: Selection, command: CommandProgress) -> TabContent:
    """Its progress is at the end, where the view stays."""
    team, task_id, name = selection.team, selection.row.task_id, Path(command.log).name
    has_log = name in task_log_names(team, task_id)  # it is made just after the command's record
    log = task_log(team, task_id, name) if has_log else ""
    output = plain(last_lines(without_terminal_escapes(log), MAX_LOG_LINES))
    return TabContent(
        [divider(command.log), output, divider(command.describe(time.time()))], scroll_to_end=True
    )
