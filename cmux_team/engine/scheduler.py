"""Owns the slots: starts ready tasks when one is free, and lends them to running tasks."""

import socket
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain

from anyio import to_thread
from msgspec.structs import replace

from cmux_team.engine.ports import Ports
from cmux_team.errors import TeamError
from cmux_team.model.agent import VERIFIER
from cmux_team.model.events import Advised, Started, after_last, of_kind
from cmux_team.model.parts import with_finished_parts
from cmux_team.model.proof import Verification
from cmux_team.model.run import Phase, Run
from cmux_team.model.schedule import find_red_bases, has_room, job_slots_in_use
from cmux_team.model.settings import Settings
from cmux_team.model.task import Status, Task, TaskEntry
from cmux_team.model.text import slug
from cmux_team.model.wait import SLOT, AttentionKind, Wait
from cmux_team.skills.discovery import find_role
from cmux_team.store import runs as records
from cmux_team.store.live import LiveTeam
from cmux_team.store.overview import plan_team
from cmux_team.store.services import base_branch
from cmux_team.store.summaries import summary_file
from cmux_team.store.task_store import TaskStore

PORTS_PER_TASK = 10
PORT_BLOCKS = range(20_000, 32_000, PORTS_PER_TASK)  # below the ports that the system hands out
SETTLE_SECONDS = 0.5  # a file that a person has just saved may be only half written
REFUSAL_SECONDS = 3.0  # until a task that could not start is tried again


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

    @contextmanager
    def slot(self, run: Run) -> Iterator[Slot]:
        """Give the run a `Slot` for as long as the block runs.

        However it ends, the slot is free afterwards.
        """
        slot = Slot(self, run.task)
        try:
            yield slot
        finally:
            del self.runs[run.id]
            slot.release()
            self.live.changes.notify_all()

    def has_room_for(self, task: Task) -> bool:
        return has_room(task, self.holders.values(), self._slots_for([*self.holders, task.id]))

    def _slots_for(self, task_ids: Iterable[str]) -> int:
        runs = (self.runs[task_id] for task_id in task_ids if task_id in self.runs)
        return self.live.settings.max_conductors + job_slots_in_use(self.live.settings, runs)

    async def recover(self) -> list[Run]:
        """The runs that an earlier manager left. Those that were at work get their slots back."""
        await self.live.reload(scan_files=True)
        runs = records.read_runs(self.live.team)
        await to_thread.run_sync(records.remove_stale_run_folders, self.live.team, runs)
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
        slots = {entry.id: Slot(self, entry.task_to_run) for entry in planned}
        try:
            due = [entry for entry in planned if entry.taken or slots[entry.id].try_acquire()]
            if due:
                branches = {entry.id: await self._choose_branch(entry) for entry in due}
                started = await live.edit_tasks(partial(self._assign_all, due, branches, refused))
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
        branch, others = (
            await self._choose_branch(self.live.tasks[task_id]),
            records.read_runs(self.live.team),
        )
        return await self.live.edit_tasks(lambda store: self._assign(store, store[task_id], branch, others))

    def unsettled_tasks(self) -> list[str]:
        now = time.time()
        if now - self.live.index.last_edited_at >= SETTLE_SECONDS:
            return []
        entries = self.live.tasks.entries.values()
        return [entry.id for entry in entries if 0 <= now - entry.edited_at < SETTLE_SECONDS]

    def _due(self, store: TaskStore, refused: dict[str, Wait]) -> list[TaskEntry]:
        live, known = self.live, self.runs.keys() | refused.keys()
        if taken := [entry for entry in live.index.taken if entry.id not in known]:
            return taken  # a person needs no slot
        at_work = [run.id for run in self.runs.values() if run.waiting is None]
        if len(at_work) >= self._slots_for(at_work):
            return []  # planning a long backlog takes time, and this runs after every change
        not_yet = dict.fromkeys([*self.unsettled_tasks(), *self.runs], Wait("a moment"))
        runs = list(self.runs.values())
        plan = plan_team(store, runs, live.settings, live.usage, live.record.pause, held=refused | not_yet)
        return [store[task_id] for task_id in plan.start]

    async def _choose_branch(self, entry: TaskEntry) -> str:
        """Choose the run's branch. That needs git, so it is done before the team's lock is taken."""
        repository = self._ports.repository
        if entry.resumes_work:
            return entry.branch
        if entry.branch and (name := await repository.archive_branch(entry.branch)):
            self.live.log("work_shelved", task=entry.id, branch=name)
        return await repository.new_branch_name(f"{entry.id}-{slug(entry.task.title)}", entry.key)

    def _assign_all(
        self, due: list[TaskEntry], branches: dict[str, str], refused: dict[str, Wait], store: TaskStore
    ) -> list[Run]:
        """Assign the tasks under the team's lock, unless a command has changed them meanwhile."""
        started: list[Run] = []
        for planned in due:
            if (entry := store[planned.id]) == planned:
                try:
                    others = [*self.runs.values(), *started]
                    started.append(self._assign(store, entry, branches[entry.id], others))
                except TeamError as error:
                    refused[entry.id] = Wait(
                        f"It cannot start: {error.facts}", AttentionKind.TASK, remedies=error.remedies
                    )
        return started

    def _assign(self, store: TaskStore, entry: TaskEntry, branch: str, others: list[Run]) -> Run:
        team, task, settings = store.team, _task_of_run(entry, store), self.live.settings
        settings.profile(task.agent or settings.agent)  # raises if there is no such profile
        base = task.base_branch or base_branch(team, settings)
        earlier = store.history.last_ended_run(task.id) if entry.assigned_at else None
        resumed = earlier if entry.resumes_work else None
        since_last_run = after_last(store.history.events(task.id, kinds=(Started, Advised)), Started)
        run = Run(
            task=task,
            key=entry.key,
            number=earlier.number + 1 if earlier else 1,
            lead=find_role(team, task.role or "conductor").name,
            base=base,
            branch=branch,
            worktree=str(records.worktrees_folder(team, settings) / task.id),
            port=_free_ports(team.key, _taken_ports(others)),
            previous_result=entry.journal,
            is_resumed=entry.resumes_work,
            may_have_landed=entry.may_have_landed,
            is_advised=bool(of_kind(since_last_run, Advised)),
            premade=entry.premade,
            started_on_red_base=base in find_red_bases(others),
            history=[(Phase.PREPARING, time.time())],
            waiting=None if task.id in self.holders else SLOT,
            answered=[blocker.id for blocker in store.blockers(task.id) if not blocker.is_open],
            before_conflict=resumed.before_conflict if resumed else None,
            merged_base=resumed.merged_base if resumed else "",
            revision=earlier.revision if earlier else 0,  # so that no number ever names two changes
        )
        if run.lead == VERIFIER:
            raise TeamError("A Verifier leads no task. Choose a role such as implementer, or none.")
        if _wants_verifier(settings, run) and not (entry.taken or entry.split):
            run.verification = Verification(port=_free_ports(team.key, _taken_ports([*others, run])))
        if resumed:  # The task's text may have changed, so each run has tests of its own.
            run.withdrawn_tests = resumed.withdrawn_tests + (
                resumed.joined_tests.files if resumed.joined_tests else ()
            )
        records.remove_run_folder(team, task.id)
        summary_file(team, task.id).unlink(missing_ok=True)
        entry.branch, entry.fresh = branch if run.is_resumed else "", False
        store.start_run(run)
        self.live.log("task_assigned", task=task.id, title=task.title)
        return run


def _task_of_run(entry: TaskEntry, store: TaskStore) -> Task:
    """A run depends on the work that it builds on, which may be in its own parts or in another task's."""
    needs = entry.needs
    if entry.split:  # It may be planned before all that it depends on is done.
        needs = tuple(each for each in needs if each in store.entries and store[each].status is Status.CLOSED)
    return replace(entry.task_to_run, depends_on=tuple(with_finished_parts(needs, store.entries)))


def _wants_verifier(settings: Settings, run: Run) -> bool:
    is_asked_for = settings.verify if run.task.verify is None else run.task.verify
    return is_asked_for and bool(settings.check_command) and not (run.task.read_only or run.premade)


def _taken_ports(runs: list[Run]) -> set[int]:
    return {run.port for run in runs} | {run.verification.port for run in runs if run.verification}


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
