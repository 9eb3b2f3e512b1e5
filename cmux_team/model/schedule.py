"""Which tasks start next, and what each of the others waits for. A pure function."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from cmux_team.model.run import Run
from cmux_team.model.settings import Settings
from cmux_team.model.spend import UsageSnapshot, reached_cap
from cmux_team.model.task import Priority, Status, TaskEntry
from cmux_team.model.times import clock_time
from cmux_team.model.wait import SLOT, AttentionKind, Wait

_RANK = {priority: rank for rank, priority in enumerate(Priority)}
_REMEDIES = {
    Status.DRAFT: "is a draft. Start it with `cmux-team update-task {0} --ready`",
    Status.ABORTED: "was aborted. Try again with `cmux-team restart-task {0}`, or `close-task {0}`",
    Status.DELETED: "was deleted. Drop it with `cmux-team update-task {1} --depends-on`",
    None: "does not exist. Mend that with `cmux-team update-task {1} --depends-on`",
}


class Plan(NamedTuple):
    start: list[str]
    waits: dict[str, Wait]


def plan(
    entries: Mapping[str, TaskEntry],
    runs: Sequence[Run],
    *,
    slots: int,
    held: Mapping[str, Wait],
    pause: Wait | None = None,
) -> Plan:
    """`held` tasks cannot start for reasons of their own; under a `pause`, none can."""
    ready = sorted(
        (entry for entry in entries.values() if entry.status is Status.READY),
        key=lambda entry: (_RANK[entry.task.priority], int(entry.id)),
    )
    circular = _circular(ready)
    waits = {
        entry.id: wait
        for entry in ready
        if (wait := held.get(entry.id) or _dependency_wait(entry, entries, circular))
    }
    runnable = [entry.task for entry in ready if entry.id not in waits]
    ordinary = [task.id for task in (*(run.task for run in runs), *runnable) if not task.runs_last]
    # A task that is back from waiting gets a slot before a new one does.
    busy = [run.task for run in runs if run.waiting in (None, SLOT)]
    alone = next((task for task in busy if task.exclusive), None)
    start = []
    for task in runnable:
        if pause:
            waits[task.id] = pause
        elif task.runs_last and ordinary:
            waits[task.id] = Wait(f"every ordinary task to end ({_some(ordinary)})")
        elif alone:
            waits[task.id] = Wait(f"task {alone.id}, which runs alone")
        elif task.exclusive and busy:
            waits[task.id] = Wait(f"the team to be free ({_some([other.id for other in busy])})")
        elif len(busy) >= slots:
            waits[task.id] = SLOT
        else:
            start.append(task.id)
            busy.append(task)
            alone = task if task.exclusive else None
    return Plan(start, waits)


def team_pause(settings: Settings, usage: UsageSnapshot, paused: bool, now: float) -> Wait | None:
    """Why no new task may start, if none may."""
    if paused:
        return Wait("the pause to end, with `cmux-team resume`")
    if usage.limited_until > now:
        return Wait(f"the rate limit to lift, at {clock_time(usage.limited_until)}")
    return Wait("room in the budget (day_usd)") if reached_cap(settings.budget, usage, None) else None


def may_resume(run: Run, runs: Sequence[Run], slots: int) -> bool:
    """Whether a task that gave its slot back can have one again."""
    busy = [other.task for other in runs if other.waiting is None and other is not run]
    if busy and any(task.exclusive for task in (run.task, *busy)):
        return False
    return len(busy) < slots


def find_cycle(task_id: str, depends_on: Sequence[str], entries: Mapping[str, TaskEntry]) -> list[str]:
    """A path from the task back to itself, were it to have these dependencies; else nothing."""
    came_from = dict.fromkeys(depends_on, task_id)
    frontier = list(came_from)
    while frontier and task_id not in came_from:
        current = frontier.pop()
        if (entry := entries.get(current)) and entry.status is not Status.CLOSED:
            fresh = [other for other in entry.task.depends_on if other not in came_from]
            came_from |= dict.fromkeys(fresh, current)
            frontier += fresh
    if task_id not in came_from:
        return []
    path = [came_from[task_id], task_id]
    while path[0] != task_id:
        path.insert(0, came_from[path[0]])
    return path


def failed_dependency(task_id: str, entries: Mapping[str, TaskEntry]) -> str | None:
    """The task that this one depends on, however indirectly, and that will never close by itself."""
    seen, frontier = {task_id}, [task_id]
    while frontier:
        entry = entries.get(current := frontier.pop())
        if not entry or entry.status in (Status.ABORTED, Status.DELETED):
            return current
        if entry.status in (Status.DRAFT, Status.READY):
            frontier += set(entry.task.depends_on) - seen
            seen.update(entry.task.depends_on)
    return None


def _dependency_wait(entry: TaskEntry, entries: Mapping[str, TaskEntry], circular: set[str]) -> Wait | None:
    statuses = {other: entries[other].status if other in entries else None for other in entry.task.depends_on}
    unmet = [other for other, status in statuses.items() if status is not Status.CLOSED]
    for other in unmet:
        if remedy := _REMEDIES.get(statuses[other]):
            return Wait(
                f"It depends on task {other}, which {remedy.format(other, entry.id)}.",
                AttentionKind.DEPENDENCY,
            )
    if entry.id in circular:
        remedy = "Break it with `cmux-team update-task ID --depends-on`"
        return Wait(
            f"Its dependencies ({_some(unmet)}) lead into a cycle. {remedy}.", AttentionKind.DEPENDENCY
        )
    return Wait(f"task {_some(unmet)}") if unmet else None


def _circular(ready: Sequence[TaskEntry]) -> set[str]:
    """The ready tasks that no order of running would ever reach."""
    needs = {entry.id: entry.task.depends_on for entry in ready}
    order = TopologicalSorter(needs)
    with suppress(CycleError):
        order.prepare()
    while reached := order.get_ready():
        order.done(*reached)
        for task_id in reached:
            needs.pop(task_id, None)
    return set(needs)


def _some(ids: Sequence[str]) -> str:
    return ", ".join(ids[:5]) + (f" and {len(ids) - 5} more" if len(ids) > 5 else "")
