"""The duties that Codex's hooks do for us, beyond passing a payload on. Run as `python -m`, once for each."""

import json
import os
import re
import sys
import time
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any

import msgspec

from cmux_team.adapters.agents.codex_commands import is_allowed
from cmux_team.adapters.agents.codex_session import latest_turn
from cmux_team.adapters.agents.hook import DECLINED, NOT_YOURS, answer, post
from cmux_team.model.agent import MASTER, Event, EventType
from cmux_team.model.text import one_line
from cmux_team.store import inbox
from cmux_team.store.team import Team

DUTIES_FILE = "duties.json"
# Codex fires no hook until its first prompt. This one is for an agent that has none, and is never sent.
OPENING = "[cmux-team is starting]"
CUT_SHORT = "\n\n[cmux-team: this is only the beginning. The whole message is given beside it.]"
NOT_BY_HAND = "Of .team/, edit only your task's output, artifacts/ and specs/. Use `cmux-team` for the rest."
_NAP = 0.25
_DIALOG_WITHIN = 30.0
_PATCHED_FILE = re.compile(r"^\s*\*\*\* (?:Add File|Update File|Delete File|Move to): (.+)", re.MULTILINE)


class Hook(msgspec.Struct):
    hook_event_name: str
    session_id: str = ""
    turn_id: str = ""
    agent_id: str | None = None  # of one of Codex's own sub-agents
    transcript_path: str | None = None
    cwd: str = ""
    source: str = ""
    prompt: str = ""
    tool_name: str = ""
    tool_input: Any = None
    last_assistant_message: str | None = None

    @property
    def command(self) -> str:
        return str(self.tool_input.get("command", "")) if isinstance(self.tool_input, dict) else ""

    @property
    def subject(self) -> str:
        return f"{self.tool_name}: {one_line(self.command or str(self.tool_input), 300)}"

    def turn_is_over(self) -> bool:
        turn = latest_turn(Path(self.transcript_path)) if self.transcript_path else None
        return turn is not None and (turn.turn_id, turn.has_ended) > (self.turn_id, False)


class Duties(msgspec.Struct, kw_only=True):
    """What one launch's hooks need to know, and what each of them does."""

    root: str
    agent_id: str
    instructions: str
    long_prompt: str
    allowed: list[str]
    own_folders: list[str]
    asks_a_person: bool
    prompt_timeout: float
    launch: str = ""

    def brief(self, hook: Hook) -> None:
        """Unlike `developer_instructions`, this has no size limit and does not replace the user's own."""
        self._pass_on(hook)
        if hook.source != "resume":
            answer("SessionStart", additionalContext=self.instructions)

    def admit(self, hook: Hook) -> None:
        if hook.prompt == OPENING:
            print(json.dumps({"decision": "block", "reason": "Ready. Say what you want done."}))
            return
        if self.long_prompt and hook.prompt.endswith(CUT_SHORT):
            hook.prompt = self.long_prompt
            answer("UserPromptSubmit", additionalContext=f"The user's message in full:\n\n{hook.prompt}")
        self._pass_on(hook)

    def follow(self, hook: Hook) -> None:
        """In the background: a turn that ends in an API error fires no hook."""
        if not hook.transcript_path or hook.agent_id:
            return
        for _ in _naps():
            if hook.turn_is_over():
                break
        turn = latest_turn(Path(hook.transcript_path))
        if turn and turn.turn_id == hook.turn_id and turn.error:
            self._post(Event(EventType.FAILED, turn.error.words, error=turn.error.kind))

    def guard(self, hook: Hook) -> None:
        """The sandbox leaves `.team/` open for `cmux-team`, and with `full` there is no sandbox."""
        is_master = self.agent_id == MASTER
        for name in _PATCHED_FILE.findall(hook.command):
            path = Path(hook.cwd, name.strip()).resolve()
            is_guarded = is_master or path.is_relative_to(self._team.folder.resolve())
            if is_guarded and not any(map(path.is_relative_to, self.own_folders)):
                reason = NOT_YOURS if is_master else NOT_BY_HAND
                answer("PreToolUse", permissionDecision="deny", permissionDecisionReason=reason)
                return

    def permit(self, hook: Hook) -> None:
        if self._is_allowed(hook):
            answer("PermissionRequest", decision={"behavior": "allow"})
        elif self.asks_a_person:
            self._pass_on(hook)

    def attend(self, hook: Hook) -> None:
        """In the background: the dialog opens only after the hooks, and no hook tells of its answer."""
        if self._is_allowed(hook):
            return
        from cmux_team.adapters.agents.codex_dialog import (
            attend_to_dialog,  # other duties are quicker without tmux
        )

        dialog = attend_to_dialog(self._team, self.agent_id)
        looks = takewhile(lambda _: dialog.is_mine() and not hook.turn_is_over(), _naps(_DIALOG_WITHIN))
        if not any(dialog.is_open() for _ in looks):
            return
        self._pass_on(hook)
        for _ in _naps(float("inf") if self.agent_id == MASTER else self.prompt_timeout):
            if not dialog.is_mine():
                return
            if not dialog.is_open():
                self._post(Event(EventType.ANSWERED))
                return
        if dialog.is_mine() and dialog.is_open():  # declining ends the turn, so the reason is a message
            inbox.publish_event(
                self._team, self.agent_id, Event(EventType.MESSAGE, f"{hook.subject}\n{DECLINED}")
            )
            self._post(Event(dialog.decline()))

    @property
    def _team(self) -> Team:
        return Team(Path(self.root))

    def _is_allowed(self, hook: Hook) -> bool:
        return hook.tool_name == "Bash" and is_allowed(hook.command, self.allowed)

    def _pass_on(self, hook: Hook) -> None:
        self._post(hook, "hook")

    def _post(self, letter: Event | Hook, form: str = "event") -> None:
        folder = str(inbox.inbox_folder(self._team))
        post(folder, self.agent_id, self.launch, form, msgspec.json.encode(letter))


def _naps(seconds: float = float("inf")) -> Iterator[None]:
    """Counts short naps, so that time asleep does not count. If Codex has gone, so do we."""
    codex = os.getppid()
    while seconds > 0:
        yield
        time.sleep(_NAP)
        seconds -= _NAP
        if os.getppid() != codex:
            sys.exit()


def main(duties_file: str, launch: str, duty: str) -> None:
    duties = msgspec.json.decode(Path(duties_file).read_bytes(), type=Duties)
    duties.launch = launch
    getattr(duties, duty)(msgspec.json.decode(sys.stdin.buffer.read(), type=Hook))


if __name__ == "__main__":
    main(*sys.argv[1:])
