"""Codex's hooks that do more than pass a payload on. Each is one run of `python -m`."""

import json
import re
import sys
from pathlib import Path
from typing import Any

import msgspec

from cmux_team.adapters.agents.codex_state import has_input_box, latest_turn
from cmux_team.adapters.agents.dialog import Dialog
from cmux_team.adapters.agents.hook import MASTER_MAY_NOT_EDIT, answer, post
from cmux_team.adapters.agents.permission_prompts import UNSEEN, PromptRules, poll, request_id
from cmux_team.model.agent import MASTER, Event, EventType
from cmux_team.model.text import one_line
from cmux_team.store import inbox
from cmux_team.store.files import read_or_none, write_record
from cmux_team.store.runs import AgentFiles

HANDLERS_FILE = "hook-handlers.json"
# Codex fires no hook until its first prompt. This one is for an agent that has none, and is never sent.
PLACEHOLDER_PROMPT = "[cmux-team is starting]"
TRUNCATED = "\n\n[cmux-team: this is only the beginning. The whole message is given beside it.]"
_DECIDES_WITHIN = 30.0
_USE_THE_CLI = "Of .team/, edit only your task's output, artifacts/ and specs/. Use `cmux-team` for the rest."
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
    def shell_command(self) -> str:
        """Empty for any other tool: a patch has a `command` too."""
        return self.command if self.tool_name == "Bash" else ""

    @property
    def subject(self) -> str:
        return f"{self.tool_name}: {one_line(self.command or str(self.tool_input), 300)}"

    def turn_is_over(self) -> bool:
        turn = latest_turn(Path(self.transcript_path)) if self.transcript_path else None
        return turn is not None and (turn.turn_id, turn.has_ended) > (self.turn_id, False)


class HookHandlers(msgspec.Struct, kw_only=True):
    """What one launch's hooks need to know. Each public method is one hook."""

    rules: PromptRules
    instructions: str
    long_prompt: str
    own_folders: list[str]
    asks_a_person: bool
    launch: str = ""

    def give_instructions(self, hook: Hook) -> None:
        """Unlike `developer_instructions`, this has no size limit and does not replace the user's own."""
        self._post(hook, "hook")
        if hook.source != "resume":
            answer("SessionStart", additionalContext=self.instructions)

    def submit_prompt(self, hook: Hook) -> None:
        if hook.prompt == PLACEHOLDER_PROMPT:
            print(json.dumps({"decision": "block", "reason": "Ready. Say what you want done."}))
            return
        if self.long_prompt and hook.prompt.endswith(TRUNCATED):
            hook.prompt = self.long_prompt
            answer("UserPromptSubmit", additionalContext=f"The user's message in full:\n\n{hook.prompt}")
        self._post(hook, "hook")

    def watch_turn(self, hook: Hook) -> None:
        """Runs in the background, because a turn that ends in an API error fires no hook."""
        if not hook.transcript_path or hook.agent_id:
            return
        for _ in poll():
            if hook.turn_is_over():
                break
        turn = latest_turn(Path(hook.transcript_path))
        if turn and turn.turn_id == hook.turn_id and turn.error:
            self._post(Event(EventType.FAILED, turn.error.text, error=turn.error.kind))

    def check_patch(self, hook: Hook) -> None:
        """Codex's sandbox may leave `.team/` open for `cmux-team`, and with `full` there is no sandbox."""
        is_master = self.rules.agent_id == MASTER
        for name in _PATCHED_FILE.findall(hook.command):
            path = Path(hook.cwd, name.strip()).resolve()
            is_guarded = is_master or path.is_relative_to(self.rules.team.folder.resolve())
            if is_guarded and not any(map(path.is_relative_to, self.own_folders)):
                reason = MASTER_MAY_NOT_EDIT if is_master else _USE_THE_CLI
                answer("PreToolUse", permissionDecision="deny", permissionDecisionReason=reason)
                return

    def decide_permission(self, hook: Hook) -> None:
        is_allowed = self.rules.allows(hook.shell_command)
        is_declined = not is_allowed and self.rules.is_unseen()
        write_record(self._decision_file(hook), is_allowed or is_declined, durable=False)
        if is_allowed:
            answer("PermissionRequest", decision={"behavior": "allow"})
        elif is_declined:
            self.rules.record_declined(hook.command or hook.subject)
            answer("PermissionRequest", decision={"behavior": "deny", "message": UNSEEN})
        elif self.asks_a_person:
            self._post(hook, "hook")

    def watch_dialog(self, hook: Hook) -> None:
        """Runs in the background: the dialog opens only after the hooks, and no hook reports its answer."""
        if self._was_answered_by_hook(hook):
            return
        dialog = Dialog(self.rules, self.launch, has_input_box)
        if dialog.opens(unless=hook.turn_is_over):
            self._post(hook, "hook")
            dialog.wait_for_answer(hook.subject, hook.shell_command)

    def _was_answered_by_hook(self, hook: Hook) -> bool:
        """Waits for `decide_permission`. A second decision could differ, and leave a dialog unwatched."""
        path = self._decision_file(hook)
        for _ in poll(_DECIDES_WITHIN):
            if (was_answered := read_or_none(path, bool)) is not None:
                path.unlink(missing_ok=True)
                return was_answered
        return False

    def _decision_file(self, hook: Hook) -> Path:
        folder = AgentFiles(self.rules.team, self.rules.agent_id).rpc_dir
        return folder / f"decision-{request_id(msgspec.json.encode(hook))}.json"

    def _post(self, entry: Event | Hook, form: str = "event") -> None:
        folder = str(inbox.inbox_folder(self.rules.team))
        post(folder, self.rules.agent_id, self.launch, form, msgspec.json.encode(entry))


def main(handlers_file: str, launch: str, name: str) -> None:
    handlers = msgspec.json.decode(Path(handlers_file).read_bytes(), type=HookHandlers)
    handlers.launch = launch
    getattr(handlers, name)(msgspec.json.decode(sys.stdin.buffer.read(), type=Hook))


if __name__ == "__main__":
    main(*sys.argv[1:])
