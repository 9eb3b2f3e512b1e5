"""The table of keys. The bindings, the footer, the help and the command palette are built from it.

Each offered entry in the table of actions gets its key from there.
"""

from collections.abc import Iterator
from typing import NamedTuple

from cmux_team.actions.table import Target, all_actions, offers
from cmux_team.errors import TeamError, explain
from cmux_team.remedies import Remedy, Wording, describe
from cmux_team.ui.dashboard.selection import Selection


class Key(NamedTuple):
    key: str
    action: str  # in Textual's syntax
    label: str
    about: str
    requires: tuple[str, ...] = ()  # the key works only on a row that offers one of these actions
    takes_many: bool = False  # it also works on marked tasks

    def refusal(self, selection: Selection | None) -> str:
        """Why the key does nothing now. Empty if it works."""
        if not self.requires:
            return ""
        if not selection:
            return "No row is selected."
        if not selection.marked:
            applies = any(map(selection.target_of, self.requires))
            return "" if applies else f"“{self.about}” does not apply to {selection.name}."
        if not self.takes_many:
            return f"“{self.about}” does not work on marked tasks. Esc clears the marks."
        if task_id := selection.marked_without(self.requires[0]):
            return f"“{self.about}” does not apply to task {task_id}, which is marked."
        return ""

    def is_offered(self, selection: Selection | None) -> bool:
        return not self.refusal(selection)


# These lend the terminal to another program, which the app has to do itself.
_LENDING = {
    "attach": Key("enter", "jump", "pane", "Go to the agent's pane", ("attach",)),
    "edit": Key("e", "edit", "edit", "Edit the task in $EDITOR", ("edit",)),
}
# Keys that only the dashboard has, by the action whose key they come after.
_AFTER = {
    "submit": (
        Key("w", "shell", "shell", "Shell in a taken task", ("submit",)),
        Key("c", "act('comment')", "comment", "Comment on a diff's lines", ("reject", "follow_up")),
    ),
    "edit": (
        Key("+", "act('raise_priority')", "sooner", "Raise the priority", ("edit",), takes_many=True),
        Key("-", "act('lower_priority')", "later", "Lower the priority", ("edit",), takes_many=True),
    ),
}
# A person has to read the diff of each task.
_ONE_AT_A_TIME = ("approve", "reject")


def _table_keys() -> Iterator[Key]:
    """Actions with the same key, such as pause and resume, are listed once."""
    entries = offers()
    for action, offer in entries:
        sharing = {
            each.name: other for each, other in entries if each is action or other.key == offer.key != ""
        }
        if action.name != next(iter(sharing)):
            continue
        # `start` has no label for the footer, because the header names its key when it applies.
        either = " or ".join(each.label for each in sharing.values()).capitalize()
        yield _LENDING.get(action.name) or Key(
            offer.key,
            f"act('{action.name}')",
            action.name.replace("_", " ") if offer.key and action.name != "start" else "",
            offer.summary if len(sharing) == 1 else either,
            requires=() if offer.on is Target.TEAM else tuple(sharing),
            takes_many=offer.on is Target.TASKS and action.name not in _ONE_AT_A_TIME,
        )
        yield from _AFTER.get(action.name, ())


def all_keys() -> list[Key]:
    """When the footer is too narrow, it leaves out keys from the end of this list."""
    table = list(_table_keys())
    new, *others = _SCREEN_KEYS
    return [
        *(key for key in table if key.requires),
        new,
        *(key for key in table if not key.requires),
        *others,
    ]


def by_key(*here: str) -> Wording:
    """Words a remedy as a key. `here` has the ids of what the cursor is on, which need no mention."""

    def wording(remedy: Remedy) -> str:
        action = all_actions().get(remedy.action)
        if not (action and action.offer):
            return ""
        key = action.offer.key.replace("enter", "Enter") or f"“{action.offer.summary}” under Ctrl-P"
        return f"{key} on {remedy.target}" if remedy.target and remedy.target not in here else key

    return wording


def describe_error(error: TeamError | OSError) -> str:
    return describe(*explain(error), by_key())


_SCREEN_KEYS = (
    Key("n", "new", "new", "Write a new task"),
    Key("space", "mark", "mark", "Mark the task, or unmark"),
    Key("/", "filter", "filter", "Filter the list"),
    Key("s", "search", "search", "Search the traces"),
    Key("z", "zoom", "zoom", "Zoom in on the tabs"),
    Key("t", "switch_theme", "theme", "Switch dark and light"),
    Key("ctrl+p", "command_palette", "commands", "Command palette"),
    Key("*", "mark_section", "", "Mark the whole section"),  # without a label, it is not in the footer
)
ALWAYS_SHOWN = (
    Key("?", "help", "help", "List the keys"),
    Key("q", "quit", "leave", "Leave; the team runs on"),
)
NAVIGATION_KEYS = (
    ("↑ ↓ j k", "Move; g to top, G to end"),
    ("← → h l", "Choose a tab; also 1-8"),
    ("J K [ ]", "Scroll, choose in the tab"),
    ("tab", "Move the focus"),
    ("esc", "Clear marks, filter, zoom"),
    ("F12", "Come back from a pane"),
)
