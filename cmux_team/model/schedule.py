"""Which tasks start next, and what each of the others waits for. A pure function."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import chain, groupby
from typing import NamedTuple

from cmux_team.errors import TeamError
from cmux_team.model.graph import in_order, with_dependencies
from cmux_team.model.parts import wait_for_parts
from cmux_team.model.profiles import Profile
from cmux_team.model.run import Phase, Run
from cmux_team.model.settings import AgentChoice, Settings
from cmux_team.model.spend import UsageLimit, UsageSnapshot, reached_cap, reached_limit, reached_reserve
from cmux_team.model.task import Priority, Status, Task, TaskEntry
from cmux_team.model.text import list_some
from cmux_team.model.times import clock_time, epoch
from cmux_team.model.wait import SLOT, AttentionKind, Wait
from cmux_team.remedies import Remedy

_RANK = {priority: rank for rank, priority in enumerate(Priority)}
# The statuses in which a dependency does not close by itself. None is for one that does not exist.
_STUCK = {
    Status.DRAFT: "is a draft",
    Status.ABORTED: "was aborted",
    Status.DELETED: "was deleted",
    None: "does not exist",
}


class Plan(NamedTuple):
    start: list[str]
    waits: dict[str, Wait]


@dataclass
class RedBase:
    """A base that fails the check by itself. Each lead that starts on it costs money and may be wasted."""

    wait: Wait
    is_being_tried: bool  # by a task that was started as the possible fix
    last_tried_at: float  # when such a task last turned out not to be the fix

    def may_be_fixed_by(self, entry: TaskEntry) -> bool:
        """Whether this task may start as a possible fix. After the first, only urgent or new tasks may."""
        written_at = max(epoch(entry.task.created_at), entry.edited_at)
        is_likely = entry.task.priority is Priority.HIGH or written_at >= self.last_tried_at
        return is_likely and not self.is_being_tried


def find_red_bases(runs: Sequence[Run]) -> dict[str, RedBase]:
    waits = {run.base: run.waiting for run in runs if run.waiting and run.waits_for_red_base}
    found = {}
    for base, wait in waits.items():
        tries = [run for run in runs if run.base == base and run.started_on_red_base]
        is_being_tried = any(run.waiting in (None, SLOT) for run in tries)
        found[base] = RedBase(wait, is_being_tried, max((run.waiting_since for run in tries), default=0))
    return found


def plan(
    entries: Mapping[str, TaskEntry],
    runs: Sequence[Run],
    *,
    slots: int,
    held: Mapping[str, Wait],
    pause: Wait | None = None,
    default_base: str = "",
) -> Plan:
    """Decide which tasks start now.

    `held` tasks cannot, for reasons of their own. Under a `pause`, none can.
    """
    ready = sorted(
        (entry for entry in entries.values() if entry.status is Status.READY),
        key=lambda entry: (_RANK[entry.task_to_run.priority], int(entry.id)),
    )
    needs = {entry.id: entry.needs for entry in ready}
    circular = needs.keys() - in_order(needs)
    waits = {
        entry.id: wait
        for entry in ready
        if (wait := held.get(entry.id) or _dependency_wait(entry, entries, circular))
    }
    runnable = [entry.task_to_run for entry in ready if entry.id not in waits]
    ordinary = [task.id for task in (*(run.task for run in runs), *runnable) if not task.runs_last]
    # A task that is back from waiting gets a slot before a new one does.
    busy = [run.task for run in runs if run.waiting in (None, SLOT)]
    alone = next((task for task in busy if task.exclusive), None)
    red_bases = find_red_bases(runs)
    start = []
    for task in _overlapping_last(runnable, [run.task for run in runs], slots - len(busy)):
        red_base = red_bases.get(task.base_branch or default_base)
        if pause:
            waits[task.id] = pause
        elif red_base and not red_base.may_be_fixed_by(entries[task.id]):
            waits[task.id] = red_base.wait
        elif task.runs_last and ordinary:
            waits[task.id] = Wait(f"every ordinary task to end ({list_some(ordinary)})")
        elif alone:
            waits[task.id] = Wait(f"task {alone.id}, which runs alone")
        elif task.exclusive and busy:
            waits[task.id] = Wait(f"the team to be free ({list_some([other.id for other in busy])})")
        elif len(busy) >= slots:
            waits[task.id] = SLOT
        else:
            start.append(task.id)
            busy.append(task)
            alone = task if task.exclusive else None
            if red_base:
                red_base.is_being_tried = True
    return Plan(start, waits)


def _overlapping_last(runnable: list[Task], running: list[Task], free_slots: int) -> list[Task]:
    """Within each priority, put last the tasks that name files in use, since they would conflict."""
    in_use = {path for task in running for path in task.files}
    ordered: list[Task] = []
    for _, tasks in groupby(runnable, key=lambda task: task.priority):
        overlapping = []
        for task in tasks:
            is_beyond_slots = len(ordered) >= free_slots  # then its place makes no difference yet
            if is_beyond_slots or any(_may_overlap(path, other) for path in task.files for other in in_use):
                overlapping.append(task)
            else:
                ordered.append(task)
                in_use.update(task.files)
        ordered += overlapping
    return ordered


def _may_overlap(one: str, other: str) -> bool:
    """Whether two paths, folders or globs may name the same file."""
    one, other = one.removeprefix("./"), other.removeprefix("./")
    pairs = ((one, other), (other, one))
    return any(a == b or fnmatchcase(a, b) or a.startswith(b.rstrip("/") + "/") for a, b in pairs)


def has_room(task: Task, holders: Collection[Task], slots: int) -> bool:
    """Whether a task may take a slot beside those that hold one."""
    if holders and any(each.exclusive for each in (task, *holders)):
        return False
    return len(holders) < slots


def is_checked_in_job(settings: Settings, run: Run) -> bool:
    """Whether the task now needs only the cluster, and next to nothing of this machine."""
    is_checked = run.is_in_early_check or run.phase in (Phase.CHECKING, Phase.LANDING)
    return is_checked and settings.executor.kind == "kubernetes"


def job_slots_in_use(settings: Settings, runs: Iterable[Run]) -> int:
    """How many of these tasks count against `max_jobs`, and not against `max_conductors`.

    Any beyond `max_jobs` keep a Conductor's slot. Otherwise work would pile up in front of a slow cluster.
    """
    return min(settings.executor.max_jobs, sum(is_checked_in_job(settings, run) for run in runs))


def team_pause(settings: Settings, usage: UsageSnapshot, paused: bool) -> Wait | None:
    """Why no new task may start, if none may."""
    if paused:
        return Wait("the pause to end", remedies=(Remedy("End it", "resume"),))
    return Wait("room in the budget (day_usd)") if reached_cap(settings.budget, usage, None) else None


def usage_limit_wait(
    settings: Settings, usage: UsageSnapshot, choice: AgentChoice, now: float
) -> Wait | None:
    limit = reached_limit(usage, choice.profile, choice.model, now)
    if not limit or available_fallback(settings, usage, choice.profile, now):
        return None
    return _limit_wait(limit)


def available_fallback(settings: Settings, usage: UsageSnapshot, profile: Profile, now: float) -> str | None:
    """The first profile in its chain of fallbacks that is not at a limit. One in its reserve comes last."""
    in_reserve = None
    while name := profile.fallback:
        profile = settings.profile(name)
        if reached_limit(usage, profile, profile.model or "", now):
            continue
        if not reached_reserve(settings.budget, usage, profile, now):
            return name
        in_reserve = in_reserve or name
    return in_reserve


def has_fallback_with_quota(settings: Settings, usage: UsageSnapshot, profile: Profile, now: float) -> bool:
    """Whether new work may go to a fallback: one is neither at a limit nor in its reserve."""
    name = available_fallback(settings, usage, profile, now)
    return name is not None and not reached_reserve(settings.budget, usage, settings.profile(name), now)


def held_by_usage_limits(
    entries: Mapping[str, TaskEntry], settings: Settings, usage: UsageSnapshot, now: float
) -> dict[str, Wait]:
    """The ready tasks whose lead would use an account or a model that is at its limit, or in its reserve."""
    windows = chain.from_iterable(usage.windows.values())
    if not (usage.active_limits(now) or any(window.is_in_reserve(settings.budget) for window in windows)):
        return {}
    held = {}
    for entry in entries.values():
        if entry.status is not Status.READY or entry.premade or entry.parts:  # these start with no lead
            continue
        with suppress(TeamError):  # an unknown profile, which shows when the task is to start
            task = entry.task_to_run
            choice = settings.choose_agent(task.role or "conductor", task.agent, task.model)
            if wait := _new_lead_wait(settings, usage, choice, now):
                held[entry.id] = wait
    return held


def _new_lead_wait(settings: Settings, usage: UsageSnapshot, choice: AgentChoice, now: float) -> Wait | None:
    if has_fallback_with_quota(settings, usage, choice.profile, now):
        return None
    limit = reached_limit(usage, choice.profile, choice.model, now)
    window = reached_reserve(settings.budget, usage, choice.profile, now)
    if window and not (limit and limit.until >= window.resets_at):
        reset = clock_time(window.resets_at)
        return Wait(f"the {window.name} usage window to reset, at {reset} (reserve_percent)")
    return _limit_wait(limit) if limit else None


def _limit_wait(limit: UsageLimit) -> Wait:
    return Wait(f"the rate limit to lift, at {clock_time(limit.until)}")


def find_cycle(task_id: str, depends_on: Sequence[str], entries: Mapping[str, TaskEntry]) -> list[str]:
    """The cycle that these dependencies would give the task, as a path back to it. Empty if there is none."""
    came_from = with_dependencies(depends_on, entries, *set(Status) - {Status.CLOSED})
    if task_id not in came_from:
        return []
    path = [task_id]
    while came_from[path[-1]] != path[-1]:
        path.append(came_from[path[-1]])
    return [task_id, *reversed(path)]


def _dependency_wait(entry: TaskEntry, entries: Mapping[str, TaskEntry], circular: set[str]) -> Wait | None:
    if entry.split and not entry.parts:
        return None  # It can be planned at once. Its parts will wait for what it depends on.
    if entry.parts and (wait := wait_for_parts(entry, entries)):
        return wait
    statuses = {other: entries[other].status if other in entries else None for other in entry.task.depends_on}
    unmet = [other for other, status in statuses.items() if status is not Status.CLOSED]
    for other in unmet:
        if state := _STUCK.get(statuses[other]):
            remedies = _dependency_remedies(entry.id, other, statuses[other])
            return Wait(
                f"It depends on task {other}, which {state}.", AttentionKind.DEPENDENCY, remedies=remedies
            )
    if entry.id in circular:
        remedy = Remedy("Break it", "edit", entry.id, "--depends-on")
        facts = f"Its dependencies ({list_some(unmet)}) lead into a cycle."
        return Wait(facts, AttentionKind.DEPENDENCY, remedies=(remedy,))
    return Wait(f"task {list_some(unmet)}") if unmet else None


def _dependency_remedies(task_id: str, other: str, status: Status | None) -> tuple[Remedy, ...]:
    if status is Status.DRAFT:
        return (Remedy("Start it", "ready", other),)
    if status is Status.ABORTED:
        return Remedy("Try again", "restart", other), Remedy("Go on without it,", "close", other)
    return (Remedy("Drop it", "edit", task_id, "--depends-on"),)
