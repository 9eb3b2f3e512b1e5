"""The state of a task, in the words that every front end uses."""

from enum import StrEnum
from typing import NamedTuple

from cmux_team.model.task import IN_PARTS, Status, TaskEntry, TaskType
from cmux_team.store.overview import Overview


class State(StrEnum):
    """It says more than a task's status does. A front end picks a colour or an icon by it."""

    # An open task.
    DRAFT = "draft"
    READY = "ready"
    RUNNING = "running"
    WAITING = "waiting"  # it has started, and will go on by itself
    NEEDS_YOU = "needs you"
    STOPPED = "stopped"  # it has started, and the team is not running
    # A task that has ended. These are the values of `ending` in JSON.
    LANDED = "landed"
    ON_A_BRANCH = "on a branch"
    DONE_IN_PARTS = "done in parts"
    MERGED = "merged"  # it brought in the upstream's commits
    REVERTED = "reverted"
    NO_CHANGE_NEEDED = "no change needed"
    ANSWERED = "answered"
    CLOSED = "closed"
    FAILED = "failed"
    ABORTED = "aborted"  # on request
    DELETED = "deleted"


class TaskState(NamedTuple):
    kind: State
    label: str  # a word or two: the kind, or the phase of a running task
    wait: str = ""  # such as "waits for task 003"; empty if it waits for nothing, or for a person

    def describe(self) -> str:
        return self.wait or self.label


class TaskStates:
    """The state of each task of an overview, by the task's id."""

    def __init__(self, overview: Overview) -> None:
        self._overview = overview
        self._needing_person = {
            *(task_id for item in overview.attention for task_id in (item.task_id, item.blocker_id)),
            *(task_id for task_id, wait in overview.waits.items() if wait.attention_kind),
        }

    def __getitem__(self, task_id: str) -> TaskState:
        kind, wait = self._kind(self._overview.store[task_id]), self._overview.waits.get(task_id)
        run = self._overview.runs.get(task_id)
        label = run.phase if run and kind is State.RUNNING else kind
        return TaskState(kind, str(label), wait.facts if wait and not wait.attention_kind else "")

    def _kind(self, entry: TaskEntry) -> State:
        if ended := ending(entry):
            return ended
        if entry.id in self._needing_person:
            return State.NEEDS_YOU
        if entry.status is Status.READY and entry.parts:
            return State.WAITING if self._overview.manager else State.STOPPED
        if entry.status is not Status.ASSIGNED:
            return State(entry.status)
        if not self._overview.manager:
            return State.STOPPED
        return State.WAITING if entry.id in self._overview.waits else State.RUNNING


def ending(entry: TaskEntry) -> State | None:
    """How the task ended, or None while it is open."""
    if entry.is_open:
        return None
    if entry.status is not Status.CLOSED:
        return State.FAILED if entry.failed else State(entry.status)
    if entry.reverted_by:
        return State.REVERTED
    if entry.deliverable and entry.deliverable.sha:
        if entry.is_upstream_merge:
            return State.MERGED
        return State.ON_A_BRANCH if entry.deliverable.kind == "branch" else State.LANDED
    if entry.deliverable == IN_PARTS:
        return State.DONE_IN_PARTS
    if entry.needed_no_change:
        return State.NO_CHANGE_NEEDED
    return State.ANSWERED if entry.task.type is TaskType.BLOCKER else State.CLOSED
