"""One approval dialog in Codex's pane, as the hook that attends to it sees it."""

import os
from contextlib import suppress

from cmux_team.agents.codex_screen import has_input_box
from cmux_team.errors import ToolError
from cmux_team.store.files import read_cache, write_record
from cmux_team.store.runs import AgentFiles, read_agent
from cmux_team.store.team import Team
from cmux_team.system.tmux import Tmux


class Dialog:
    def __init__(self, team: Team, agent_id: str) -> None:
        self._team, self._agent_id, self._tmux = team, agent_id, Tmux(team.key)
        self._attendant = AgentFiles(team, agent_id).folder / "attendant.json"
        self._was_open = False
        write_record(self._attendant, os.getpid(), durable=False)

    def is_mine(self) -> bool:
        """One dialog can follow another with no gap that we would see. The latest hook has it."""
        return read_cache(self._attendant, int) == os.getpid()

    def is_open(self) -> bool:
        """A failed look changes nothing."""
        with suppress(ToolError):
            if pane := self._pane():
                self._was_open = not has_input_box(self._tmux.screen(pane))
        return self._was_open

    def decline(self) -> bool:
        """Esc is the one key that can never approve anything."""
        if self.is_mine() and self.is_open() and (pane := self._pane()):
            self._tmux("copy-mode", "-q", "-t", pane, ";", "send-keys", "-t", pane, "Escape")
            return True
        return False

    def _pane(self) -> str:
        agent = read_agent(self._team, self._agent_id)
        return agent.pane if agent else ""
