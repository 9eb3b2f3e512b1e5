"""Every key, once: the bindings, the footer, the help and the command palette are made from this."""

from collections.abc import Callable
from typing import NamedTuple

from cmux_team.model.task import Status
from cmux_team.ui.dashboard.selection import Selection


class Key(NamedTuple):
    """With `fits`, it acts on the selection, and is offered only where that is true."""

    key: str
    action: str
    label: str
    about: str
    fits: Callable[[Selection], object] | None = None

    def is_offered(self, selection: Selection | None) -> bool:
        return not self.fits or bool(selection and self.fits(selection))


def _in(*statuses: Status) -> Callable[[Selection], bool]:
    return lambda selection: selection.is_(*statuses)


# The footer drops from the end what does not fit.
KEYS = (
    Key("a", "act('approve')", "approve", "Read and approve a diff", lambda it: it.awaits_approval),
    Key("v", "act('reject')", "reject", "Read and reject a diff", lambda it: it.awaits_approval),
    Key("b", "act('answer')", "answer", "Answer a blocker", lambda it: it.blocker),
    Key("r", "ready", "ready", "Make a draft ready", lambda it: it.is_(Status.DRAFT) and not it.blocker),
    Key("enter", "jump", "pane", "Go to the agent's pane", lambda it: it.agent),
    Key("m", "act('message')", "message", "Message the agent", lambda it: it.agent),
    Key("x", "act('abort')", "abort", "Abort the task", _in(Status.READY, Status.ASSIGNED)),
    Key("R", "act('restart')", "restart", "Restart the task", _in(Status.ASSIGNED, Status.ABORTED)),
    Key("D", "act('delete')", "delete", "Delete the task", _in(Status.DRAFT, Status.ABORTED)),
    Key("n", "new", "new", "Write a new task"),
    Key("/", "filter", "filter", "Filter the list"),
    Key("p", "pause", "pause", "Pause or resume"),
    Key("s", "search", "search", "Search the traces"),
    Key("z", "zoom", "zoom", "Zoom in on the tabs"),
    Key("t", "switch_theme", "theme", "Switch dark and light"),
    Key("ctrl+p", "command_palette", "commands", "Command palette"),
)
ALWAYS_SHOWN = (
    Key("?", "help", "help", "List the keys"),
    Key("q", "quit", "leave", "Leave; the team runs on"),
)
TRANSITIONS = (
    ("↑ ↓ j k", "Move in the list"),
    ("g G", "First row, last row"),
    ("← → h l", "Choose a tab; also 1-8"),
    ("J K", "Scroll the tab"),
    ("[ ]", "Choose within the tab"),
    ("tab", "Move the focus"),
    ("esc", "Clear filter and zoom"),
    ("F12", "Come back from a pane"),
)
