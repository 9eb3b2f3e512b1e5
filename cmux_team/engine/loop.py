"""The manager's loop: see what changed in `.team/`, pass on the mail, and start what can start."""

import time
import traceback
from collections.abc import Awaitable, Callable
from functools import partial

import anyio
import msgspec
import watchfiles
from anyio.abc import TaskGroup

from cmux_team.engine import dispatch
from cmux_team.engine.errands import ERRANDS
from cmux_team.engine.household import Household
from cmux_team.engine.job import Job
from cmux_team.engine.life import live
from cmux_team.engine.office import PASSING, Office
from cmux_team.engine.repository.wreckage import clear_wreckage
from cmux_team.engine.supervision.supervisor import Supervisor
from cmux_team.errors import TeamError
from cmux_team.model.agent import MASTER, Event, EventType
from cmux_team.model.run import Phase, Run
from cmux_team.model.schedule import plan, team_pause
from cmux_team.model.task import Status
from cmux_team.model.wait import AttentionKind, Wait
from cmux_team.store.files import file_signature
from cmux_team.store.inbox import MANAGER, InboxEntry, inbox_folder, list_inbox
from cmux_team.store.services import is_paused, save_manager
from cmux_team.store.settings import live_settings
from cmux_team.store.task_store import TaskStore
from cmux_team.store.usage import read_usage

TICK = 1.0
WATCH_STEP_MS = 14  # most of an idle manager's CPU goes to waking this often
FULL_SCAN_EVERY = 10.0  # for file systems that drop events
FILE_SETTLES = 0.5  # a file that a person has just saved may be only half there
REFUSAL_HOLDS = 3.0


class Manager:
    def __init__(self, office: Office, group: TaskGroup) -> None:
        self.office, self.team, self.group = office, office.team, group
        self.household = Household(office)
        self.jobs: dict[str, Job] = {}
        self._news = anyio.Event()
        self._next_scan = self._refused_at = 0.0
        self._tasks_stamp = ""

    async def serve(self) -> None:
        await self._recover()
        await self._guarded("mail", self._pass_on_mail)  # before anyone is taken for lost
        for duty in (self._watch, self._dispatch_forever, self.household.master.supervise):
            self.group.start_soon(duty)
        for errand in ERRANDS:
            self.group.start_soon(errand, self.office)
        self.office.record.ready = True
        save_manager(self.team, self.office.record)
        while True:
            self._news = anyio.Event()
            await self._guarded("files", self._read_files)
            await self._guarded("mail", self._pass_on_mail)
            self.office.announce()
            with anyio.move_on_after(TICK):
                await self._news.wait()

    async def _recover(self) -> None:
        runs = await self.office.edit_tasks(dispatch.recover)
        await self._guarded("recovery", partial(anyio.to_thread.run_sync, clear_wreckage, self.team, runs))
        for run in runs:
            self._begin(run)

    async def _guarded(self, topic: str, duty: Callable[[], Awaitable[None]]) -> None:
        try:
            await duty()
        except PASSING as error:
            self.office.report(topic, Wait(str(error), AttentionKind.ERROR))
            await anyio.sleep(TICK)
        else:
            self.office.report(topic, None)

    async def _watch(self) -> None:
        """Directories, since a rename replaces a file's inode. The tick covers for a watch that fails."""
        folders = (self.team.folder, self.team.tasks, inbox_folder(self.team))
        while True:
            try:
                watch = watchfiles.awatch(
                    *folders, watch_filter=None, recursive=False, step=WATCH_STEP_MS, debounce=50
                )
                async for changes in watch:
                    if any(path.startswith(f"{self.team.tasks}/") for _, path in changes):
                        self._next_scan = 0
                    self._news.set()
            except (OSError, RuntimeError) as error:
                self.office.log("watch_failed", error=error)
                await anyio.sleep(60)

    async def _read_files(self) -> None:
        office, team = self.office, self.team
        if (settings := live_settings(team).settings) != office.settings:
            office.settings, self._refused_at = settings, -REFUSAL_HOLDS
            office.log("settings_reloaded")
        office.usage = read_usage(team)
        is_stale = office.store.signature != file_signature(
            team.state_file
        ) or self._tasks_stamp != file_signature(team.tasks)
        if is_stale or office.clock() >= self._next_scan:
            self._next_scan, self._tasks_stamp = office.clock() + FULL_SCAN_EVERY, file_signature(team.tasks)
            await office.reload_board()
            drafts = {entry.id for entry in office.store.entries.values() if entry.status is Status.DRAFT}
            if lost := [each for each in self.jobs if each in drafts]:
                await office.edit_tasks(partial(dispatch.reclaim, lost))
            if any(
                not entry.signature for entry in office.store.entries.values() if entry.file and entry.is_open
            ):
                self._next_scan = 0  # git was busy, so ask again at the next tick

    async def _pass_on_mail(self) -> None:
        for letter in list_inbox(self.team):
            try:
                if letter.agent_id == MANAGER:
                    await self._receive(msgspec.json.decode(letter.path.read_bytes(), type=Event))
                elif supervisor := self._supervisor(letter):
                    supervisor.receive(letter, letter.path.read_bytes())
            except (msgspec.DecodeError, UnicodeError) as error:
                self.office.log("event_unreadable", agent=letter.agent_id, error=error)
            letter.path.unlink(missing_ok=True)

    async def _receive(self, event: Event) -> None:
        if event.type is EventType.START and await anyio.to_thread.run_sync(self.office.tmux.is_up):
            await self.household.greet_start(with_dashboard=event.text == "dashboard")

    def _supervisor(self, letter: InboxEntry) -> Supervisor | None:
        if letter.agent_id == MASTER:
            return self.household.master
        if not (job := self.jobs.get(letter.agent_id.partition("-")[0])) or job.run.phase is Phase.CLEANING:
            return None
        if letter.agent_id not in job.crew.members:
            job.crew.adopt()
        return job.crew.members.get(letter.agent_id)

    async def _dispatch_forever(self) -> None:
        while True:
            changed = self.office.next_change()
            await self._guarded("household", self.household.keep)
            await self._guarded("dispatch", self._dispatch)
            with anyio.move_on_after(FILE_SETTLES if self._unsettled(self.office.store) else None):
                await changed.wait()

    async def _dispatch(self) -> None:
        office = self.office
        is_retry = bool(office.record.refused) and office.clock() - self._refused_at > REFUSAL_HOLDS
        refused = {} if is_retry else dict(office.record.refused)
        if self._due(office.store, refused):
            for run in await office.edit_tasks(partial(self._assign, refused)):
                self._begin(run)
            self._refused_at = office.clock()
        if refused != office.record.refused:
            office.record.refused = refused
            save_manager(self.team, office.record)

    def _due(self, store: TaskStore, refused: dict[str, Wait]) -> list[str]:
        office = self.office
        assigned = [entry.id for entry in store.entries.values() if entry.status is Status.ASSIGNED]
        if orphans := [task_id for task_id in assigned if task_id not in self.jobs | refused]:
            return orphans  # run/ was deleted; their worktrees are still there
        if sum(run.waiting is None for run in office.runs.values()) >= office.settings.max_conductors:
            return []  # planning a long backlog takes time, and this runs after every change
        held = refused | store.held | dict.fromkeys([*self._unsettled(store), *self.jobs], Wait("a moment"))
        pause = team_pause(office.settings, office.usage, is_paused(self.team), time.time())
        runs = list(office.runs.values())
        return plan(store.entries, runs, slots=office.settings.max_conductors, held=held, pause=pause).start

    def _unsettled(self, store: TaskStore) -> list[str]:
        now = time.time()
        return [entry.id for entry in store.entries.values() if 0 <= now - entry.edited_at < FILE_SETTLES]

    def _assign(self, refused: dict[str, Wait], store: TaskStore) -> list[Run]:
        """Planned again under the lock, since a command may have got there first."""
        runs: list[Run] = []
        for task_id in self._due(store, refused):
            try:
                others = [*self.office.runs.values(), *runs]
                runs.append(dispatch.assign(store, store[task_id], self.office.settings, others))
            except TeamError as error:
                refused[task_id] = Wait(f"It cannot start: {error}", AttentionKind.TASK)
        return runs

    def _begin(self, run: Run) -> None:
        if run.last_time:
            self.office.base_failures.clear()  # a restart is how a person says "look again"
        self.office.runs[run.id] = run
        self.jobs[run.id] = Job(self.office, run)
        self.group.start_soon(self._live, self.jobs[run.id])

    async def _live(self, job: Job) -> None:
        """One task's exception ends that task, with a reason, and no other."""
        while True:
            try:
                await live(job)
                break
            except Exception as error:  # noqa: BLE001
                self.office.log("task_error", task=job.run.id, error=repr(error))
                traceback.print_exc()
                if job.run.phase is Phase.CLEANING:
                    await anyio.sleep(FULL_SCAN_EVERY)
                else:
                    job.run.phase = job.give_up(f"A bug in cmux-team stopped it: {error!r}")
        del self.jobs[job.run.id], self.office.runs[job.run.id]
        self.office.announce()
