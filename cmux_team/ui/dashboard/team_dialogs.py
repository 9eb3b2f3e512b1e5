"""The dialogs that need no selected row: a new task, leaving, and the list of keys."""

from collections.abc import Sequence
from functools import partial

from rich.table import Table
from rich.text import Text
from textual.widgets import Input, Select, TextArea

from cmux_team.actions.review import LineComment, create_follow_up
from cmux_team.actions.tasks import create_task
from cmux_team.model.permissions import Caller
from cmux_team.model.task import Priority, parse_ids
from cmux_team.model.text import list_some
from cmux_team.ui.dashboard.dialog import About, Choice, Dialog, Form
from cmux_team.ui.dashboard.drawing import plain
from cmux_team.ui.dashboard.keys import ALWAYS_SHOWN, NAVIGATION_KEYS, all_keys, by_key
from cmux_team.ui.dashboard.selection import Feedback, Unsent
from cmux_team.views.team import Team


def task_form(
    team: Team,
    caller: Caller,
    unsent: Unsent,
    *,
    title: str = "New task",
    about: About | None = None,
    follows: str = "",
    comments: Sequence[LineComment] = (),
) -> Dialog:
    """With `follows`, the new task is a follow-up to that one, and it takes the `comments`."""
    task_title = Input(placeholder="Title, if any" if follows else "Title", compact=True)
    body = TextArea(placeholder="What is to be done, in Markdown", compact=True, highlight_cursor_line=False)
    after = Input(placeholder="Depends on: 3,5-9", compact=True)
    role = Input(placeholder="Role: conductor", compact=True)
    priorities = [(f"{each} priority", each.value) for each in Priority]
    priority = Select(priorities, value=Priority.MEDIUM.value, allow_blank=False, compact=True)
    create = partial(create_task, team, caller)
    if follows:
        create = partial(create_follow_up, team, caller, follows, comments)

    def save(*, ready: bool) -> Feedback:
        given_title = {"title": task_title.value} if task_title.value.strip() else {}
        done = create(
            body=body.text,
            ready=ready,
            depends_on=tuple(parse_ids(after.value)),
            role=role.value.strip(),
            priority=priority.value,
            **given_title,
        )
        unsent.comments.pop(follows, None)
        return Feedback(done.describe(by_key(done.show)), done.show)

    return Dialog(
        title,
        about,
        Choice("ctrl+s", "Start", partial(save, ready=True)),
        Choice("enter", "Save as draft", partial(save, ready=False)),
        form=Form([task_title, body], unsent.forms[f"New task {follows}"], [after, role, priority]),
    ).add_class("task-form")


def confirm_leaving(task_ids: Sequence[str]) -> Dialog:
    about = plain(f"Your comments on task {list_some(task_ids)} have not been sent. They will be lost.")
    return Dialog("Leave?", lambda: [about], Choice("y", "Leave", partial(Feedback, moves_on=False)))


def key_help() -> Dialog:
    pairs = [*((key.key, key.about) for key in (*all_keys(), *ALWAYS_SHOWN) if key.key), *NAVIGATION_KEYS]
    cells = [(Text(key, "bold blue"), Text(about)) for key, about in pairs]
    half = (len(cells) + 1) // 2
    table = Table.grid(padding=(0, 2))
    for left, right in zip(cells[:half], [*cells[half:], (Text(), Text())], strict=False):
        table.add_row(*left, *right)
    return Dialog("Keys", lambda: [table]).add_class("keys")
