"""The table of keys. The bindings, the footer, the help and the command palette are built from it.

To offer a new `ActionKind`, add a line to `ROW_KEYS` and a function of that name to `actions.py`.
"""

from typing import NamedTuple

from cmux_team.model.attention import ActionKind as Kind
from cmux_team.ui.dashboard.selection import Selection


class Key(NamedTuple):
    key: str
    action: str  # in Textual's syntax
    label: str
    about: str
    requires: tuple[Kind, ...] = ()  # the key works only on a row that offers one of these
    takes_many: bool = False  # it also works on marked tasks

    def refusal(self, selection: Selection | None) -> str:
        """Why the key does nothing now. Empty if it works."""
        if not self.requires:
            return ""
        if not selection:
            return "No row is selected."
        if not selection.marked:
            applies = any(map(selection.action, self.requires))
            return "" if applies else f"“{self.about}” does not apply to {selection.name}."
        if not self.takes_many:
            return f"“{self.about}” does not work on marked tasks. Esc clears the marks."
        if task_id := selection.marked_without(self.requires[0]):
            return f"“{self.about}” does not apply to task {task_id}, which is marked."
        return ""

    def is_offered(self, selection: Selection | None) -> bool:
        return not self.refusal(selection)


def _row_key(key: str, function: str, label: str, about: str, *requires: Kind, many: bool = False) -> Key:
    return Key(key, f"act('{function}')", label, about, requires, many)


# When the footer is too narrow, it leaves out keys from the end of these lists.
ROW_KEYS = (
    _row_key("a", "approve", "approve", "Read and approve a diff", Kind.APPROVE),
    _row_key("v", "reject", "reject", "Read and reject a diff", Kind.REJECT),
    _row_key("b", "answer", "answer", "Answer a question", Kind.ANSWER),
    _row_key("P", "permit", "permit", "Answer a permission request", Kind.ALLOW),
    _row_key("A", "acknowledge", "acknowledge", "Acknowledge a finding", Kind.ACKNOWLEDGE, many=True),
    _row_key("r", "ready", "ready", "Make a draft ready", Kind.READY, many=True),
    _row_key("U", "submit", "submit", "Submit a taken task", Kind.SUBMIT),
    Key("w", "shell", "shell", "Shell in a taken task", (Kind.SUBMIT,)),
    _row_key("c", "comment", "comment", "Comment on a diff's lines", Kind.REJECT, Kind.FOLLOW_UP),
    _row_key("f", "follow_up", "follow up", "Follow up on landed work", Kind.FOLLOW_UP),
    _row_key("u", "revert", "revert", "Revert landed work", Kind.REVERT),
    Key("enter", "jump", "pane", "Go to the agent's pane", (Kind.ATTACH,)),
    _row_key("m", "message", "message", "Message the agent", Kind.MESSAGE),
    _row_key("R", "restart", "restart", "Restart, with advice", Kind.RESTART, many=True),
    _row_key("x", "abort", "abort", "Abort the task", Kind.ABORT, many=True),
    _row_key("T", "take", "take", "Take the task over", Kind.TAKE),
    Key("e", "edit", "edit", "Edit the task in $EDITOR", (Kind.EDIT,)),
    _row_key("D", "delete", "delete", "Delete the task", Kind.DELETE, many=True),
    _row_key("+", "raise_priority", "sooner", "Raise the priority", Kind.EDIT, many=True),
    _row_key("-", "lower_priority", "later", "Lower the priority", Kind.EDIT, many=True),
)
KEYS = (
    *ROW_KEYS,
    Key("n", "new", "new", "Write a new task"),
    Key("space", "mark", "mark", "Mark the task, or unmark"),
    Key("/", "filter", "filter", "Filter the list"),
    Key("p", "pause", "pause", "Pause or resume"),
    Key("s", "search", "search", "Search the traces"),
    Key("z", "zoom", "zoom", "Zoom in on the tabs"),
    Key("t", "switch_theme", "theme", "Switch dark and light"),
    Key("ctrl+p", "command_palette", "commands", "Command palette"),
    Key("*", "mark_section", "", "Mark the whole section"),  # without a label, it is not in the footer
    Key("S", "start_team", "", "Start a stopped team"),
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
    ("esc", "Clear marks, filter, zoom"),
    ("F12", "Come back from a pane"),
)
