"""Claude Code's hooks that answer its dialogs. Each is one run of `python -m`."""

import re
import sys
import time
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec

from cmux_team.adapters.agents.ansi import unstyled
from cmux_team.adapters.agents.dialog import Dialog
from cmux_team.adapters.agents.hook import answer, post
from cmux_team.adapters.agents.permission_prompts import (
    DECLINED,
    UNANSWERED,
    UNSEEN,
    PromptRules,
    poll,
    request_id,
)
from cmux_team.model.agent import Event, EventType
from cmux_team.store.inbox import inbox_folder
from cmux_team.system.tmux import Screen


class _Hook(msgspec.Struct):
    hook_event_name: str
    message: str = ""
    tool_name: str = ""
    tool_input: dict[str, Any] = {}

    @property
    def command(self) -> str:
        return str(self.tool_input.get("command", "")) if self.tool_name == "Bash" else ""

    @property
    def subject(self) -> str:
        return self.command or f"{self.tool_name}: {self.tool_input.get('file_path') or self.tool_input}"


def decide(rules: PromptRules, launch: str, payload: bytes) -> dict[str, str]:
    """The dialog is on screen while this runs. The first answer counts, whether a person's or ours."""
    request = msgspec.json.decode(payload, type=_Hook)
    inbox = str(inbox_folder(rules.team))
    is_allowed, reason = rules.allows(request.command), UNSEEN
    if not is_allowed and not rules.is_unseen():
        post(inbox, rules.agent_id, launch, "hook", payload)
        is_allowed, reason = _wait_for_person(rules, request_id(payload), request.command)
        post(inbox, rules.agent_id, launch, "event", msgspec.json.encode(Event(EventType.ANSWERED)))
    if is_allowed:
        return {"behavior": "allow"}
    rules.record_declined(request.subject)
    return {"behavior": "deny", "message": reason}


def _wait_for_person(rules: PromptRules, request: str, command: str) -> tuple[bool, str]:
    asked_at = time.time()
    for _ in poll(rules.timeout):
        if (answer := rules.answer_to(request, asked_at)) is not None or rules.allows(command):
            return answer is not False, DECLINED
    return False, UNANSWERED


def has_input_box(screen: Screen) -> bool:
    """Any dialog replaces it. A dialog marks its chosen line with the same sign, and a number."""
    pairs = pairwise(map(unstyled, screen.lines))
    return any("──" in above and re.match(r"[❯>](?!\s\d+\.\s)", line) for above, line in pairs)


def main(rules_file: str, launch: str) -> None:
    rules = msgspec.json.decode(Path(rules_file).read_bytes(), type=PromptRules)
    payload = sys.stdin.buffer.read()
    hook = msgspec.json.decode(payload, type=_Hook)
    if hook.hook_event_name == "PermissionRequest":
        answer("PermissionRequest", decision=decide(rules, launch, payload))
        return
    dialog = Dialog(rules, launch, has_input_box)
    if not dialog.opens():
        return
    if hook.hook_event_name == "StopFailure":
        dialog.close()  # the menu of a usage limit, which would keep the manager's retry out
    else:
        dialog.wait_for_answer(hook.message)


if __name__ == "__main__":
    main(*sys.argv[1:])
