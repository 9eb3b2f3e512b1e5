"""An ACP agent's pane: the conversation as it happens, and below it a line where a person can type."""

import difflib
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from acp import schema
from prompt_toolkit import PromptSession
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.patch_stdout import patch_stdout

from cmux_team.adapters.agents.acp import INPUT_PROMPT
from cmux_team.model.text import last_lines, one_line, printable, whole_characters, without_terminal_escapes

BOLD, DIM, RED, GREEN, YELLOW, CYAN = 1, 2, 31, 32, 33, 36
SHOWN_LINES = 40  # of a message or a diff
SHOWN_OUTPUT_LINES = 8
MAX_DIFFED = 200_000  # characters; comparing more would stall the pane
_ANSWERS = {"y": True, "yes": True, "n": False, "no": False}
_PLAN_MARKS = {"completed": "[x]", "in_progress": "[>]"}


@dataclass
class Question:
    answer: bool | None = None


class Terminal:
    def __init__(self, on_interrupt: Callable[[], None]) -> None:
        self._on_interrupt = on_interrupt
        self._question: Question | None = None
        self._status = "starting"
        self._unfinished_line = ""
        self._shown_diffs: set[str] = set()  # by tool call
        self.is_interrupted = False  # in this turn
        self._input: PromptSession[str] = PromptSession(
            lambda: "Allow this? Type y or n, and Enter: " if self._question else INPUT_PROMPT,
            bottom_toolbar=lambda: f" {self._status}",
            key_bindings=self._bind_keys(),
            erase_when_done=True,
        )

    # Input.

    async def typed_messages(self) -> AsyncIterator[str]:
        with patch_stdout(raw=True):
            while True:
                text = (await self._input.prompt_async(handle_sigint=False)).strip()
                if self._question and text.lower() in _ANSWERS:
                    self._question.answer = _ANSWERS[text.lower()]
                elif text:
                    yield text

    @contextmanager
    def ask(self, subject: str) -> Iterator[Question]:
        self._print(f"It asks for permission: {subject}", BOLD, YELLOW)
        self._question = Question()
        self._input.app.invalidate()
        try:
            yield self._question
        finally:
            self._question = None
            self._input.app.invalidate()

    def _bind_keys(self) -> KeyBindings:
        keys = KeyBindings()
        keys.add("escape")(lambda _: self._interrupt())
        keys.add("c-c")(lambda _: self._interrupt())
        keys.add("c-d")(lambda _: None)  # it would end the agent
        return keys

    def _interrupt(self) -> None:
        self.is_interrupted = True
        if self._question:
            self._question.answer = False
        self._on_interrupt()

    # Output.

    def begin_turn(self, message: str) -> None:
        self.is_interrupted = False
        self._print(f"\n{_first_lines(message.splitlines())}\n", CYAN)
        self._set_status("working. Esc interrupts; what you type is sent after this turn")

    def end_turn(self) -> None:
        self._print("")
        self._set_status("idle. Type a message, and press Enter")

    def note(self, text: str, colour: int = DIM) -> None:
        self._print(text, colour)

    def show_text(self, piece: str) -> None:
        *lines, self._unfinished_line = (self._unfinished_line + piece).split("\n")
        if lines:
            print(printable(whole_characters("\n".join(lines))))

    def show_plan(self, entries: Sequence[schema.PlanEntry]) -> None:
        steps = (f"  {_PLAN_MARKS.get(entry.status, '[ ]')} {entry.content}" for entry in entries)
        self._print("\n".join(["Plan", *steps]), YELLOW)

    def show_tool_call(self, call: schema.ToolCallUpdate, title: str, *, has_new_title: bool) -> None:
        if has_new_title:
            self._print(f"• {one_line(title, 300)}", BOLD)
        for item in call.content or ():
            if item.type == "diff" and call.tool_call_id not in self._shown_diffs:
                self._show_diff(item)
            elif item.type == "content" and item.content.type == "text" and _has_ended(call):
                output = last_lines(without_terminal_escapes(item.content.text), SHOWN_OUTPUT_LINES, 2000)
                self._print("\n".join(f"  {line}" for line in output.splitlines()), DIM)
        if any(item.type == "diff" for item in call.content or ()):
            self._shown_diffs.add(call.tool_call_id)
        if call.status == "failed":
            self._print("  failed", RED)

    def _show_diff(self, diff: schema.FileEditToolCallContent) -> None:
        old, new = ((text or "")[:MAX_DIFFED].splitlines() for text in (diff.old_text, diff.new_text))
        lines = list(difflib.unified_diff(old, new, lineterm="", n=2))[2:]
        for line in _first_lines(lines).splitlines():
            self._print(f"  {line}", {"+": GREEN, "-": RED}.get(line[:1], DIM))

    def _set_status(self, status: str) -> None:
        self._status = status
        self._input.app.invalidate()

    def _print(self, text: str, *styles: int) -> None:
        if self._unfinished_line:
            self.show_text("\n")
        if text:
            print(f"\x1b[{';'.join(map(str, styles))}m{printable(text)}\x1b[0m")


def _has_ended(call: schema.ToolCallUpdate) -> bool:
    return call.status in ("completed", "failed")


def _first_lines(lines: list[str]) -> str:
    rest = [f"({len(lines) - SHOWN_LINES} more lines)"] if len(lines) > SHOWN_LINES else []
    return "\n".join([*(line[:1000] for line in lines[:SHOWN_LINES]), *rest])
