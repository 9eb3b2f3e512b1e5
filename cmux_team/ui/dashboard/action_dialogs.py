"""The dialog of each action, and the operation that it calls."""

from collections.abc import Callable
from functools import partial

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text
from textual.containers import Horizontal
from textual.widgets import Input, Select, TextArea

from cmux_team.api import control, queries
from cmux_team.api.agents import send_agent
from cmux_team.api.changes import task_change
from cmux_team.api.editing import create_task
from cmux_team.api.team import Team
from cmux_team.errors import TeamError
from cmux_team.model.ids import parse_ids
from cmux_team.model.permissions import Caller
from cmux_team.model.task import Priority
from cmux_team.ui.dashboard.dialog import About, Choice, Dialog, Reply
from cmux_team.ui.dashboard.drawing import plain
from cmux_team.ui.dashboard.keys import ALWAYS_SHOWN, KEYS, NAVIGATION_KEYS
from cmux_team.ui.dashboard.markdown import MAX_CHARACTERS
from cmux_team.ui.dashboard.rows import Selection
from cmux_team.ui.dashboard.tabs.diff import patch_parts


class _ApprovalRequest:
    """Approves or rejects exactly the revision whose diff was shown."""

    def __init__(self, selection: Selection) -> None:
        self.team, self.caller = selection.team, selection.caller
        self.task_id = selection.row.task_id
        self.revision = -1  # matches no revision until the diff is read

    def diff(self) -> list[RenderableType]:
        change = task_change(self.team, self.caller, self.task_id)
        if change.revision is None:
            raise TeamError(f"Task {self.task_id} is no longer waiting for approval.")
        self.revision = change.revision
        return patch_parts(change, self.task_id)

    def approve(self) -> str:
        control.approve_or_reject(self.team, self.caller, [self.task_id], revision=self.revision)
        return f"Approved task {self.task_id}."

    def reject(self, why: str) -> str:
        control.approve_or_reject(
            self.team, self.caller, [self.task_id], rejection=why, revision=self.revision
        )
        return f"Sent task {self.task_id} back to its lead."


def approve(selection: Selection) -> Dialog:
    work = _ApprovalRequest(selection)
    return Dialog(f"Approve {_named(selection)}?", work.diff, Choice("y", "Approve", work.approve)).add_class(
        "large"
    )


def reject(selection: Selection) -> Dialog:
    work = _ApprovalRequest(selection)
    return _ask(
        f"Reject {_named(selection)}", work.diff, "What should change?", "Reject", work.reject
    ).add_class("large")


def answer(selection: Selection) -> Dialog:
    blocker = selection.blocker
    assert blocker

    def question() -> list[Text]:
        return [
            plain(blocker.task.title, "bold"),
            plain(queries.task_body(selection.overview, blocker).strip()[:MAX_CHARACTERS]),
        ]

    def on_submit(text: str) -> str:
        if not text.strip():
            raise TeamError("The lead acts on the answer, so it needs some text.")
        control.close_tasks(selection.team, selection.caller, [blocker.id], text)
        return f"Answered blocker {blocker.id}."

    return _ask(f"Answer blocker {blocker.id}", question, "Your answer", "Answer", on_submit)


def message(selection: Selection) -> Dialog:
    agent = selection.agent
    assert agent

    def on_submit(text: str) -> str:
        send_agent(selection.team, selection.caller, agent.id, text)
        return f"{agent.id} gets the message as soon as it is idle."

    return _ask(f"Message {agent.id}", None, "Your message", "Send", on_submit)


def abort(selection: Selection) -> Dialog:
    about = "Its agents are ended and nothing lands. Its work is kept on its branch."
    return _confirm(selection, "Abort", "Aborted", about, control.abort_tasks)


def restart(selection: Selection) -> Dialog:
    about = "Its agents are ended, and a new lead continues from the work so far."
    return _confirm(selection, "Restart", "Restarted", about, control.restart_tasks)


def delete(selection: Selection) -> Dialog:
    about = "It is removed from the list. Its file moves to .team/tasks/archived/."
    return _confirm(selection, "Delete", "Deleted", about, control.delete_tasks)


def new_task(team: Team, caller: Caller) -> Dialog:
    title = Input(placeholder="Title", compact=True)
    body = TextArea(placeholder="What is to be done, in Markdown", compact=True, highlight_cursor_line=False)
    after = Input(placeholder="Depends on: 3,5-9", compact=True)
    role = Input(placeholder="Role: conductor", compact=True)
    priorities = [(f"{each} priority", each) for each in Priority]
    priority = Select(priorities, value=Priority.MEDIUM, allow_blank=False, compact=True)

    def on_submit(*, ready: bool) -> str:
        fields = {"title": title.value, "role": role.value.strip(), "priority": priority.value}
        made = create_task(
            team, caller, body=body.text, ready=ready, depends_on=tuple(parse_ids(after.value)), **fields
        )
        return f"Task {made.entry.id} is {'ready' if ready else 'a draft; r makes it ready'}."

    return Dialog(
        "New task",
        None,
        Choice("ctrl+s", "Start", partial(on_submit, ready=True)),
        Choice("enter", "Save as draft", partial(on_submit, ready=False)),
        fields=[title, body, Horizontal(after, role, priority, id="options")],
    )


def key_help() -> Dialog:
    pairs = [*((key.key, key.about) for key in (*KEYS, *ALWAYS_SHOWN)), *NAVIGATION_KEYS]
    cells = [(Text(key, "bold blue"), Text(about)) for key, about in pairs]
    table, half = Table.grid(padding=(0, 2)), (len(cells) + 1) // 2
    for left, right in zip(cells[:half], [*cells[half:], (Text(), Text())], strict=False):
        table.add_row(*left, *right)
    return Dialog("Keys", lambda: [table]).add_class("keys")


def _named(selection: Selection) -> str:
    return f"{selection.row.task_id} {selection.entry.task.title if selection.entry else ''}"


def _ask(title: str, about: About | None, hint: str, verb: str, on_submit: Callable[[str], str]) -> Dialog:
    reply = Reply(f"{hint}  (^j starts a new line)")
    return Dialog(title, about, Choice("enter", verb, lambda: on_submit(reply.text)), fields=[reply])


def _confirm(
    selection: Selection,
    verb: str,
    done: str,
    about: str,
    operation: Callable[[Team, Caller, list[str]], object],
) -> Dialog:
    def on_submit() -> str:
        operation(selection.team, selection.caller, [selection.row.task_id])
        return f"{done} task {selection.row.task_id}."

    return Dialog(f"{verb} {_named(selection)}?", lambda: [plain(about)], Choice("y", verb, on_submit))
