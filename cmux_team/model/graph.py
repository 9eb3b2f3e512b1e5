"""The graph of tasks and their dependencies: how to walk it, and how to draw it as text."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from cmux_team.model.task import Status, Task, TaskEntry
from cmux_team.model.text import list_some, one_line

MAX_SHOWN_DEPENDENCIES = 8
MAX_INDENT = 8


def reachable(starts: Iterable[str], next_ids: Callable[[str], Iterable[str]]) -> dict[str, str]:
    """Every id that `starts` lead to, nearest first, each with the id before it. A start maps to itself."""
    came_from = {start: start for start in starts}
    frontier = deque(came_from)
    while frontier:
        current = frontier.popleft()
        for other in next_ids(current):
            if other not in came_from:
                came_from[other] = current
                frontier.append(other)
    return came_from


def in_order(needs: Mapping[str, Iterable[str]]) -> list[str]:
    """The ids, each after all that it needs. Those in a cycle, or behind one, are left out."""
    sorter, order = TopologicalSorter(needs), list[str]()
    with suppress(CycleError):
        sorter.prepare()
    while ready := sorter.get_ready():
        order += ready
        sorter.done(*ready)
    return order


def dependants_of(tasks: Iterable[Task]) -> dict[str, list[str]]:
    """For each id that these tasks depend on, those of them that depend on it directly."""
    dependants: dict[str, list[str]] = {}
    for task in tasks:
        for other in task.depends_on:
            dependants.setdefault(other, []).append(task.id)
    return dependants


def with_dependencies(
    task_ids: Iterable[str], entries: Mapping[str, TaskEntry], *through: Status
) -> dict[str, str]:
    """The tasks that are `reachable` from these. Only a task with a status in `through` leads further."""

    def dependencies(task_id: str) -> Sequence[str]:
        entry = entries.get(task_id)
        return entry.needs if entry and entry.status in through else ()

    return reachable(task_ids, dependencies)


def failed_dependency(task_id: str, entries: Mapping[str, TaskEntry]) -> str | None:
    """The task that will never close by itself: this one, or one that it needs, directly or not."""

    def needs(each: str) -> Sequence[str]:
        entry = entries.get(each)
        if not entry or entry.status not in (Status.DRAFT, Status.READY):
            return ()
        return entry.task.depends_on if entry.is_goal else entry.needs  # A goal outlives a failed part.

    for other in reachable([task_id], needs):
        if other not in entries or entries[other].status in (Status.ABORTED, Status.DELETED):
            return other
    return None


class GraphRow(NamedTuple):
    drawing: str  # the lines and the dot to the left of the task
    task: Task
    after: list[str]  # the drawn tasks that it depends on


def draw_graph(
    tasks: Iterable[Task], title_width: int = 72, labels: Mapping[str, str] | None = None
) -> list[str]:
    """One line for each task. `○` depends on none of the others, and `●` on those in its brackets.
    `↻` is in a cycle, or waits for one. `labels`, by id, end the lines.

    ○ 001 Schema
    ├─● 003 Docs  (after 001)
    ● 002 API  (after 001)
    ● 004 Client  (after 002, 003)
    """
    lines = []
    for drawing, task, after in graph_rows(tasks):
        label = f"  [{labels[task.id]}]" if labels else ""
        waits_for = f"  (after {list_some(after, MAX_SHOWN_DEPENDENCIES)})" if after else ""
        lines.append(f"{drawing} {task.id} {one_line(task.title, title_width)}{waits_for}{label}")
    return lines


def connected_tasks(entries: list[TaskEntry]) -> list[TaskEntry]:
    """The open tasks that depend on others, and those others, even if they have finished."""
    waiting = [entry for entry in entries if entry.is_open and entry.needs]
    wanted = {task_id for entry in waiting for task_id in (entry.id, *entry.needs)}
    return [entry for entry in entries if entry.id in wanted]


def graph_rows(tasks: Iterable[Task]) -> list[GraphRow]:
    """Put the tasks in rows. Each comes after all of its dependencies, and hangs under the last of them.

    The longest branch goes straight on and the others are indented, so a chain of any length stays flat.
    """
    by_id = {task.id: task for task in tasks}
    needs = {task.id: [other for other in task.depends_on if other in by_id] for task in by_id.values()}
    dependants = {task_id: list[str]() for task_id in by_id} | dependants_of(by_id.values())
    lengths: dict[str, int] = {}  # of the longest chain that waits for each task
    for task_id in in_order(dependants):
        lengths[task_id] = 1 + max((lengths[other] for other in dependants[task_id]), default=0)
    undrawn = {task_id: len(others) for task_id, others in needs.items()}  # dependencies yet to be drawn

    rows = {}
    stack = [(task_id, "", "") for task_id in reversed(by_id) if not needs[task_id]]
    while stack:
        task_id, prefix, below = stack.pop()
        rows[task_id] = GraphRow(prefix + ("●" if needs[task_id] else "○"), by_id[task_id], needs[task_id])
        for other in dependants[task_id]:
            undrawn[other] -= 1
        if branches := [other for other in reversed(dependants[task_id]) if not undrawn[other]]:
            longest = max(branches, key=lambda other: lengths.get(other, 0))
            margin = below[: 2 * MAX_INDENT]
            stack.append((longest, below, below))
            stack += [(other, f"{margin}├─", f"{margin}│ ") for other in branches if other != longest]
    stuck = [GraphRow("↻", task, needs[task.id]) for task in by_id.values() if task.id not in rows]
    return [*rows.values(), *stuck]
