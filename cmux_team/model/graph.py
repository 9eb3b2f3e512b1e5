"""Draws tasks and their dependencies as text. A pure function."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from cmux_team.model.task import Task, TaskEntry
from cmux_team.model.text import one_line

MAX_SHOWN_DEPENDENCIES = 8
MAX_INDENT = 8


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
        lines.append(f"{drawing} {task.id} {one_line(task.title, title_width)}{_after(after)}{label}")
    return lines


def connected_tasks(entries: list[TaskEntry]) -> list[TaskEntry]:
    """The open tasks that depend on others, and those others, even if they have finished."""
    waiting = [entry for entry in entries if entry.is_open and entry.task.depends_on]
    wanted = {task_id for entry in waiting for task_id in (entry.id, *entry.task.depends_on)}
    return [entry for entry in entries if entry.id in wanted]


def graph_rows(tasks: Iterable[Task]) -> list[GraphRow]:
    """Each task comes after all of its dependencies, and hangs under the last of them.

    The longest branch goes straight on and the others are indented, so a chain of any length stays flat.
    """
    by_id = {task.id: task for task in tasks}
    needs = {task.id: [other for other in task.depends_on if other in by_id] for task in by_id.values()}
    dependants: dict[str, list[str]] = {task_id: [] for task_id in by_id}
    for task_id, others in needs.items():
        for other in others:
            dependants[other].append(task_id)
    lengths = _chain_lengths(dependants)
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


def _chain_lengths(dependants: dict[str, list[str]]) -> dict[str, int]:
    """For each task, the length of the longest chain that waits for it."""
    sorter = TopologicalSorter(dependants)
    with suppress(CycleError):
        sorter.prepare()
    lengths: dict[str, int] = {}
    while ready := sorter.get_ready():
        for task_id in ready:
            lengths[task_id] = 1 + max((lengths[other] for other in dependants[task_id]), default=0)
        sorter.done(*ready)
    return lengths


def _after(ids: list[str]) -> str:
    hidden = len(ids) - MAX_SHOWN_DEPENDENCIES
    more = f" and {hidden} more" if hidden > 0 else ""
    return f"  (after {', '.join(ids[:MAX_SHOWN_DEPENDENCIES])}{more})" if ids else ""
