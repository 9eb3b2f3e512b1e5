"""How the manager's coroutines wait: for time to pass, for a condition, or for the first of two things."""

from collections.abc import Awaitable, Callable, Coroutine
from functools import partial, wraps
from typing import ParamSpec, TypeVar

import anyio
from anyio import to_thread

P = ParamSpec("P")
T = TypeVar("T")

LONGEST_STEP = 5.0


class Clock:
    """Seconds for which the manager has been awake. Time-outs do not count a sleeping laptop's hours.

    It is read every second, so a longer gap means that we were not running. It follows the event
    loop's time, which tests replace.
    """

    def __init__(self) -> None:
        self._last = anyio.current_time()
        self._now = 0.0

    def __call__(self) -> float:
        now = anyio.current_time()
        self._now += min(now - self._last, LONGEST_STEP)
        self._last = now
        return self._now


class ChangeNotifier:
    """A condition variable. The manager also notifies it every second, so conditions may read the clock."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._changed = anyio.Event()

    def notify_all(self) -> None:
        self._changed.set()
        self._changed = anyio.Event()

    def next_change(self) -> anyio.Event:
        """Take it before a piece of work and wait for it afterwards, to miss no change in between."""
        return self._changed

    async def wait_for(self, condition: Callable[[], object], seconds: float | None = None) -> None:
        """Returns when the condition is true, or after this many seconds."""
        deadline = None if seconds is None else self._clock() + seconds
        while not condition() and (deadline is None or self._clock() < deadline):
            await self._changed.wait()

    async def sleep(self, seconds: float) -> None:
        await self.wait_for(lambda: False, seconds)


async def run_until_interrupted(
    work: Callable[[], Awaitable[T]], interruption: Callable[[], Awaitable[object]]
) -> T | None:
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


def in_thread(function: Callable[P, T]) -> Callable[P, Coroutine[None, None, T]]:
    """Makes a blocking function awaitable. A cancelled caller still waits for it to finish."""

    @wraps(function)
    async def call(*args: P.args, **options: P.kwargs) -> T:
        return await to_thread.run_sync(partial(function, *args, **options))

    return call
