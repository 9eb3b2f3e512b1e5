"""Claude Code's hooks that answer its requests and dialogs. Each is one run of `python -m`."""

import re
import sys
import time
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec

from cmux_team.adapters.agents.hook import answer, post
from cmux_team.adapters.agents.permissions import (
    UNANSWERED,
    Answer,
    PermissionPolicy,
    Request,
    poll,
    request_id,
)
from cmux_team.adapters.agents.screen import AgentDialog, unstyled
from cmux_team.model.agent import AgentEvent, EventType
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


def decide(policy: PermissionPolicy, launch: str, payload: bytes) -> dict[str, str]:
    """The dialog is on screen while this runs. The first answer counts, whether a person's or ours."""
    hook = msgspec.json.decode(payload, type=_Hook)
    request, inbox = Request(hook.subject, hook.command), str(inbox_folder(policy.team))
    if not (decision := policy.decide(request)):
        post(inbox, policy.agent_id, launch, "hook", payload)
        asked_at = time.time()
        answers = (policy.later_answer(request, request_id(payload), asked_at) for _ in poll(policy.timeout))
        decision = next(filter(None, answers), Answer(False, UNANSWERED))
        post(inbox, policy.agent_id, launch, "event", msgspec.json.encode(AgentEvent(EventType.ANSWERED)))
    if decision.is_allowed:
        return {"behavior": "allow"}
    policy.record_declined(request.subject)
    return {"behavior": "deny", "message": decision.reason}


def has_input_box(screen: Screen) -> bool:
    """Any dialog replaces it. A dialog marks its chosen line with the same sign, and a number."""
    pairs = pairwise(map(unstyled, screen.lines))
    return any("──" in above and re.match(r"[❯>](?!\s\d+\.\s)", line) for above, line in pairs)


def main(policy_file: str, launch: str) -> None:
    policy = msgspec.json.decode(Path(policy_file).read_bytes(), type=PermissionPolicy)
    payload = sys.stdin.buffer.read()
    hook = msgspec.json.decode(payload, type=_Hook)
    if hook.hook_event_name == "PermissionRequest":
        answer("PermissionRequest", decision=decide(policy, launch, payload))
        return
    if hook.hook_event_name == "PreToolUse":
        path = Path(hook.tool_input.get("file_path") or hook.tool_input["notebook_path"])
        if reason := policy.refusal([path.resolve()]):
            answer("PreToolUse", permissionDecision="deny", permissionDecisionReason=reason)
        return
    dialog = AgentDialog(policy, launch, has_input_box)
    if not dialog.opens():
        return
    if hook.hook_event_name == "StopFailure":
        dialog.close()  # the menu of a usage limit, which would keep the manager's retry out
    else:
        dialog.wait_for_answer(hook.message)


if __name__ == "__main__":
    main(*sys.argv[1:])
