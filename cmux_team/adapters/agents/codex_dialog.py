"""One approval dialog in Codex's pane, as the hook that attends to it sees it."""

import os
from contextlib import suppress
from pathlib import Path

from cmux_team.adapters.agents.codex_screen import has_input_box
from cmux_team.errors import ToolError
from cmux_team.model.agent import AgentState, EventType
from cmux_team.store.files import read_or_none, write_record
from cmux_team.store.runs import RPC_DIR_VARIABLE, AgentFiles, read_agent
from cmux_team.store.team import Team
from cmux_team.system.tmux import Tmux


class Dialog:
    def __init__(self, team: Team, agent_id: str, folder: Path) -> None:
        self._team, self._agent_id, self._tmux = team, agent_id, Tmux(team.key)
        self._attendant = folder / "attendant.json"
        self._was_open = False
        write_record(self._attendant, os.getpid(), durable=False)

    def is_mine(self) -> bool:
        """One dialog can follow another with no gap that we would see. The latest hook has it."""
        return read_or_none(self._attendant, int) == os.getpid()

    def is_open(self) -> bool:
        """A failed look changes nothing."""
        with suppress(ToolError):
            if pane := self._pane():
                self._was_open = not has_input_box(self._tmux.screen(pane))
        return self._was_open

    def decline(self) -> EventType:
        """Esc is the one key that can never approve anything. Returns what to tell the manager."""
        pane = self._pane()
        self._tmux("copy-mode", "-q", "-t", pane, ";", "send-keys", "-t", pane, "Escape")
        return EventType.ANSWERED

    def _pane(self) -> str:
        agent = read_agent(self._team, self._agent_id)
        return agent.pane if agent else ""


class _ConfinedDialog(Dialog):
    """With `sandbox`, tmux is out of reach: we go by the agent's record, and decline by a new launch."""

    def is_open(self) -> bool:
        agent = read_agent(self._team, self._agent_id)
        return agent is not None and agent.state is AgentState.WAITING

    def decline(self) -> EventType:
        return EventType.LOST


def attend_to_dialog(team: Team, agent_id: str) -> Dialog:
    if box := os.environ.get(RPC_DIR_VARIABLE):
        return _ConfinedDialog(team, agent_id, Path(box))
    return Dialog(team, agent_id, AgentFiles(team, agent_id).folder)
