"""What no hook of Codex reports: its latest turn, its background commands, and its input box."""

import mmap
import re
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import msgspec

from cmux_team.adapters.agents.ansi import before_hint, unstyled
from cmux_team.model.agent import ApiError
from cmux_team.system.tmux import Screen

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


class _Detail(msgspec.Struct):
    http_status_code: int | None = None


class Failure(msgspec.Struct):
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
    error: Failure | None = None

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
