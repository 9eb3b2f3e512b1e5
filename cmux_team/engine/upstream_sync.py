"""`push`: keeps each base in step with its upstream. Nothing is forced, and no failure stops local work.

When both sides have new commits, their merge is a tree that nobody has checked. So it becomes a task,
and lands through the merge queue like any other.
"""

from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

import anyio

from cmux_team.engine.ports import Ports
from cmux_team.errors import RETRYABLE_ERRORS, TeamError
from cmux_team.model.candidate import CheckoutBlocked
from cmux_team.model.run import Run
from cmux_team.model.task import Premade, Priority, Status, Task, TaskEntry
from cmux_team.model.wait import AttentionKind, Wait
from cmux_team.store.live import LiveTeam
from cmux_team.store.services import base_branch
from cmux_team.store.task_store import TaskStore

FIRST_RETRY_SECONDS = 2.0
LONGEST_RETRY_SECONDS = 120.0


class UpstreamSync:
    def __init__(self, live: LiveTeam, ports: Ports) -> None:
        self._live, self._repository, self._upstream = live, ports.repository, ports.upstream
        self._lock = anyio.Lock()
        self._unpushed: set[str] = set()  # bases
        self._failures: defaultdict[str, int] = defaultdict(int)  # by topic: how many in a row
        self._retry_at: defaultdict[str, float] = defaultdict(float)

    @property
    def _is_on(self) -> bool:
        return self._live.settings.push and self._live.settings.delivery in ("merge", "squash")

    async def pull(self, run: Run, base_lock: anyio.Lock) -> None:
        """Take in what is new upstream, before a task starts on its base or is checked against it."""
        topic = f"fetch {run.base}"
        if not self._is_on or self._live.clock() < self._retry_at[topic]:
            return
        async with self._lock, self._reporting(topic, f"{run.base} cannot take in its upstream"):
            theirs = await self._upstream.fetch(run.base)
            if not theirs or await self._repository.branch_contains(run.base, theirs):
                return
            if not await self._upstream.contains(theirs, run.base):
                await self._file_merge_task(run.base, theirs)
                return
            async with base_lock:
                ours = await self._repository.base_sha(run)
                if await self._upstream.contains(theirs, run.base):  # a task may have landed meanwhile
                    with suppress(CheckoutBlocked):  # the task that lands next meets it too, and shows it
                        await self._repository.move_base(run, ours, theirs)

    def request_push(self, base: str) -> None:
        self._unpushed.add(base)
        self._live.changes.notify_all()

    async def push_forever(self) -> None:
        live = self._live
        while True:
            await live.changes.wait_for(lambda: self._is_on)
            self._unpushed |= _bases_with_landings(live)  # the manager before us may not have pushed them
            while self._is_on:
                changed = live.changes.next_change()
                for base in sorted(self._unpushed):
                    if live.clock() >= self._retry_at[f"push {base}"]:
                        await self._push(base)
                await changed.wait()
            for topic in self._failures:
                live.set_alert(topic, None)

    async def _push(self, base: str) -> None:
        topic = f"push {base}"
        self._unpushed.discard(base)
        async with self._reporting(topic, f"{base} cannot be pushed"):
            theirs = await self._upstream.fetch(base)
            self._succeed(f"fetch {base}")
            if theirs and await self._upstream.contains(theirs, base):
                return
            if theirs and not await self._repository.branch_contains(base, theirs):
                await self._file_merge_task(base, theirs)  # its landing asks for the next push
                if not any(entry.is_open for entry in _merge_tasks(self._live.tasks, base)):
                    raise TeamError(
                        "Its upstream has other commits, and their merge did not land. Run `git pull`."
                    )
            else:
                await self._upstream.push(base)
                self._live.log("base_pushed", base=base)
        if self._failures[topic]:
            self._unpushed.add(base)

    async def _file_merge_task(self, base: str, theirs: str) -> None:
        if not _has_merge_task(self._live.tasks, base, theirs):
            name = await self._upstream.name(base)
            await self._live.edit_tasks(partial(_add_merge_task, base, name, theirs))

    @asynccontextmanager
    async def _reporting(self, topic: str, what: str) -> AsyncIterator[None]:
        try:
            yield
        except RETRYABLE_ERRORS as error:
            delay = FIRST_RETRY_SECONDS * 2 ** min(self._failures[topic], 10)
            self._retry_at[topic] = self._live.clock() + min(delay, LONGEST_RETRY_SECONDS)
            self._failures[topic] += 1
            reason = f"{what}. Local work goes on, and this is tried again by itself.\n{error}"
            self._live.set_alert(topic, Wait(reason, AttentionKind.UPSTREAM))
        else:
            self._succeed(topic)

    def _succeed(self, topic: str) -> None:
        self._failures[topic], self._retry_at[topic] = 0, 0
        self._live.set_alert(topic, None)


def _bases_with_landings(live: LiveTeam) -> set[str]:
    """The team's own base, and that of the latest landing. An older one may have been deleted since."""
    landed = [e for e in live.tasks.entries.values() if e.deliverable and e.deliverable.kind == "merged"]
    latest = max(landed, key=lambda entry: entry.closed_at, default=None)
    if not (latest and latest.deliverable):
        return set()
    with suppress(TeamError):
        return {latest.deliverable.branch, base_branch(live.team, live.settings)}
    return {latest.deliverable.branch}


def _merge_tasks(store: TaskStore, base: str) -> list[TaskEntry]:
    premade = (entry for entry in store.entries.values() if entry.premade and not entry.premade.reverts)
    return [entry for entry in premade if entry.task.base_branch == base]


def _has_merge_task(store: TaskStore, base: str, theirs: str) -> bool:
    """One at a time. One that was given up is not filed again until the upstream moves."""
    return any(entry.is_open or entry.premade == Premade(theirs) for entry in _merge_tasks(store, base))


def _add_merge_task(base: str, name: str, theirs: str, store: TaskStore) -> None:
    if _has_merge_task(store, base, theirs):
        return
    task = Task(title=f"Merge {name}", priority=Priority.HIGH, base_branch=base, created_by="manager")
    body = (
        f"Both `{base}` and `{name}` have new commits. Merge them so that the work of both sides stays "
        f"and the check passes. This task's branch starts at `{name}`, commit {theirs}.\n"
    )
    store.add(task, body, Status.READY).premade = Premade(theirs)
