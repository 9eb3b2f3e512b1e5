"""Colours and icons. Text names only ANSI colours, which each theme maps to its own."""

from typing import NamedTuple

from rich.color import Color
from rich.terminal_theme import TerminalTheme
from textual.theme import Theme

from cmux_team.model.agent import AgentState
from cmux_team.views.states import State

MUTED = "bright_black"


class Icon(NamedTuple):
    """Each icon has its own shape, so that no state is shown by colour alone."""

    shape: str = " "
    colour: str = MUTED


ATTENTION = Icon("▲", "yellow")
RUNNING = Icon("●", "blue")
WAITING = Icon("◐", "yellow")
QUEUED = Icon("○", "cyan")
DRAFT = Icon("◇", MUTED)
DONE = Icon("✓", "green")
FAILED = Icon("✗", "red")
FLAGGED = Icon("⚑", "yellow")  # finished, and worth a second look
NO_CHANGE = Icon("=", MUTED)
STOPPED = Icon("‖", MUTED)
MARKED = "■"  # in place of a row's own shape

TASK_ICONS = {
    State.DRAFT: DRAFT,
    State.READY: QUEUED,
    State.RUNNING: RUNNING,
    State.WAITING: WAITING,
    State.NEEDS_YOU: WAITING,
    State.STOPPED: STOPPED,
    State.NO_CHANGE_NEEDED: NO_CHANGE,
    **dict.fromkeys(
        (State.LANDED, State.ON_A_BRANCH, State.DONE_IN_PARTS, State.MERGED, State.ANSWERED, State.CLOSED),
        DONE,
    ),
    **dict.fromkeys((State.FAILED, State.ABORTED, State.REVERTED, State.DELETED), FAILED),
}
AGENT_ICONS = {
    AgentState.QUEUED: QUEUED,
    AgentState.STARTING: RUNNING,
    AgentState.WORKING: RUNNING,
    AgentState.WAITING: ATTENTION,
    AgentState.IDLE: Icon("○", MUTED),
    AgentState.INTERRUPTED: WAITING,
    AgentState.STALLED: WAITING,
    AgentState.COMPLETED: DONE,
    AgentState.CRASHED: FAILED,
    AgentState.KILLED: FAILED,
}


class Palette(NamedTuple):
    name: str
    is_dark: bool
    background: str
    surface: str
    line: str
    text: str
    muted: str
    hues: tuple[str, str, str, str, str, str]  # red, green, yellow, blue, magenta, cyan

    def theme(self) -> Theme:
        red, green, yellow, blue, magenta, _ = self.hues
        return Theme(
            self.name,
            primary=blue,
            accent=magenta,
            success=green,
            warning=yellow,
            error=red,
            foreground=self.text,
            background=self.background,
            surface=self.surface,
            panel=self.line,
            dark=self.is_dark,
        )

    def terminal(self) -> TerminalTheme:
        black, white = (self.line, self.text) if self.is_dark else (self.text, self.muted)
        return TerminalTheme(
            _rgb(self.background),
            _rgb(self.text),
            [_rgb(colour) for colour in (black, *self.hues, white)],
            [_rgb(colour) for colour in (self.muted, *self.hues, self.text)],
        )


def _rgb(colour: str) -> tuple[int, int, int]:
    return Color.parse(colour).get_truecolor()


DARK = Palette(
    *("team-dark", True, "#14171f", "#1d222e", "#323a4d", "#d8dee9", "#8590a6"),
    hues=("#f47c86", "#8fd19a", "#f0c274", "#7ab0f7", "#c5a0f5", "#72ccd6"),
)
LIGHT = Palette(
    *("team-light", False, "#fcfcfa", "#eff1f4", "#cdd3dd", "#232936", "#626c7f"),
    hues=("#c22f3e", "#1d7a3c", "#975f00", "#1f5fc9", "#7d44c4", "#0b7480"),
)
