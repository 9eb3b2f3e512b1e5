"""What an action's key does: it opens a dialog, or runs the action at once.

Most dialogs are made from the action's entry in the table. Those that show a diff or a question are here.
"""

from collections.abc import Callable, Sequence
from functools import partial

from rich.console import RenderableType
from rich.text import Text

from cmux_team.actions import agents, review
from cmux_team.actions.review import LineComment
from cmux_team.actions.table import Done, Offered, Target, all_actions, offered_for_team
from cmux_team.actions.tasks import update_tasks
from cmux_team.errors import TeamError
from cmux_team.model.permissions import Caller
from cmux_team.model.task import Priority
from cmux_team.ui.dashboard.dialog import Choice, Dialog, Form, Reply
from cmux_team.ui.dashboard.drawing import plain, single_line
from cmux_team.ui.dashboard.keys import by_key
from cmux_team.ui.dashboard.markdown import MAX_CHARACTERS
from cmux_team.ui.dashboard.patch import draw_patch
from cmux_team.ui.dashboard.review import NextStep, ReviewScreen
from cmux_team.ui.dashboard.selection import Feedback, Operation, Selection, Unsent
from cmux_team.ui.dashboard.team_dialogs import task_form
from cmux_team.ui.dashboard.theme import MUTED
from cmux_team.views.diff import Change, read_change
from cmux_team.views.questions import read_question
from cmux_team.views.status import Overview


def on_selection(name: str, selection: Selection) -> Dialog | Operation:
    if own_step := _OWN_STEPS.get(name):
        return own_step(selection)
    return _from_table(name, selection)


def on_team(name: str, overview: Overview | None, caller: Caller, unsent: Unsent) -> Dialog | Operation:
    """Of the actions that share the key, such as pause and resume, it takes the one that applies."""
    pressed = all_actions()[name].offer
    assert pressed
    for chosen in offered_for_team(overview) if overview else ():
        if overview and (chosen.offer is pressed or chosen.offer.key == pressed.key != ""):
            return _team_step(chosen, overview, caller, unsent)
    raise TeamError(f"“{pressed.summary}” does not apply now.")


def _team_step(chosen: Offered, overview: Overview, caller: Caller, unsent: Unsent) -> Dialog | Operation:
    def run(**answers: str) -> Feedback:
        done = chosen.action.run(overview.store.team, caller, [], **answers)
        return Feedback(done.describe(by_key()), done.show, moves_on=False)

    about = [plain(chosen.offer.confirm)] if chosen.offer.confirm else []
    return _step(chosen, "the team", about, run, unsent)


def _from_table(name: str, selection: Selection, preface: Sequence[Text] = ()) -> Dialog | Operation:
    action = all_actions()[name]
    offer, overview = action.offer, selection.overview
    assert offer
    targets = selection.task_ids if offer.on is Target.TASKS else [selection.target_of(name)]

    def run(**answers: str) -> Feedback:
        return _feedback(selection, action.run(selection.team, selection.caller, targets, **answers))

    about = [*preface, *([plain(offer.confirm)] if offer.confirm else [])]
    about += (plain(f"▲ {warning}") for target in targets for warning in offer.warnings(overview, target))
    if about and len(targets) > 1:  # the title has no room for them
        about += (single_line(f"{each} {overview.store[each].task.title}", "bold") for each in targets)
    heading = targets[0] if offer.on in (Target.AGENT, Target.REQUEST) else selection.heading
    return _step(Offered(action, offer, " ".join(targets)), heading, about, run, selection.unsent)


def _step(
    chosen: Offered, heading: str, about: list[Text], run: Callable[..., Feedback], unsent: Unsent
) -> Dialog | Operation:
    """A form if the action asks for text, a confirmation if there is something to read, and else neither."""
    label, show = chosen.offer.label, (lambda: about) if about else None
    if not (replies := {name: Reply(prompt) for name, prompt in chosen.offer.asks.items()}):
        return Dialog(f"{label} {heading}?", show, Choice("y", label, run)) if about else run
    form = Form(list(replies.values()), unsent.forms[f"{label} {chosen.target}"])
    choice = Choice("enter", label, lambda: run(**{name: reply.text for name, reply in replies.items()}))
    return Dialog(f"{label} {heading}", show, choice, form=form)


def _feedback(selection: Selection, done: Done) -> Feedback:
    """A message or a restart is easily taken for an answer, so the cursor stays on an open question."""
    row, question_id = selection.row, selection.target_of("answer")
    remedies = {(remedy.action, remedy.target) for hint in done.hints for remedy in hint.remedies}
    stays = ("answer", question_id) in remedies and not selection.marked
    here = [done.show] if done.show else [row.task_id, question_id] if stays else []
    return Feedback(done.describe(by_key(*here)), done.show, moves_on=not stays)


class _WaitingWork:
    """Approves or rejects exactly the revision whose diff was shown."""

    def __init__(self, selection: Selection) -> None:
        self.selection, self.task_id = selection, selection.row.task_id
        self.revision = -1  # matches no revision until the diff is read

    def read_change(self) -> Change:
        change = read_change(self.selection.team, self.task_id)
        if change.revision is None:
            raise TeamError(f"Task {self.task_id} is no longer waiting for approval.")
        self.revision = change.revision
        return change

    def approve(self) -> Feedback:
        selection = self.selection
        done = review.approve(selection.team, selection.caller, [self.task_id], revision=self.revision)
        if selection.comments:
            done.message += " Your comments are kept for a follow-up."
        return _feedback(selection, done)

    def reject(self, why: str) -> Feedback:
        selection, comments = self.selection, _comments(self.selection)
        team, caller = selection.team, selection.caller
        done = review.reject(team, caller, [self.task_id], why, revision=self.revision, comments=comments)
        selection.comments.clear()
        return _feedback(selection, done)


def approve(selection: Selection) -> Dialog:
    work = _WaitingWork(selection)
    choice = Choice("y", "Approve", work.approve)
    title = f"Approve {selection.heading}?"
    return ReviewScreen(title, selection, work.read_change, NextStep("v", "Reject", reject), choice)


def reject(selection: Selection) -> Dialog:
    work = _WaitingWork(selection)

    def about() -> list[RenderableType]:
        return [*_list_comments(selection), *draw_patch(work.read_change(), work.task_id)]

    reply = Reply("What should change?")
    form = Form([reply], selection.unsent.forms[f"Reject {work.task_id}"])
    choice = Choice("enter", "Reject", lambda: work.reject(reply.text))
    return Dialog(f"Reject {selection.heading}", about, choice, form=form).add_class("large")


def comment(selection: Selection) -> Dialog:
    if selection.target_of("reject"):
        return approve(selection)
    read = partial(read_change, selection.team, selection.row.task_id)
    return ReviewScreen(f"Review {selection.heading}", selection, read, NextStep("f", "Follow up", follow_up))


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
    return [
        LineComment(place.path, place.number, text, place.is_removed, place.version)
        for place, text in comments
    ]


def _list_comments(selection: Selection) -> list[Text]:
    comments = selection.comments.items()
    return [single_line(f"» {place} {text}", "yellow") for place, text in comments]


def answer(selection: Selection) -> Dialog | Operation:
    blocker = selection.blocker
    assert blocker

    def question() -> list[Text]:
        text, summary = read_question(selection.overview, blocker)
        return [*([plain(summary, MUTED)] if summary else []), plain(text[:MAX_CHARACTERS])]

    return _from_table("answer", selection, question())


def permit(selection: Selection) -> Dialog:
    agent = selection.agent
    assert agent
    request, facts = agent.open_request, agent.problem.facts if agent.problem else ""

    def choice(key: str, label: str, answer: Callable[..., Done]) -> Choice:
        return Choice(
            key, label, lambda: _feedback(selection, answer(selection.team, selection.caller, request))
        )

    choices = choice("y", "Allow once", agents.allow), choice("d", "Decline", agents.decline)
    return Dialog(f"Allow {agent.id}?", lambda: [plain(facts)], *choices)


def raise_priority(selection: Selection) -> Operation:
    return partial(_change_priority, selection, {Priority.LOW: Priority.MEDIUM}, Priority.HIGH)


def lower_priority(selection: Selection) -> Operation:
    return partial(_change_priority, selection, {Priority.HIGH: Priority.MEDIUM}, Priority.LOW)


def _change_priority(selection: Selection, steps: dict[Priority, Priority], last: Priority) -> Feedback:
    groups: dict[Priority, list[str]] = {}
    for task_id in selection.task_ids:
        priority = steps.get(selection.overview.store[task_id].task.priority, last)
        groups.setdefault(priority, []).append(task_id)
    for priority, task_ids in groups.items():
        update_tasks(selection.team, selection.caller, task_ids, priority=priority)
    return Feedback(f"Priority of {selection.name}: {' or '.join(groups)}.", moves_on=False)


_OWN_STEPS: dict[str, Callable[[Selection], Dialog | Operation]] = {
    "approve": approve,
    "reject": reject,
    "comment": comment,
    "follow_up": follow_up,
    "answer": answer,
    "allow": permit,
    "raise_priority": raise_priority,
    "lower_priority": lower_priority,
}
