"""The dialog of each action, and the operation that it calls. They are built off the UI's thread."""

from collections.abc import Callable, Sequence
from functools import partial

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text
from textual.containers import Horizontal
from textual.widgets import Input, Select, TextArea

from cmux_team.dashboard.dialog import Choice, Dialog, Reply
from cmux_team.dashboard.drawing import plain
from cmux_team.dashboard.keys import ALWAYS_SHOWN, KEYS, MOVES
from cmux_team.dashboard.pages.diff import patch_parts
from cmux_team.dashboard.pages.task import body_of
from cmux_team.dashboard.selection import Selection
from cmux_team.errors import TeamError
from cmux_team.model.ids import parse_ids
from cmux_team.model.task import Priority
from cmux_team.operations import control
from cmux_team.operations.agents import send_agent
from cmux_team.operations.changes import task_change
from cmux_team.operations.editing import create_task
from cmux_team.store.team import Team

# Reading comes first and may be slow; widgets are made afterwards, on the UI's thread.
Question = Callable[[], Dialog]


def approve(selection: Selection) -> Question:
    task_id, (diff, revision) = selection.row.task_id, _judged_work(selection)

    def deed() -> str:
        control.decide(selection.team, [task_id], revision=revision)
        return f"Approved task {task_id}."

    return lambda: Dialog(f"Approve {_named(selection)}?", diff, Choice("y", "Approve", deed), large=True)


def reject(selection: Selection) -> Question:
    task_id, (diff, revision) = selection.row.task_id, _judged_work(selection)

    def deed(why: str) -> str:
        control.decide(selection.team, [task_id], rejection=why, revision=revision)
        return f"Sent task {task_id} back to its lead."

    hint = "What should change?"
    return partial(_ask, f"Reject {_named(selection)}", diff, hint, "Reject", deed, large=True)


def answer(selection: Selection) -> Question:
    blocker = selection.blocker
    assert blocker

    def deed(text: str) -> str:
        if not text.strip():
            raise TeamError("The lead acts on the answer, so it needs some text.")
        control.close_tasks(selection.team, [blocker.id], text)
        return f"Answered blocker {blocker.id}."

    about = [plain(blocker.task.title, "bold"), plain(body_of(selection, blocker).strip()[:20_000])]
    return partial(_ask, f"Answer blocker {blocker.id}", about, "Your answer", "Answer", deed)


def message(selection: Selection) -> Question:
    agent = selection.agent
    assert agent

    def deed(text: str) -> str:
        send_agent(selection.team, agent.id, text)
        return f"{agent.id} gets the message as soon as it is idle."

    return partial(_ask, f"Message {agent.id}", [], "Your message", "Send", deed)


def abort(selection: Selection) -> Question:
    about = "Its agents are ended and nothing lands. Its work is kept on its branch."
    return _confirm(selection, "Abort", "Aborted", about, control.abort_tasks)


def restart(selection: Selection) -> Question:
    about = "Its agents are ended, and a new lead carries on from the work so far."
    return _confirm(selection, "Restart", "Restarted", about, control.restart_tasks)


def delete(selection: Selection) -> Question:
    about = "It leaves the list for good. Its file moves to .team/tasks/archived/."
    return _confirm(selection, "Delete", "Deleted", about, control.delete_tasks)


def new_task(team: Team) -> Dialog:
    title = Input(placeholder="Title", compact=True)
    body = TextArea(placeholder="What is to be done, in Markdown", compact=True, highlight_cursor_line=False)
    after = Input(placeholder="Depends on: 3,5-9", compact=True)
    role = Input(placeholder="Role: conductor", compact=True)
    priorities = [(f"{each} priority", each) for each in Priority]
    priority = Select(priorities, value=Priority.MEDIUM, allow_blank=False, compact=True)

    def deed(*, ready: bool) -> str:
        fields = {"title": title.value, "role": role.value.strip(), "priority": priority.value}
        made = create_task(
            team, body=body.text, ready=ready, depends_on=tuple(parse_ids(after.value)), **fields
        )
        return f"Task {made.entry.id} is {'ready' if ready else 'a draft; r makes it ready'}."

    return Dialog(
        "New task",
        [],
        Choice("ctrl+s", "Start", partial(deed, ready=True)),
        Choice("enter", "Save as draft", partial(deed, ready=False)),
        fields=[title, body, Horizontal(after, role, priority, id="options")],
    )


def key_help() -> Dialog:
    pairs = [*((key.key, key.about) for key in (*KEYS, *ALWAYS_SHOWN)), *MOVES]
    cells = [(Text(key, "bold blue"), Text(about)) for key, about in pairs]
    table, half = Table.grid(padding=(0, 1)), (len(cells) + 1) // 2
    for left, right in zip(cells[:half], [*cells[half:], (Text(), Text())], strict=False):
        table.add_row(*left, *right)
    return Dialog("Keys", [table]).add_class("keys")


def _named(selection: Selection) -> str:
    return f"{selection.row.task_id} {selection.entry.task.title if selection.entry else ''}"


def _judged_work(selection: Selection) -> tuple[list[RenderableType], int]:
    """The diff, and the revision that it is of: a decision is about what was shown, and nothing later."""
    task_id = selection.row.task_id
    change = task_change(selection.team, task_id)
    if change.revision is None:
        raise TeamError(f"Task {task_id} is no longer waiting for approval.")
    return patch_parts(change, task_id), change.revision


def _ask(
    title: str,
    about: Sequence[RenderableType],
    hint: str,
    verb: str,
    deed: Callable[[str], str],
    large: bool = False,
) -> Dialog:
    reply = Reply(hint)
    return Dialog(title, about, Choice("enter", verb, lambda: deed(reply.text)), fields=[reply], large=large)


def _confirm(
    selection: Selection, verb: str, done: str, about: str, operation: Callable[[Team, list[str]], object]
) -> Question:
    def deed() -> str:
        operation(selection.team, [selection.row.task_id])
        return f"{done} task {selection.row.task_id}."

    return lambda: Dialog(f"{verb} {_named(selection)}?", [plain(about)], Choice("y", verb, deed))
