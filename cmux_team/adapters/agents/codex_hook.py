"""Codex's hooks that do more than pass a payload on, and what no hook of it reports.

Each hook is one run of `python -m`.
"""

import json
import mmap
import re
import sys
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec

from cmux_team.adapters.agents.hook import answer, post
from cmux_team.adapters.agents.permissions import PermissionPolicy, Request, as_asked, poll, request_id
from cmux_team.adapters.agents.screen import AgentDialog, before_hint, unstyled
from cmux_team.model.agent import AgentEvent, ApiError, EventType
from cmux_team.store import inbox
from cmux_team.store.files import read_or_none, write_record
from cmux_team.store.runs import AgentFiles
from cmux_team.system.tmux import Screen

HANDLERS_FILE = "hook-handlers.json"
# Codex fires no hook until its first prompt. This one is for an agent that has none, and is never sent.
PLACEHOLDER_PROMPT = "[cmux-team is starting]"
TRUNCATED = "\n\n[cmux-team: this is only the beginning. The whole message is given beside it.]"
_DECIDES_WITHIN = 30.0
_PATCHED_FILE = re.compile(r"^\s*\*\*\* (?:Add File|Update File|Delete File|Move to): (.+)", re.MULTILINE)

# Inside a JSON string these quotes would be escaped, so nothing that is said in a conversation matches.
_STARTED = b'"payload":{"type":"task_started"'
_ENDINGS = (b'"payload":{"type":"task_complete"', b'"payload":{"type":"turn_aborted"')
_ERRORS = {
    "usage_limit_exceeded": ApiError.RATE_LIMIT,
    "rate_limit_exceeded": ApiError.RATE_LIMIT,
    "server_overloaded": ApiError.SERVER,
    "internal_server_error": ApiError.SERVER,
    "flex_unavailable": ApiError.SERVER,
    "unauthorized": ApiError.LOGIN,
}
_STATUSES = {401: ApiError.LOGIN, 403: ApiError.LOGIN, 408: ApiError.SERVER, 429: ApiError.RATE_LIMIT}
_PROMPTS = ("›", "»")
_RULE = "──"
_CHOICE = re.compile(r". \d+\. ")  # a dialog marks its chosen line with the same sign
_transcripts: dict[str, Path] = {}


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
        return f"{self.tool_name}: {as_asked(self.command or str(self.tool_input))}"

    def turn_is_over(self) -> bool:
        turn = latest_turn(Path(self.transcript_path)) if self.transcript_path else None
        return turn is not None and (turn.turn_id, turn.has_ended) > (self.turn_id, False)


class HookHandlers(msgspec.Struct, kw_only=True):
    """What one launch's hooks need to know. Each public method is one hook."""

    policy: PermissionPolicy
    instructions: str
    long_prompt: str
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
            self._post(AgentEvent(EventType.FAILED, turn.error.text, error=turn.error.kind))

    def check_patch(self, hook: Hook) -> None:
        """With `full` there is no sandbox to stop an edit."""
        paths = [Path(hook.cwd, name.strip()).resolve() for name in _PATCHED_FILE.findall(hook.command)]
        if reason := self.policy.refusal(paths):
            answer("PreToolUse", permissionDecision="deny", permissionDecisionReason=reason)

    def decide_permission(self, hook: Hook) -> None:
        decision = self.policy.decide(Request(hook.subject, hook.shell_command))
        write_record(self._decision_file(hook), decision is not None, durable=False)
        if decision and decision.is_allowed:
            answer("PermissionRequest", decision={"behavior": "allow"})
        elif decision:
            self.policy.record_declined(hook.command or hook.subject)
            answer("PermissionRequest", decision={"behavior": "deny", "message": decision.reason})
        elif self.asks_a_person:
            self._post(hook, "hook")

    def watch_dialog(self, hook: Hook) -> None:
        """Runs in the background: the dialog opens only after the hooks, and no hook reports its answer."""
        if self._was_answered_by_hook(hook):
            return
        dialog = AgentDialog(self.policy, self.launch, has_input_box)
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
        folder = AgentFiles(self.policy.team, self.policy.agent_id).rpc_dir
        return folder / f"decision-{request_id(msgspec.json.encode(hook))}.json"

    def _post(self, entry: AgentEvent | Hook, form: str = "event") -> None:
        folder = str(inbox.inbox_folder(self.policy.team))
        post(folder, self.policy.agent_id, self.launch, form, msgspec.json.encode(entry))


# What no hook reports: its latest turn, its background commands, and its input box.


class _Detail(msgspec.Struct):
    http_status_code: int | None = None


class TurnError(msgspec.Struct):
    message: str = ""
    codex_error_info: str | dict[str, _Detail] | None = None

    @property
    def text(self) -> str:
        return re.sub(r", url: \S+", "", self.message)  # the URL holds the secret of its route

    @property
    def kind(self) -> ApiError:
        info = self.codex_error_info
        if not isinstance(info, dict):
            is_cut_off = self.message.startswith("stream disconnected")
            return _ERRORS.get(info or "", ApiError.SERVER if is_cut_off else ApiError.OTHER)
        status = next((detail.http_status_code for detail in info.values()), None) or 502  # no answer at all
        return _STATUSES.get(status, ApiError.SERVER if status >= 500 else ApiError.OTHER)


class Turn(msgspec.Struct):
    type: str
    turn_id: str = ""  # a UUID that sorts by time
    error: TurnError | None = None

    @property
    def has_ended(self) -> bool:
        return self.type != "task_started"


class _Line(msgspec.Struct):
    payload: Turn


def find_transcript(home: Path, session: str) -> Path | None:
    if session and session not in _transcripts:
        for path in home.glob(f"sessions/*/*/*/rollout-*-{session}.jsonl"):
            _transcripts[session] = path
    return _transcripts.get(session)


def latest_turn(transcript: Path) -> Turn | None:
    """From the transcript, whose format is undocumented. None if it does not say."""
    with (
        suppress(OSError, ValueError, msgspec.DecodeError),
        transcript.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text,
    ):
        start = max(text.rfind(_STARTED), 0)
        found = max(start, *(text.rfind(ending, start) for ending in _ENDINGS))
        text.seek(text.rfind(b"\n", 0, found) + 1)
        return msgspec.json.decode(text.readline(), type=_Line).payload if found else None
    return None


def background_commands(session: str) -> tuple[str, ...]:
    """Its tool calls mark their processes. The innermost are the commands; the rest is shell and sandbox."""
    import psutil  # the hooks load this module, and need none of it

    commands, parents = {}, set()
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            env = process.environ()
            if env.get("CODEX_THREAD_ID") == session and "CODEX_TOOL_CALL_ID" in env:
                commands[pid] = " ".join(process.cmdline())
                parents.add(process.ppid())
    return tuple(command for pid, command in commands.items() if command and pid not in parents)


def has_input_box(screen: Screen) -> bool:
    """It lies between two rules, or two blank lines in a pane with few colours. A dialog replaces it."""
    pairs = pairwise(map(unstyled, screen.lines))
    if any(above.startswith(_RULE) and line.startswith(_PROMPTS) for above, line in pairs):
        return True
    above, line, _ = map(unstyled, _around_cursor(screen))
    return not above and line.startswith(_PROMPTS) and not _CHOICE.match(line)


def has_empty_input_box(screen: Screen) -> bool:
    above, line, below = _around_cursor(screen)
    is_framed = all(unstyled(edge)[: len(_RULE)] in (_RULE, "") for edge in (above, below))
    return is_framed and screen.cursor_x == 2 and unstyled(before_hint(line)) in _PROMPTS


def _around_cursor(screen: Screen) -> list[str]:
    return [*["", *screen.lines][screen.cursor_y :], "", "", ""][:3]


def main(handlers_file: str, launch: str, name: str) -> None:
    handlers = msgspec.json.decode(Path(handlers_file).read_bytes(), type=HookHandlers)
    handlers.launch = launch
    getattr(handlers, name)(msgspec.json.decode(sys.stdin.buffer.read(), type=Hook))


if __name__ == "__main__":
    main(*sys.argv[1:])
