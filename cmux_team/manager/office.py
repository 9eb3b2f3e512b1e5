"""What every part of the manager shares: the current facts, and a way to wait for them to change."""

from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

import anyio
from anyio import to_thread

from cmux_team.errors import TeamError
from cmux_team.manager.clock import Clock
from cmux_team.manager.line import Line
from cmux_team.model.run import Run
from cmux_team.model.wait import Wait
from cmux_team.store.board import Board
from cmux_team.store.intake import edit_board, read_board
from cmux_team.store.log import log
from cmux_team.store.meter import read_meter
from cmux_team.store.passed import PassedTrees
from cmux_team.store.services import ManagerRecord, save_manager
from cmux_team.store.settings import live_settings
from cmux_team.store.team import Team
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
        self.meter = read_meter(team)
        self.board = Board(team)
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
            self.board = await to_thread.run_sync(read_board, self.team)

    async def edit_board(self, change: Callable[[Board], T]) -> T:
        def edit() -> tuple[Board, T]:
            with edit_board(self.team) as board:
                return board, change(board)

        async with self.locks["board"]:
            self.board, result = await to_thread.run_sync(edit)
        self.announce()
        return result

    def log(self, event: str, **facts: object) -> None:
        log(self.team, event, **facts)

    def report(self, topic: str, trouble: Wait | None) -> None:
        """Show, or with None withdraw, something that concerns the whole team."""
        if self.record.troubles.get(topic) != trouble:
            self.record.troubles.pop(topic, None)
            if trouble:
                self.record.troubles[topic] = trouble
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
