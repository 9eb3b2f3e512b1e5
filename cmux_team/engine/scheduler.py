"""Owns the slots: starts ready tasks when one is free, and lends them to running tasks."""

import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain

from msgspec.structs import replace

from cmux_team.engine.ports import Ports
from cmux_team.errors import TeamError
from cmux_team.model.run import BRANCH_PREFIX, RUN_FORMAT, Phase, Run
from cmux_team.model.schedule import find_red_bases, has_room
from cmux_team.model.task import Status, Task, TaskEntry
from cmux_team.model.text import slug
from cmux_team.model.wait import SLOT, AttentionKind, Wait
from cmux_team.skills.roles import find_role
from cmux_team.store import runs as records
from cmux_team.store.files import atomic_write
from cmux_team.store.live import LiveTeam
from cmux_team.store.overview import plan_team
from cmux_team.store.services import base_branch
from cmux_team.store.summaries import summary_file
from cmux_team.store.task_files import read_task_file
from cmux_team.store.task_store import TaskStore

PORTS_PER_TASK = 10
PORT_BLOCKS = range(20_000, 32_000, PORTS_PER_TASK)  # below the ports that the system hands out
SETTLE_SECONDS = 0.5  # a file that a person has just saved may be only half written
REFUSAL_SECONDS = 3.0  # until a task that could not start is tried again
RECORD_LOST = "Its record under .team/run/ was lost or damaged, so its lead was started again."


class Slot:
    """One task's right to work. It is given back while the task waits."""

    def __init__(self, scheduler: "Scheduler", task: Task) -> None:
        self._scheduler, self._task = scheduler, task

    @property
    def is_held(self) -> bool:
        return self._task.id in self._scheduler.holders

    def try_acquire(self) -> bool:
        if not self.is_held and self._scheduler.has_room_for(self._task):
            self._scheduler.holders[self._task.id] = self._task
        return self.is_held

    def release(self) -> None:
        if self._scheduler.holders.pop(self._task.id, None):
            self._scheduler.live.changes.notify_all()


class Scheduler:
    def __init__(self, live: LiveTeam, ports: Ports) -> None:
        self.live, self._ports = live, ports
        self.runs: dict[str, Run] = {}
        self.holders: dict[str, Task] = {}  # only a `Slot` changes it
        self._refusals_expire_at = 0.0
        self._branch_prefix = BRANCH_PREFIX

    @contextmanager
    def slot(self, run: Run) -> Iterator[Slot]:
        """For as long as the task runs. However it ends, its slot is free afterwards."""
        slot = Slot(self, run.task)
        try:
            yield slot
        finally:
            del self.runs[run.id]
            slot.release()
            self.live.changes.notify_all()

    def has_room_for(self, task: Task) -> bool:
        return has_room(task, self.holders.values(), self.live.settings.max_conductors)

    async def recover(self) -> list[Run]:
        """The runs that an earlier manager left. Those that were at work get their slots back."""
        runs = await self.live.edit_tasks(_recover_runs)
        for run in runs:
            self.runs[run.id] = run
            if run.waiting is None:
                Slot(self, run.task).try_acquire()
        return runs

    async def start_due_tasks(self) -> list[Run]:
        live = self.live
        refused = dict(live.record.refused) if live.clock() < self._refusals_expire_at else {}
        started: list[Run] = []
        planned = [replace(entry) for entry in self._due(live.tasks, refused)]
        slots = {entry.id: Slot(self, entry.task) for entry in planned}
        try:
            due = [entry for entry in planned if _starts_without_slot(entry) or slots[entry.id].try_acquire()]
            if due:
                await self._prepare_to_assign(due)
                started = await live.edit_tasks(partial(self._assign_all, due, refused))
                self.runs |= {run.id: run for run in started}
                self._refusals_expire_at = live.clock() + REFUSAL_SECONDS
        finally:
            for task_id in slots.keys() - self.runs.keys():
                slots[task_id].release()
        if refused != live.record.refused:
            live.record.refused = refused
            live.save_record()
        return started

    async def assign_now(self, task_id: str) -> Run:
        """Give a task its record, whatever is ahead of it."""
        await self._prepare_to_assign([self.live.tasks[task_id]])
        others = records.read_runs(self.live.team)[0]
        return await self.live.edit_tasks(lambda store: self._assign(store, store[task_id], others))

    def unsettled_tasks(self) -> list[str]:
        now = time.time()
        if now - self.live.index.last_edited_at >= SETTLE_SECONDS:
            return []
        entries = self.live.tasks.entries.values()
        return [entry.id for entry in entries if 0 <= now - entry.edited_at < SETTLE_SECONDS]

    async def restore_lost_statuses(self) -> None:
        entries = self.live.tasks.entries
        running = [entries[run.id] for run in self.runs.values() if not run.result and run.id in entries]
        if lost := [entry.id for entry in running if entry.status in (Status.DRAFT, Status.READY)]:
            await self.live.edit_tasks(partial(_restore_statuses, lost))

    def _due(self, store: TaskStore, refused: dict[str, Wait]) -> list[TaskEntry]:
        live, known = self.live, self.runs.keys() | refused.keys()
        if urgent := [entry for entry in live.index.assigned_or_taken if entry.id not in known]:
            return urgent  # an assigned one has lost its record, and its worktree is still there
        if sum(run.waiting is None for run in self.runs.values()) >= live.settings.max_conductors:
            return []  # planning a long backlog takes time, and this runs after every change
        not_yet = dict.fromkeys([*self.unsettled_tasks(), *self.runs], Wait("a moment"))
        runs = list(self.runs.values())
        plan = plan_team(store, runs, live.settings, live.usage, live.record.pause, held=refused | not_yet)
        return [store[task_id] for task_id in plan.start]

    async def _prepare_to_assign(self, due: list[TaskEntry]) -> None:
        """What needs git or takes time, and so is done before the team's lock is taken."""
        self._branch_prefix = await self._ports.repository.branch_prefix()
        for entry in due:
            if entry.status is Status.ASSIGNED:
                await self._ports.kill_processes(entry.id)  # or two leads would share one worktree
            if (
                entry.fresh
                and entry.branch
                and (name := await self._ports.repository.archive_branch(entry.branch))
            ):
                self.live.log("work_shelved", task=entry.id, branch=name)

    def _assign_all(self, due: list[TaskEntry], refused: dict[str, Wait], store: TaskStore) -> list[Run]:
        """Under the team's lock. A command may have changed a task since it was found to be due."""
        started: list[Run] = []
        for planned in due:
            if (entry := store.entries.get(planned.id)) == planned and entry:
                try:
                    started.append(self._assign(store, entry, [*self.runs.values(), *started]))
                except TeamError as error:
                    refused[entry.id] = Wait(f"It cannot start: {error}", AttentionKind.TASK)
        return started

    def _assign(self, store: TaskStore, entry: TaskEntry, others: list[Run]) -> Run:
        """The record is written before the status, so that an assigned task always has one."""
        team, task, settings = store.team, entry.task, self.live.settings
        settings.profile(task.agent or settings.agent)  # raises if there is no such profile
        body = read_task_file(team, entry.file).body if entry.id not in store.missing else ""
        is_orphan = entry.status is Status.ASSIGNED
        if entry.fresh:
            entry.branch, entry.fresh = "", False
        base = task.base_branch or base_branch(team, settings)
        run = Run(
            format=RUN_FORMAT,
            task=task,
            lead=find_role(team, task.role or "conductor").name,
            base=base,
            branch=entry.branch or f"{self._branch_prefix}{task.id}-{slug(task.title)}",
            worktree=str(records.worktrees_folder(team, settings) / task.id),
            port=_free_ports(team.key, {other.port for other in others}),
            previous_result=RECORD_LOST if is_orphan else entry.journal,
            is_resumed=is_orphan or bool(entry.branch),
            may_have_landed=is_orphan or team.output(task.id).exists(),
            advice=entry.advice,
            premade=entry.premade,
            started_on_red_base=base in find_red_bases(others),
            history=[(Phase.PREPARING, time.time())],
            waiting=None if task.id in self.holders else SLOT,
            notes=[RECORD_LOST] if is_orphan else [],
            answered=[blocker.id for blocker in store.blockers(task.id) if not blocker.is_open],
            # A number that a person was shown in an earlier run must never name a change of this one.
            revision=int(time.time()) if entry.assigned_at else 0,
        )
        records.remove_run(team, task.id)
        summary_file(team, task.id).unlink(missing_ok=True)
        atomic_write(records.task_text_path(team, task.id), body)
        records.save_run(team, run)
        if not is_orphan:
            entry.move(Status.ASSIGNED)
        self.live.log("task_assigned", task=task.id, title=task.title)
        return run


def _starts_without_slot(entry: TaskEntry) -> bool:
    """A person needs none. An orphan gets its record first, so that `status` can say what it waits for."""
    return entry.taken or entry.status is Status.ASSIGNED


def restore_assigned_status(entry: TaskEntry) -> None:
    """A task that has a run is a draft only if task-state.json was lost, or an older one was put back."""
    if entry.status is Status.DRAFT:
        entry.move(Status.READY)
    if entry.status is Status.READY:
        entry.move(Status.ASSIGNED)


def _restore_statuses(task_ids: list[str], store: TaskStore) -> None:
    for task_id in task_ids:
        restore_assigned_status(store[task_id])


def _recover_runs(store: TaskStore) -> list[Run]:
    """A run with a damaged record is dropped. Its task then starts again in the same worktree."""
    team, recovered = store.team, []
    for run in records.read_runs(team)[0]:
        entry = store.entries.get(run.id)
        is_restarting = entry and run.result and entry.status is Status.READY
        if entry and run.phase is not Phase.PREPARING and not is_restarting:
            restore_assigned_status(entry)
        if not entry or entry.status is not Status.ASSIGNED:
            records.remove_run(team, run.id)
        elif run.result or not records.has_damaged_agent(team, run.id):
            recovered.append(run)
    return recovered


def _free_ports(team_key: str, taken: set[int]) -> int:
    start = int(team_key, 16) % len(PORT_BLOCKS)  # so that two teams seldom want the same ones
    for first in chain(PORT_BLOCKS[start:], PORT_BLOCKS[:start]):
        if first not in taken and all(map(_is_free, range(first, first + PORTS_PER_TASK))):
            return first
    raise TeamError("There are no ten free ports in a row between 20000 and 32000. End some servers.")


def _is_free(port: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True
