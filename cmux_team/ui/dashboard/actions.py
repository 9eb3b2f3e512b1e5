"""What each key in `ROW_KEYS` does: it opens a dialog, or runs an operation at once."""

from collections.abc import Callable
from functools import partial

from rich.console import RenderableType
from rich.text import Text

from cmux_team.api import control
from cmux_team.api.agents import answer_permission_request, send_agent
from cmux_team.api.comments import LineComment
from cmux_team.api.editing import update_tasks
from cmux_team.api.revert import revert_task, revert_warnings
from cmux_team.api.takeover import submit_task, take_task
from cmux_team.errors import TeamError
from cmux_team.model.attention import ActionKind
from cmux_team.model.task import Priority, Status
from cmux_team.ui.dashboard.dialog import About, Choice, Dialog, Form, Reply
from cmux_team.ui.dashboard.drawing import plain, single_line
from cmux_team.ui.dashboard.markdown import MAX_CHARACTERS
from cmux_team.ui.dashboard.operation import Done, Operation
from cmux_team.ui.dashboard.patch import draw_patch
from cmux_team.ui.dashboard.review import NextStep, Review
from cmux_team.ui.dashboard.selection import Selection
from cmux_team.ui.dashboard.team_dialogs import task_form
from cmux_team.views.diff import Change, read_change
from cmux_team.views.questions import after_answer, whole_question


class _WaitingWork:
    """Approves or rejects exactly the revision whose diff was shown."""

    def __init__(self, selection: Selection) -> None:
        self.selection, self.task_id = selection, selection.row.task_id
        self.revision = -1  # matches no revision until the diff is read
        self._decide = partial(control.approve_or_reject, selection.team, selection.caller, [self.task_id])

    def read_change(self) -> Change:
        change = read_change(self.selection.team, self.task_id)
        if change.revision is None:
            raise TeamError(f"Task {self.task_id} is no longer waiting for approval.")
        self.revision = change.revision
        return change

    def approve(self) -> Done:
        self._decide(revision=self.revision)
        kept = " Your comments are kept for a follow-up." if self.selection.comments else ""
        return Done(f"Approved task {self.task_id}.{kept}")

    def reject(self, why: str) -> Done:
        self._decide(rejection=why, comments=_comments(self.selection), revision=self.revision)
        self.selection.comments.clear()
        return Done(f"Sent task {self.task_id} back to its lead.")


def approve(selection: Selection) -> Dialog:
    work = _WaitingWork(selection)
    choice = Choice("y", "Approve", work.approve)
    title = f"Approve {selection.heading}?"
    return Review(title, selection, work.read_change, NextStep("v", "Reject", reject), choice)


def reject(selection: Selection) -> Dialog:
    work = _WaitingWork(selection)

    def about() -> list[RenderableType]:
        return [*_list_comments(selection), *draw_patch(work.read_change(), work.task_id)]

    return _ask(selection, "Reject", about, "What should change?", work.reject).add_class("large")


def comment(selection: Selection) -> Dialog:
    if selection.action(ActionKind.REJECT):
        return approve(selection)
    read = partial(read_change, selection.team, selection.row.task_id)
    return Review(f"Review {selection.heading}", selection, read, NextStep("f", "Follow up", follow_up))


def follow_up(selection: Selection) -> Dialog:
    listed = _list_comments(selection)
    return task_form(
        selection.team,
        selection.caller,
        selection.unsent,
        title=f"Follow up on {selection.heading}",
        about=(lambda: listed) if listed else None,
        follows=selection.row.task_id,
        comments=_comments(selection),
    )


def _comments(selection: Selection) -> list[LineComment]:
    comments = selection.comments.items()
    return [LineComment(place.path, place.number, text, place.is_removed) for place, text in comments]


def _list_comments(selection: Selection) -> list[Text]:
    comments = selection.comments.items()
    return [single_line(f"» {place} {text}", "yellow") for place, text in comments]


def answer(selection: Selection) -> Dialog:
    blocker = selection.blocker
    assert blocker

    def question() -> list[Text]:
        body = whole_question(selection.overview, blocker)[:MAX_CHARACTERS]
        is_title_in_body = body.startswith(blocker.task.title.removesuffix("…"))
        return [plain(body)] if is_title_in_body else [plain(blocker.task.title, "bold"), plain(body)]

    def send(text: str) -> Done:
        control.answer(selection.team, selection.caller, blocker.id, text)
        return Done(f"Answered blocker {blocker.id}. {after_answer(selection.team, blocker)}")

    return _ask(selection, "Answer", question, "Your answer", send, target=blocker.id)


def permit(selection: Selection) -> Dialog:
    agent = selection.agent
    assert agent
    request, reason = agent.open_request, agent.problem.reason if agent.problem else ""

    def send(is_allowed: bool) -> Done:
        answer_permission_request(selection.team, selection.caller, request, is_allowed=is_allowed)
        return Done(f"{'Allowed' if is_allowed else 'Declined'} the request of {agent.id}.")

    choices = Choice("y", "Allow once", partial(send, True)), Choice("d", "Decline", partial(send, False))
    return Dialog(f"Allow {agent.id}?", lambda: [plain(reason.rpartition("\n")[0])], *choices)


def message(selection: Selection) -> Dialog:
    agent = selection.agent
    assert agent

    def send(text: str) -> Done:
        send_agent(selection.team, selection.caller, agent.id, text)
        return _done(selection, f"{agent.id} gets the message as soon as it is idle.")

    reply = Reply("Your message")
    form = Form([reply], selection.unsent.forms[f"Message {agent.id}"])
    return Dialog(f"Message {agent.id}", None, Choice("enter", "Send", lambda: send(reply.text)), form=form)


def restart(selection: Selection) -> Dialog:
    def send(advice: str) -> Done:
        control.restart_tasks(selection.team, selection.caller, selection.task_ids, advice=advice)
        return _done(selection, f"Restarted {selection.name}.")

    about = _about(selection, "Its agents are ended, and a new lead continues from the work so far.")
    return _ask(selection, "Restart", about, "Advice for the new lead, if any", send)


def abort(selection: Selection) -> Dialog:
    def run() -> Done:
        control.abort_tasks(selection.team, selection.caller, selection.task_ids)
        return Done(f"Aborted {selection.name}.")

    about = "Its agents are ended and nothing lands. Its work is kept on its branch."
    return _confirm(selection, "Abort", about, run)


def delete(selection: Selection) -> Dialog:
    def run() -> Done:
        control.delete_tasks(selection.team, selection.caller, selection.task_ids)
        return Done(f"Deleted {selection.name}.")

    about = "It is removed from the list. Its file moves to .team/tasks/archived/."
    return _confirm(selection, "Delete", about, run)


def revert(selection: Selection) -> Dialog:
    task_id = selection.row.task_id

    def run() -> Done:
        entry = revert_task(selection.team, selection.caller, task_id).entry
        return Done(f"Task {entry.id} reverts task {task_id}.", select=entry.id)

    about = "A new task undoes it with one commit, which goes through the gates."
    warnings = [f"▲ {warning}" for warning in revert_warnings(selection.overview.store, task_id)]
    return _confirm(selection, "Revert", "\n".join([about, *warnings]), run)


def take(selection: Selection) -> Dialog:
    task_id = selection.row.task_id

    def run() -> Done:
        take_task(selection.team, selection.caller, task_id)
        return Done(f"Task {task_id} is yours: w opens a shell there, and U submits it.", select=task_id)

    about = "Its agents are ended, and you finish the work in its worktree. It lands once you submit it."
    return _confirm(selection, "Take", about, run)


def submit(selection: Selection) -> Dialog:
    def run() -> Done:
        submit_task(selection.team, selection.caller, selection.row.task_id)
        return Done(f"Submitted {selection.name}.")

    about = "What is in its worktree goes through the gates. If one fails, the task comes back to you."
    return _confirm(selection, "Submit", about, run)


def ready(selection: Selection) -> Dialog | Operation:
    """Making a task ready lets its `accept` command run, so a person sees that command first."""

    def run() -> Done:
        update_tasks(selection.team, selection.caller, selection.task_ids, status=Status.READY)
        return Done(f"Made {selection.name} ready.")

    tasks = [selection.overview.store[task_id].task for task_id in selection.task_ids]
    commands = [f"Task {task.id} will run: {task.accept}" for task in tasks if task.accept]
    return _confirm(selection, "Start", "\n".join(commands), run) if commands else run


def acknowledge(selection: Selection) -> Operation:
    def run() -> Done:
        control.close_tasks(selection.team, selection.caller, selection.task_ids, "Acknowledged.")
        return Done(f"Acknowledged {selection.name}.")

    return run


def raise_priority(selection: Selection) -> Operation:
    return partial(_change_priority, selection, {Priority.LOW: Priority.MEDIUM}, Priority.HIGH)


def lower_priority(selection: Selection) -> Operation:
    return partial(_change_priority, selection, {Priority.HIGH: Priority.MEDIUM}, Priority.LOW)


def _change_priority(selection: Selection, steps: dict[Priority, Priority], last: Priority) -> Done:
    groups: dict[Priority, list[str]] = {}
    for task_id in selection.task_ids:
        priority = steps.get(selection.overview.store[task_id].task.priority, last)
        groups.setdefault(priority, []).append(task_id)
    for priority, task_ids in groups.items():
        update_tasks(selection.team, selection.caller, task_ids, priority=priority)
    return Done(f"Priority of {selection.name}: {' or '.join(groups)}.", moves_on=False)


def _done(selection: Selection, message: str) -> Done:
    """For an action that is easily taken for an answer. If a question is open, the cursor stays on it."""
    if selection.blocker and not selection.marked:
        return Done(f"{message} The task still waits for an answer: b gives it.", moves_on=False)
    return Done(message)


def _about(selection: Selection, text: str) -> About:
    """`text`, and below it the tasks, if the title has no room for them."""
    entries = [selection.overview.store[task_id] for task_id in selection.task_ids]
    listed = [single_line(f"{entry.id} {entry.task.title}", "bold") for entry in entries]
    return lambda: [plain(text), *(listed if len(listed) > 1 else ())]


def _confirm(selection: Selection, verb: str, text: str, operation: Operation) -> Dialog:
    return Dialog(f"{verb} {selection.heading}?", _about(selection, text), Choice("y", verb, operation))


def _ask(
    selection: Selection, verb: str, about: About, hint: str, send: Callable[[str], Done], target: str = ""
) -> Dialog:
    reply = Reply(hint)
    form = Form([reply], selection.unsent.forms[f"{verb} {target or selection.task_ids}"])
    choice = Choice("enter", verb, lambda: send(reply.text))
    return Dialog(f"{verb} {selection.heading}", about, choice, form=form)
