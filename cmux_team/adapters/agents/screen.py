"""Reads an agent's pane, whose lines tmux gives with their style escapes, and closes a dialog there."""

import os
import re
from collections.abc import Callable
from contextlib import suppress

import msgspec

from cmux_team.adapters.agents.hook import post
from cmux_team.adapters.agents.permissions import UNANSWERED, UNSEEN, PermissionPolicy, poll
from cmux_team.errors import ToolError
from cmux_team.model.agent import Agent, AgentEvent, AgentState, EventType
from cmux_team.store.files import read_or_none, write_record
from cmux_team.store.inbox import inbox_folder, publish_event
from cmux_team.store.runs import AgentFiles, read_agent
from cmux_team.system.tmux import Screen, Tmux

_OPENS_WITHIN = 30.0
_STYLE = r"\x1b\[[\d;]*m"
_COLOUR = r"\x1b\[(?:3[0-8]|9[0-7])"
_DIM = r"\x1b\[(?:0;)?2m"
_UNDER_CURSOR = r"\x1b\[7m."
# By the theme, a hint is dim or grey, but for a first letter under a drawn cursor. Typing is neither.
_HINT = re.compile(rf"(?<=\s)(?:{_STYLE})*(?:{_UNDER_CURSOR})?(?:{_STYLE})*(?:{_DIM}|{_COLOUR}).*")


def has_colours(lines: list[str]) -> bool:
    return any(re.search(_COLOUR, line) for line in lines)


def unstyled(line: str) -> str:
    return re.sub(_STYLE, "", line).strip()


def before_hint(line: str) -> str:
    """An input box's line, without what it suggests while it is empty."""
    return _HINT.sub("", line)


class AgentDialog:
    """Watches and closes a dialog that no hook can answer. This runs in a background hook of the agent.

    Our sandbox hides tmux. In there, it reads the agent's record, and closes the dialog by a new launch.
    """

    def __init__(
        self, policy: PermissionPolicy, launch: str, has_no_dialog: Callable[[Screen], bool]
    ) -> None:
        self._policy, self._launch, self._has_no_dialog = policy, launch, has_no_dialog
        self._tmux = Tmux(policy.team.key)
        self._was_open = False
        self._watcher_file = AgentFiles(policy.team, policy.agent_id).rpc_dir / "dialog-watcher.json"
        write_record(self._watcher_file, os.getpid(), durable=False)

    def opens(self, unless: Callable[[], bool] = lambda: False) -> bool:
        for _ in poll(_OPENS_WITHIN):
            if not self._is_current() or unless():
                break
            if self._is_open():
                return True
        return False

    def wait_for_answer(self, subject: str, command: str = "") -> None:
        """Decline it if no person answers in time."""
        policy, is_unseen = self._policy, self._policy.is_unseen()
        for _ in poll(0 if is_unseen else policy.seconds_to_answer):
            if not self._is_current():
                return
            if not self._is_open():
                self._post(EventType.ANSWERED)
                return
            if policy.allows(command):
                self.close(f"{subject}\nThis command is allowed now. Run it again.")
                return
        if self._is_current() and self._is_open():
            policy.record_declined(command or subject)
            self.close(f"{subject}\n{UNSEEN if is_unseen else UNANSWERED}")

    def close(self, reason: str = "") -> None:
        """Esc is the one key that never approves anything. It ends the turn, so the reason is a message."""
        if reason:
            publish_event(self._policy.team, self._policy.agent_id, AgentEvent(EventType.MESSAGE, reason))
        if self._policy.is_in_our_sandbox:
            self._post(EventType.LOST)
        elif agent := self._agent():
            self._tmux("copy-mode", "-q", "-t", agent.pane, ";", "send-keys", "-t", agent.pane, "Escape")
            self._post(EventType.ANSWERED)

    def _is_current(self) -> bool:
        """One dialog can follow another with no visible gap. The hook that started last watches it."""
        return read_or_none(self._watcher_file, int) == os.getpid()

    def _is_open(self) -> bool:
        agent = self._agent()
        if self._policy.is_in_our_sandbox:
            return agent is not None and agent.state is AgentState.WAITING
        with suppress(ToolError):  # if tmux does not answer, the last result stands
            if agent and agent.pane:
                self._was_open = not self._has_no_dialog(self._tmux.screen(agent.pane))
        return self._was_open

    def _agent(self) -> Agent | None:
        return read_agent(self._policy.team, self._policy.agent_id)

    def _post(self, event_type: EventType) -> None:
        inbox, payload = str(inbox_folder(self._policy.team)), msgspec.json.encode(AgentEvent(event_type))
        post(inbox, self._policy.agent_id, self._launch, "event", payload)
