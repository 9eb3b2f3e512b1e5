"""Watches and closes a dialog that no hook can answer. This runs in a background hook of the agent."""

import os
from collections.abc import Callable
from contextlib import suppress

import msgspec

from cmux_team.adapters.agents.hook import post
from cmux_team.adapters.agents.permission_prompts import UNANSWERED, UNSEEN, PromptRules, poll
from cmux_team.errors import ToolError
from cmux_team.model.agent import MASTER, Agent, AgentState, Event, EventType
from cmux_team.store.files import read_or_none, write_record
from cmux_team.store.inbox import inbox_folder, publish_event
from cmux_team.store.runs import AgentFiles, read_agent
from cmux_team.system.tmux import Screen, Tmux

_OPENS_WITHIN = 30.0


class Dialog:
    """Our sandbox hides tmux. In there, this reads the agent's record, and closes by a new launch."""

    def __init__(self, rules: PromptRules, launch: str, has_no_dialog: Callable[[Screen], bool]) -> None:
        self._rules, self._launch, self._has_no_dialog = rules, launch, has_no_dialog
        self._tmux = Tmux(rules.team.key)
        self._was_open = False
        self._watcher_file = AgentFiles(rules.team, rules.agent_id).rpc_dir / "dialog-watcher.json"
        write_record(self._watcher_file, os.getpid(), durable=False)

    def opens(self, unless: Callable[[], bool] = lambda: False) -> bool:
        for _ in poll(_OPENS_WITHIN):
            if not self._is_current() or unless():
                break
            if self._is_open():
                return True
        return False

    def wait_for_answer(self, subject: str, command: str = "") -> None:
        """Declines it if no person answers in time."""
        rules, is_unseen = self._rules, self._rules.is_unseen()
        timeout = float("inf") if rules.agent_id == MASTER else rules.timeout
        for _ in poll(0 if is_unseen else timeout):
            if not self._is_current():
                return
            if not self._is_open():
                self._post(EventType.ANSWERED)
                return
            if rules.allows(command):
                self.close(f"{subject}\nThis command is allowed now. Run it again.")
                return
        if self._is_current() and self._is_open():
            rules.record_declined(command or subject)
            self.close(f"{subject}\n{UNSEEN if is_unseen else UNANSWERED}")

    def close(self, reason: str = "") -> None:
        """Esc is the one key that never approves anything. It ends the turn, so the reason is a message."""
        if reason:
            publish_event(self._rules.team, self._rules.agent_id, Event(EventType.MESSAGE, reason))
        if self._rules.is_in_our_sandbox:
            self._post(EventType.LOST)
        elif agent := self._agent():
            self._tmux("copy-mode", "-q", "-t", agent.pane, ";", "send-keys", "-t", agent.pane, "Escape")
            self._post(EventType.ANSWERED)

    def _is_current(self) -> bool:
        """One dialog can follow another with no visible gap. The hook that started last watches it."""
        return read_or_none(self._watcher_file, int) == os.getpid()

    def _is_open(self) -> bool:
        agent = self._agent()
        if self._rules.is_in_our_sandbox:
            return agent is not None and agent.state is AgentState.WAITING
        with suppress(ToolError):  # if tmux does not answer, the last result stands
            if agent and agent.pane:
                self._was_open = not self._has_no_dialog(self._tmux.screen(agent.pane))
        return self._was_open

    def _agent(self) -> Agent | None:
        return read_agent(self._rules.team, self._rules.agent_id)

    def _post(self, event_type: EventType) -> None:
        inbox, payload = str(inbox_folder(self._rules.team)), msgspec.json.encode(Event(event_type))
        post(inbox, self._rules.agent_id, self._launch, "event", payload)
