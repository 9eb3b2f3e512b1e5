"""The table of keys. The bindings, the footer, the help and the command palette are built from it."""

from typing import NamedTuple

from cmux_team.model.attention import ActionKind
from cmux_team.ui.dashboard.rows import Selection


class Key(NamedTuple):
    key: str
    action: str  # in Textual's syntax
    label: str
    about: str
    requires: ActionKind | None = None  # the key works only on a row that offers this action

    def is_offered(self, selection: Selection | None) -> bool:
        return not self.requires or bool(selection and selection.action(self.requires))


# When the footer is too narrow, it leaves out keys from the end of this list.
KEYS = (
    Key("a", "act('approve')", "approve", "Read and approve a diff", ActionKind.APPROVE),
    Key("v", "act('reject')", "reject", "Read and reject a diff", ActionKind.REJECT),
    Key("b", "act('answer')", "answer", "Answer a blocker", ActionKind.ANSWER),
    Key("r", "ready", "ready", "Make a draft ready", ActionKind.READY),
    Key("enter", "jump", "pane", "Go to the agent's pane", ActionKind.ATTACH),
    Key("m", "act('message')", "message", "Message the agent", ActionKind.MESSAGE),
    Key("x", "act('abort')", "abort", "Abort the task", ActionKind.ABORT),
    Key("R", "act('restart')", "restart", "Restart the task", ActionKind.RESTART),
    Key("D", "act('delete')", "delete", "Delete the task", ActionKind.DELETE),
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
NAVIGATION_KEYS = (
    ("↑ ↓ j k", "Move in the list"),
    ("g G", "First row, last row"),
    ("← → h l", "Choose a tab; also 1-8"),
    ("J K", "Scroll the tab"),
    ("[ ]", "Choose within the tab"),
    ("tab", "Move the focus"),
    ("esc", "Clear filter and zoom"),
    ("F12", "Come back from a pane"),
)
