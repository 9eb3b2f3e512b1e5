"""What every part of the manager shares: the current facts, and a way to wait for them to change."""

from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

import anyio
from anyio import to_thread

from cmux_team.engine.clock import Clock
from cmux_team.engine.line import Line
from cmux_team.errors import TeamError
from cmux_team.model.run import Run
from cmux_team.model.wait import Wait
from cmux_team.store.log import log
from cmux_team.store.passed import PassedTrees
from cmux_team.store.services import ManagerRecord, save_manager
from cmux_team.store.settings import live_settings
from cmux_team.store.task_store import TaskStore
from cmux_team.store.task_sync import edit_tasks, read_tasks
from cmux_team.store.team import Team
from cmux_team.store.usage import read_usage
from cmux_team.system.tmux import Tmux

T = TypeVar("T")

# What may well work when it is tried again: a failed call, a full disk, a file that a person can mend.
PASSING = (TeamError, OSError)


class Office:
    def __init__(self, team: Team, record: ManagerRecord) -> None:
        self.team = team
        self.tmux = Tmux(team.key)
        self.clock = Clock()
        self.record = record
        self.settings = live_settings(team).settings
        self.usage = read_usage(team)
        self.store = TaskStore(team)
        self.runs: dict[str, Run] = {}
        self.passed = PassedTrees(team)
        self.base_failures: dict[tuple[str, str], str | None] = {}  # by commit and check
        self.check_seconds = 0.0  # of the last check that passed
        self.lines: defaultdict[str, Line] = defaultdict(Line)  # by base
        self.locks: defaultdict[str, anyio.Lock] = defaultdict(anyio.Lock)
        self._changed = anyio.Event()

    def announce(self) -> None:
        """Wake whatever waits. The loop does so every second too, which is what makes time pass."""
        self._changed.set()
        self._changed = anyio.Event()

    def next_change(self) -> anyio.Event:
        """Taken before a piece of work, so that a change during that work is not missed."""
        return self._changed

    async def change(self) -> None:
        await self._changed.wait()

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self.change()

    async def sleep(self, seconds: float) -> None:
        deadline = self.clock() + seconds
        await self.until(lambda: self.clock() >= deadline)

    async def reload_board(self) -> None:
        async with self.locks["board"]:
            self.store = await to_thread.run_sync(read_tasks, self.team)

    async def edit_tasks(self, change: Callable[[TaskStore], T]) -> T:
        def edit() -> tuple[TaskStore, T]:
            with edit_tasks(self.team) as store:
                return store, change(store)

        async with self.locks["board"]:
            self.store, result = await to_thread.run_sync(edit)
        self.announce()
        return result

    def log(self, event: str, **facts: object) -> None:
        log(self.team, event, **facts)

    def report(self, topic: str, trouble: Wait | None) -> None:
        """Show, or with None withdraw, something that concerns the whole team."""
        if self.record.alerts.get(topic) != trouble:
            self.record.alerts.pop(topic, None)
            if trouble:
                self.record.alerts[topic] = trouble
                self.log("trouble", topic=topic, reason=trouble.reason)
            with suppress(OSError):
                save_manager(self.team, self.record)


async def race(work: Callable[[], Awaitable[T]], interruption: Callable[[], Awaitable[object]]) -> T | None:
    """The result of `work`, or None if `interruption` returns first."""
    results: list[T] = []

    async def interrupt() -> None:
        await interruption()
        group.cancel_scope.cancel()

    try:
        async with anyio.create_task_group() as group:
            group.start_soon(interrupt)
            results.append(await work())
            group.cancel_scope.cancel()
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return results[0] if results else None
