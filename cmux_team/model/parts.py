"""A task that is split into parts: what it waits for, and which work is its own."""

from collections.abc import Iterable, Mapping, Sequence

from cmux_team.model.graph import failed_dependency, reachable
from cmux_team.model.task import IN_PARTS, Status, TaskEntry, format_ids
from cmux_team.model.text import list_some, one_line
from cmux_team.model.wait import AttentionKind, Wait
from cmux_team.remedies import Remedy

Entries = Mapping[str, TaskEntry]

MAX_LISTED_PARTS = 10


def parts_of(entry: TaskEntry, entries: Entries) -> list[TaskEntry]:
    return [entries[task_id] for task_id in entry.parts if entries[task_id].status is not Status.DELETED]


def with_parts(task_ids: Sequence[str], entries: Entries, *statuses: Status) -> list[str]:
    """These tasks, and then their parts that have one of these statuses, at any depth.

    It leaves out the tasks of GitHub issues, which do not belong to the goal that waits for them.
    """

    def own_parts(task_id: str) -> Sequence[str]:
        entry = entries.get(task_id)
        is_planned = entry and entry.split and not entry.split.is_from_github
        return entry.parts if entry and is_planned and entry.status is not Status.CLOSED else ()

    found = (each for each in reachable(task_ids, own_parts) if each not in task_ids)
    return [*task_ids, *(each for each in found if entries[each].status in statuses)]


def with_finished_parts(task_ids: Iterable[str], entries: Entries) -> list[str]:
    """These tasks, and then the parts in which any of them was done, at any depth."""

    def finished_parts(task_id: str) -> list[str]:
        entry = entries.get(task_id)
        parts = parts_of(entry, entries) if entry and entry.deliverable == IN_PARTS else []
        return [part.id for part in parts if part.status is Status.CLOSED]

    return list(reachable(task_ids, finished_parts))


def delivered_work(task_ids: Iterable[str], entries: Entries) -> list[TaskEntry]:
    """The tasks whose commits are the work of these, in the order in which they closed."""
    found = (entries[task_id] for task_id in with_finished_parts(task_ids, entries) if task_id in entries)
    with_commit = (each for each in found if each.deliverable and each.deliverable.sha)
    return sorted(with_commit, key=lambda each: each.closed_at)


def has_landed(entry: TaskEntry, entries: Entries) -> bool:
    """Whether all of the task's work is on the base, and none of it has been reverted."""

    def is_on_base(each: TaskEntry) -> bool:
        is_merged = each.deliverable is not None and each.deliverable.kind in ("merged", "pr")
        return is_merged and not each.reverted_by

    work = delivered_work([entry.id], entries) if entry.deliverable == IN_PARTS else [entry]
    return entry.status is Status.CLOSED and bool(work) and all(map(is_on_base, work))


def wait_for_parts(entry: TaskEntry, entries: Entries) -> Wait | None:
    """Why this task's round is not over. It names first what needs a person."""
    parts = [part for part in parts_of(entry, entries) if not _is_over(entry, part, entries)]
    if drafts := [part for part in parts if part.status is Status.DRAFT]:
        return _wait_for_drafts(entry, drafts)
    if aborted := next((part for part in parts if part.status is Status.ABORTED), None):
        remedies = (
            Remedy("Try again", "restart", aborted.id),
            Remedy("Go on without it,", "close", aborted.id),
        )
        return Wait(f"Its part {aborted.id} was aborted.", AttentionKind.DEPENDENCY, remedies=remedies)
    return Wait(f"its parts ({list_some([part.id for part in parts])})") if parts else None


def _is_over(parent: TaskEntry, part: TaskEntry, entries: Entries) -> bool:
    """Whether the parent need not wait for this part. A goal has another round for one that has failed."""
    if part.status is Status.CLOSED:
        return True
    if not (parent.is_goal and (cause := entries.get(failed_dependency(part.id, entries) or ""))):
        return False
    return cause.failed or bool(parent.split and parent.split.is_from_github)


def _wait_for_drafts(parent: TaskEntry, drafts: list[TaskEntry]) -> Wait:
    """The question that a plan puts to a person. It shows every command that a yes would let run."""
    ids = format_ids(part.id for part in drafts)
    lines = [one_line(parent.journal, 1000), "These parts are drafts:"]
    for index, part in enumerate(drafts):
        if part.task.accept:
            lines.append(f"  {part.id} {one_line(part.task.title, 100)} (will run: {part.task.accept})")
        elif index < MAX_LISTED_PARTS:
            lines.append(f"  {part.id} {one_line(part.task.title, 100)}")
    remedies = Remedy("Read them, then start them", "ready", ids), Remedy("Drop them", "delete", ids)
    return Wait("\n".join(filter(None, lines)), AttentionKind.PARTS, remedies=remedies)
