"""What each form does. Most are named after the `ActionKind` that offers them."""

import hashlib
from collections.abc import Callable
from typing import Any, NamedTuple

from cmux_team.api import agents, control, editing
from cmux_team.api.comments import LineComment
from cmux_team.api.follow_up import create_follow_up
from cmux_team.api.revert import revert_task
from cmux_team.errors import TeamError
from cmux_team.model.task import Priority, Status, Task
from cmux_team.ui.web.rendering import Visit
from cmux_team.views.questions import after_answer
from cmux_team.views.tasks import task_details


class Done(NamedTuple):
    message: str
    location: str = ""  # the page to go to; empty to stay


def carry_out(visit: Visit) -> Done:
    if not (action := _ACTIONS.get(visit.text("action"))):
        raise TeamError("There is no such action. Load the page again.")
    return action(visit)


def fingerprint(task: Task, body: str) -> str:
    """Of what a form showed, so that saving it cannot undo an edit that was made meanwhile."""
    return hashlib.sha256(ascii((task, body)).encode()).hexdigest()[:16]


def answer(visit: Visit) -> Done:
    blocker = control.answer(visit.team, visit.caller, visit.task_id, visit.text("text"))
    return Done(f"Answered. {after_answer(visit.team, blocker)}")


def approve(visit: Visit) -> Done:
    if visit.text("text").strip() or _comments(visit):
        raise TeamError("An approval would not send what you wrote. Request changes, or clear it first.")
    control.approve_or_reject(visit.team, visit.caller, [visit.task_id], revision=_revision(visit))
    return Done(f"Approved task {visit.task_id}.", _after_review(visit))


def reject(visit: Visit) -> Done:
    control.approve_or_reject(
        visit.team,
        visit.caller,
        [visit.task_id],
        rejection=visit.text("text"),
        revision=_revision(visit),
        comments=_comments(visit),
    )
    return Done(f"Sent task {visit.task_id} back to its lead.", _after_review(visit))


def follow_up(visit: Visit) -> Done:
    team, caller = visit.team, visit.caller
    result = create_follow_up(
        team, caller, visit.task_id, _comments(visit), body=visit.text("text"), ready=True
    )
    return _edited(result, f"Task {result.entry.id} follows up on task {visit.task_id}.")


def allow(visit: Visit) -> Done:
    agents.answer_permission_request(visit.team, visit.caller, visit.text("request"), is_allowed=True)
    return Done("Allowed, this once.")


def decline(visit: Visit) -> Done:
    agents.answer_permission_request(visit.team, visit.caller, visit.text("request"), is_allowed=False)
    return Done("Declined.")


def message(visit: Visit) -> Done:
    agent = agents.send_agent(visit.team, visit.caller, visit.text("agent"), visit.text("text"))
    return Done(agents.describe_delivery(visit.team, agent))


def create(visit: Visit) -> Done:
    is_ready = visit.text("status") == Status.READY
    result = editing.create_task(visit.team, visit.caller, ready=is_ready, **_task_fields(visit))
    return _edited(result, f"Task {result.entry.id} is {'ready' if is_ready else 'a draft'}.")


def edit(visit: Visit) -> Done:
    details = task_details(visit.team, visit.task_id)
    if fingerprint(details.entry.task, details.body) != visit.text("shown"):
        raise TeamError("The task has changed since you opened it. Load the page again; your text is kept.")
    [result] = editing.update_tasks(visit.team, visit.caller, [visit.task_id], **_task_fields(visit))
    return _edited(result, f"Saved task {visit.task_id}.")


def ready(visit: Visit) -> Done:
    if task_details(visit.team, visit.task_id).entry.task.accept != visit.text("accept"):
        raise TeamError("Its `accept` command has changed. Load the page again, and read it.")
    [result] = editing.update_tasks(visit.team, visit.caller, [visit.task_id], status=Status.READY)
    return _edited(result, f"Task {visit.task_id} is ready.")._replace(location="")


def abort(visit: Visit) -> Done:
    control.abort_tasks(visit.team, visit.caller, [visit.task_id])
    return Done(f"Aborted task {visit.task_id}.")


def restart(visit: Visit) -> Done:
    control.restart_tasks(visit.team, visit.caller, [visit.task_id], advice=visit.text("text"))
    return Done(f"Restarted task {visit.task_id}.")


def delete(visit: Visit) -> Done:
    control.delete_tasks(visit.team, visit.caller, [visit.task_id])
    return Done(f"Deleted task {visit.task_id}.")


def acknowledge(visit: Visit) -> Done:
    control.close_tasks(visit.team, visit.caller, [visit.task_id], "Acknowledged.")
    return Done(f"Acknowledged task {visit.task_id}.")


def revert(visit: Visit) -> Done:
    entry, warnings, _ = revert_task(visit.team, visit.caller, visit.task_id)
    return Done(" ".join([f"Task {entry.id} reverts task {visit.task_id}.", *warnings]), f"/tasks/{entry.id}")


def pause(visit: Visit) -> Done:
    control.pause(visit.team, visit.caller, True)
    return Done("No new task starts. Those at work go on.")


def resume(visit: Visit) -> Done:
    control.pause(visit.team, visit.caller, False)
    return Done("Tasks start again.")


def _revision(visit: Visit) -> int:
    return visit.number("revision") or -1  # the API takes 0 for "whichever it is"


def _after_review(visit: Visit) -> str:
    return f"/tasks/{visit.task_id}" if visit.text("from") == "diff" else ""


def _comments(visit: Visit) -> list[LineComment]:
    """Each field is named `comment:LINE:PATH`. A removed line's number is negative."""
    comments = []
    for name, text in visit.values.items():
        match name.split(":", 2):
            case ["comment", line, path] if text.strip() and line.removeprefix("-").isdecimal():
                comments.append(LineComment(path, abs(int(line[:10])), text, line.startswith("-")))
    return comments


def _task_fields(visit: Visit) -> dict[str, Any]:
    priority = visit.text("priority")
    return {
        **{name: visit.text(name).strip() for name in ("title", "role", "accept")},
        "body": visit.text("body"),
        "priority": Priority(priority) if priority in tuple(Priority) else Priority.MEDIUM,
        "depends_on": [visit.text("depends_on")],
    }


def _edited(result: editing.EditResult, message: str) -> Done:
    hints = [hint for hint in result.hints if "update-task" not in hint]
    hints += ["It starts after `cmux-team start`."] if result.needs_start else []
    return Done(" ".join([message, *hints]), f"/tasks/{result.entry.id}")


_ACTIONS: dict[str, Callable[[Visit], Done]] = {
    action.__name__: action
    for action in (
        *(answer, approve, reject, follow_up, allow, decline, message),
        *(create, edit, ready, abort, restart, delete, acknowledge, revert, pause, resume),
    )
}
