"""Turns a form into an action. Most forms are made from the action's entry in the table."""

from collections.abc import Callable
from typing import Any, NamedTuple

from cmux_team.actions import review, tasks
from cmux_team.actions.review import LineComment
from cmux_team.actions.table import Done, all_actions
from cmux_team.errors import TeamError
from cmux_team.model.task import Priority, Status, parse_id
from cmux_team.ui.web.rendering import Visit, by_button, fingerprint
from cmux_team.views.status import read_overview
from cmux_team.views.tasks import task_details


class Toast(NamedTuple):
    message: str
    location: str = ""  # the page to go to; empty to stay


def carry_out(visit: Visit) -> Toast:
    done = _OWN_FORMS.get(visit.text("action"), _from_table)(visit)
    if visit.text("reading"):
        return _go_on_reading(visit, done)
    return Toast(done.describe(by_button(done.show)), f"/tasks/{done.show}" if done.show else "")


def _go_on_reading(visit: Visit, done: Done) -> Toast:
    """A person who has followed up on a task, or reverted it, has read it too."""
    review.mark_read(visit.team, visit.caller, [parse_id(visit.text("reading"))])
    following = f"/{parse_id(visit.text('next'))}" if visit.text("next") else ""
    return Toast(done.describe(by_button()), f"/read{following}")


def _from_table(visit: Visit) -> Done:
    """Each target is a field `target:ID`. Its value is the fingerprint of the warnings shown for it."""
    action = all_actions().get(visit.text("action"))
    if not (action and action.offer) or action.name == "attach":
        raise TeamError("There is no such action. Load the page again.")
    fields = ((name.partition(":"), value) for name, value in visit.values.items())
    shown = {target: value for (kind, _, target), value in fields if kind == "target"}
    overview = read_overview(visit.team)
    for target, value in shown.items():
        if fingerprint(action.offer.warnings(overview, target)) != value:
            raise TeamError(
                f"Task {target} has changed since it was shown. Load the page again, and read it."
            )
    answers = {name: visit.text(name) for name in action.offer.asks}
    return action.run(visit.team, visit.caller, list(shown), **answers)


def _answer(visit: Visit) -> Done:
    text = "\n\n".join(filter(str.strip, (visit.text("option"), visit.text("text"))))
    return _from_table(visit._replace(values=visit.values | {"text": text}))


def _approve(visit: Visit) -> Done:
    if visit.text("text").strip() or _comments(visit):
        raise TeamError("An approval would not send what you wrote. Request changes, or clear it first.")
    done = review.approve(visit.team, visit.caller, [visit.task_id], revision=_revision(visit))
    return _after_review(visit, done)


def _reject(visit: Visit) -> Done:
    team, caller, why = visit.team, visit.caller, visit.text("text")
    done = review.reject(
        team, caller, [visit.task_id], why, revision=_revision(visit), comments=_comments(visit)
    )
    return _after_review(visit, done)


def _mark_read(visit: Visit) -> Done:
    if visit.text("text").strip() or _comments(visit):
        raise TeamError("That would not send what you wrote. Start a follow-up, or clear it first.")
    return _from_table(visit)


def _follow_up(visit: Visit) -> Done:
    team, caller, body = visit.team, visit.caller, visit.text("text")
    return review.create_follow_up(team, caller, visit.task_id, _comments(visit), body=body, ready=True)


def _create(visit: Visit) -> Done:
    is_ready = visit.text("status") == Status.READY
    return tasks.create_task(visit.team, visit.caller, ready=is_ready, **_task_fields(visit))


def _edit(visit: Visit) -> Done:
    details = task_details(visit.team, visit.task_id)
    if fingerprint((details.entry.task, details.body)) not in (visit.text("shown"), visit.text("replaces")):
        raise TeamError("Not saved: the task was edited after you began. That version is below your text.")
    done = tasks.update_tasks(visit.team, visit.caller, [visit.task_id], **_task_fields(visit))
    done.show = visit.task_id
    return done


def _revision(visit: Visit) -> int:
    return visit.number("revision") or -1  # an action takes 0 for "whichever it is"


def _after_review(visit: Visit, done: Done) -> Done:
    done.show = visit.task_id if visit.text("from") == "diff" else ""
    return done


def _comments(visit: Visit) -> list[LineComment]:
    """Each field is named `comment:VERSION:LINE:PATH`. A removed line's number is negative."""
    comments = []
    for name, text in visit.values.items():
        match name.split(":", 3):
            case ["comment", version, line, path] if text.strip() and line.removeprefix("-").isdecimal():
                comments.append(LineComment(path, abs(int(line[:10])), text, line.startswith("-"), version))
    return comments


def _task_fields(visit: Visit) -> dict[str, Any]:
    priority = visit.text("priority")
    return {
        **{name: visit.text(name).strip() for name in ("title", "role", "accept")},
        "body": visit.text("body"),
        "priority": Priority(priority) if priority in tuple(Priority) else Priority.MEDIUM,
        "depends_on": [visit.text("depends_on")],
    }


_OWN_FORMS: dict[str, Callable[[Visit], Done]] = {
    "answer": _answer,
    "approve": _approve,
    "reject": _reject,
    "mark_read": _mark_read,
    "follow_up": _follow_up,
    "create": _create,
    "edit": _edit,
}
