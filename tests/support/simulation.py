"""The real manager and the real `.team/`, over fake ports and a virtual clock."""

import asyncio
import json
import os
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import anyio

from cmux_team.actions import review, tasks
from cmux_team.engine.manager import Manager
from cmux_team.engine.ports import Ports
from cmux_team.model.permissions import PERSON
from cmux_team.model.task import Premade, RunResult, Status, Task
from cmux_team.store.live import LiveTeam
from cmux_team.store.overview import read_overview
from cmux_team.store.services import ManagerRecord, manager_lock
from cmux_team.store.task_sync import edit_tasks, read_tasks
from cmux_team.store.team import Team
from tests.support.fakes import FakeExecutor, FakeRepository, FakeSession, FakeWorkspace, World
from tests.support.virtual_time import VirtualTimeLoop

IN_MEMORY = Path("/dev/shm")  # on a disk, renames would take most of the time


class Killed(BaseException):
    """Ends the manager at a write. From then on, none of its writes has any effect."""


async def _call_inline(function, *args, **options):
    await anyio.lowlevel.checkpoint()
    return function(*args)


async def _kill_no_processes(task_id):
    pass


class Simulation:
    """A killed manager is started again at once, as its pane would do."""

    def __init__(self, **settings):
        self._exits = ExitStack()
        root = self._exits.enter_context(TemporaryDirectory(dir=IN_MEMORY if IN_MEMORY.is_dir() else None))
        self.team, self.world = Team(Path(root)), World()
        self.team.tasks.mkdir(parents=True)
        self.settings = {"base_branch": "main", "check": "check", "master": False}
        self.configure(**settings)
        self.manager = None
        self.writes = self.kills = 0
        self._kill_at = None  # counts the sides of writes: before the first, after it, before the second...
        self._is_dead = self._is_closed = False
        self._exits.enter_context(patch("anyio.to_thread.run_sync", _call_inline))
        self._exits.enter_context(patch("os.fsync", lambda descriptor: None))
        self._loop = VirtualTimeLoop()
        self._scope = None
        self._main = self._loop.create_task(self._run_managers())

    def close(self):
        self._is_dead = self._is_closed = True
        self._main.cancel()
        self._loop.run_until_complete(asyncio.wait([self._main]))
        self._loop.close()
        self._exits.close()

    # What a person does.

    def configure(self, **settings):
        self.settings |= settings
        (draft := self.team.root / "team.json").write_text(json.dumps(self.settings))
        draft.replace(self.team.settings_file)

    def task(self, *turns, ready=True, **fields):
        """File a task, whose lead does these turns."""
        created = tasks.create_task(
            self.team, PERSON, title="A task", role="implementer", ready=ready, **fields
        )
        self.world.turns[created.entry.id] = turns
        return created.entry.id

    def approve(self, task_id):
        review.approve(self.team, PERSON, [task_id])

    def request(self, task_id, status):
        """Abort or restart a task. The commands would wait for its end, while the manager stands still."""
        with edit_tasks(self.team) as store:
            store.request(store[task_id], RunResult(status, by="person"))

    def revert(self, task_id, *turns):
        """As `revert-task` does, which needs git. A lead does the turns only if the work goes back."""
        landed = self.entry(task_id).deliverable.sha
        commit = self.world.commit(self.world.files(f"{landed}^"), landed)
        with edit_tasks(self.team) as store:
            entry = store.add(Task(title="Revert", role="implementer"), "", Status.READY)
            entry.premade = Premade(commit, reverts=task_id)
        self.world.turns[entry.id] = turns
        return entry.id

    def kill(self, after_writes=0.0):
        """At 0 the next write does not happen, and at 0.5 it is the last that does."""
        self._kill_at = self.writes + after_writes

    def restart(self, between=lambda: None):
        self._is_dead, self._between = True, between
        self._loop.call_soon(self._scope.cancel)
        self.run(1)

    def run(self, seconds):
        self._loop.run_until_complete(asyncio.wait([self._main], timeout=seconds))
        if self._main.done():
            self._main.result()

    def run_until(self, condition, seconds=3600):
        deadline = self.now + seconds
        while not condition():
            assert self.now < deadline, f"it never happened: {self.overview().waits}"
            self.run(2)

    def drain(self, seconds=3600):
        self.run(2)
        self.run_until(lambda: not any(entry.is_open for entry in self.live.tasks.entries.values()), seconds)

    # What a person sees.

    @property
    def now(self):
        return self._loop.time()

    def overview(self):
        return read_overview(self.team)

    def attention(self):
        return [item.kind for item in self.overview().attention]

    def entry(self, task_id):
        return read_tasks(self.team)[task_id]

    # The manager's process.

    async def _run_managers(self):
        while not self._is_closed:  # a write that is under way turns the cancellation into a kill
            self._is_dead, self._between = False, lambda: None
            record = ManagerRecord(pid=os.getpid(), tmux_socket="")
            with manager_lock(self.team, record), anyio.CancelScope() as self._scope:
                try:
                    await self._serve(record)
                except* Killed:
                    self.kills += 1
            self._between()

    async def _serve(self, record):
        world = self.world
        live = self.live = LiveTeam(self.team, record, self._write)
        ports = Ports(
            FakeRepository(world, live),
            FakeExecutor(world),
            partial(FakeWorkspace, world),
            partial(FakeSession, world, live),
            _kill_no_processes,
            upstream=None,
            open_forge=None,
        )
        async with anyio.create_task_group() as group:
            self.manager = Manager(live, ports, group)
            for run in await self.manager.scheduler.recover():
                await self.manager.start(run)
            group.start_soon(self.manager.dispatch_forever)
            while True:
                live.reload_settings()
                live.reload_usage()
                await live.reload(scan_files=False)
                live.changes.notify_all()
                await anyio.sleep(1)

    async def _write(self, function, *args):
        await anyio.lowlevel.checkpoint()
        self._die_if_due()
        result = function(*args)
        self.writes += 0.5
        self._die_if_due()
        self.writes += 0.5
        return result

    def _die_if_due(self):
        if self._kill_at is not None and self.writes >= self._kill_at:
            self._kill_at, self._is_dead = None, True
        if self._is_dead:
            raise Killed
