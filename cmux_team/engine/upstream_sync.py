"""`push`: keeps each base in step with its upstream. Nothing is forced, and no failure stops local work.

When both sides have new commits, their merge is a tree that nobody has checked. So it becomes a task,
and passes the gates like any other.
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
from cmux_team.model.task import NOTHING, Premade, Priority, RunResult, Status, Task, TaskEntry
from cmux_team.model.times import BackOff
from cmux_team.model.wait import AttentionKind, Wait
from cmux_team.store.live import LiveTeam
from cmux_team.store.services import base_branch
from cmux_team.store.task_store import TaskStore

RETRY = BackOff(2, 120)
# After this many merges with no push between them, a person is told, and the wait for the next one doubles.
MERGES_BEFORE_ATTENTION = 3
NEXT_MERGE = BackOff(60, 1800)


class UpstreamSync:
    def __init__(self, live: LiveTeam, ports: Ports) -> None:
        self._live, self._repository, self._upstream = live, ports.repository, ports.upstream
        self._lock = anyio.Lock()
        self._unpushed: set[str] = set()  # bases
        self._waiting_for_merge: set[str] = set()  # bases, which are looked at again however it ends
        self._failures: defaultdict[str, int] = defaultdict(int)  # by topic: how many in a row
        self._retry_at: defaultdict[str, float] = defaultdict(float)
        self._merges: defaultdict[str, list[float]] = defaultdict(list)  # by base: when, since its last push

    @property
    def _is_on(self) -> bool:
        return self._live.settings.push and self._live.settings.delivery in ("merge", "squash")

    async def pull(self, run: Run, base_lock: anyio.Lock) -> None:
        """Take in what is new upstream, before a task starts on its base or is checked against it."""
        topic = f"fetch {run.base}"
        if not self._is_on or self._live.clock() < self._retry_at[topic]:
            return
        async with self._lock, self._reporting(topic, f"{run.base} cannot take in its upstream"):
            theirs, branch = await self._fetch(run.base), f"refs/heads/{run.base}"
            if await self._repository.branch_contains(run.base, theirs):
                return
            if not await self._upstream.contains(theirs, branch):
                await self._file_merge_task(run.base, theirs)
                return
            async with base_lock:
                ours = await self._repository.base_sha(run)
                if await self._upstream.contains(theirs, ours):  # a task may have landed meanwhile
                    with suppress(CheckoutBlocked):  # the task that lands next meets it too, and shows it
                        await self._repository.move_base(run, ours, theirs)

    def request_push(self, base: str) -> None:
        self._unpushed.add(base)
        self._retry_at[f"push {base}"] = 0  # the sooner it goes, the less likely the upstream has moved
        self._live.changes.notify_all()

    async def push_forever(self) -> None:
        live = self._live
        while True:
            await live.changes.wait_for(lambda: self._is_on)
            self._unpushed |= _bases_with_landings(live)  # the manager before us may not have pushed them
            while self._is_on:
                changed = live.changes.next_change()
                merged = {base for base in self._waiting_for_merge if not _is_merging(live.tasks, base)}
                self._waiting_for_merge -= merged
                self._unpushed |= merged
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
            theirs = await self._fetch(base)
            self._succeed(f"fetch {base}")
            if await self._upstream.contains(theirs, f"refs/heads/{base}"):
                self._merges[base].clear()
            elif await self._repository.branch_contains(base, theirs):
                await self._upstream.push(base, theirs)
                self._merges[base].clear()
                self._live.log("base_pushed", base=base)
            else:
                await self._merge_before_push(base, theirs)
                self._waiting_for_merge.add(base)
        if self._failures[topic]:
            self._unpushed.add(base)

    async def _fetch(self, base: str) -> str:
        """Fetch the upstream.

        Nothing that a force-push has purged may be merged into the base, or stay in it.
        """
        open_merges = [entry for entry in _merge_tasks(self._live.tasks, base) if entry.is_open]
        theirs = await self._upstream.fetch(base)
        for entry in open_merges:
            if entry.premade and not await self._upstream.contains(theirs, entry.premade.commit):
                await self._live.edit_tasks(partial(_withdraw_merge_task, entry.id))
        await self._upstream.refuse_purged(base)
        return theirs

    async def _merge_before_push(self, base: str, theirs: str) -> None:
        earlier = len(self._merges[base])
        await self._file_merge_task(base, theirs)
        if not _is_merging(self._live.tasks, base) and _has_merge_task(self._live.tasks, base, theirs):
            raise TeamError("Its upstream has other commits, and their merge did not land. Run `git pull`.")
        if earlier >= MERGES_BEFORE_ATTENTION:
            raise TeamError(
                "Its upstream moves faster than a merge of it can be checked, so merges come less often.\n"
                'Run `git pull && git push` yourself, make "check" quicker, or set "delivery" to "pr".'
            )

    async def _file_merge_task(self, base: str, theirs: str) -> None:
        if not _has_merge_task(self._live.tasks, base, theirs) and self._is_merge_due(base):
            name = await self._upstream.name(base)
            if await self._live.edit_tasks(partial(_add_merge_task, base, name, theirs)):
                self._merges[base].append(self._live.clock())

    def _is_merge_due(self, base: str) -> bool:
        if (extra := len(self._merges[base]) - MERGES_BEFORE_ATTENTION) < 0:
            return True
        return self._live.clock() >= self._merges[base][-1] + NEXT_MERGE.delay(extra)

    @asynccontextmanager
    async def _reporting(self, topic: str, what: str) -> AsyncIterator[None]:
        try:
            yield
        except RETRYABLE_ERRORS as error:
            self._retry_at[topic] = self._live.clock() + RETRY.delay(self._failures[topic])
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
    return [
        entry
        for entry in store.entries.values()
        if entry.is_upstream_merge and entry.task.base_branch == base
    ]


def _is_merging(store: TaskStore, base: str) -> bool:
    return any(entry.is_open for entry in _merge_tasks(store, base))


def _has_merge_task(store: TaskStore, base: str, theirs: str) -> bool:
    """Whether a task to merge this upstream exists. One that was given up counts until the upstream moves."""
    return any(entry.is_open or entry.premade == Premade(theirs) for entry in _merge_tasks(store, base))


def _add_merge_task(base: str, name: str, theirs: str, store: TaskStore) -> bool:
    if _has_merge_task(store, base, theirs):
        return False
    task = Task(title=f"Merge {name}", priority=Priority.HIGH, base_branch=base, created_by="manager")
    body = (
        f"Both `{base}` and `{name}` have new commits. Merge them so that the work of both sides stays "
        f"and the check passes. This task's branch starts at `{name}`, commit {theirs}.\n"
        "The task's own change, which a review is shown, is what differs from git's own merge.\n"
    )
    store.add(task, body, Status.READY).premade = Premade(theirs)
    return True


def _withdraw_merge_task(task_id: str, store: TaskStore) -> None:
    if (entry := store[task_id]).is_open and not entry.requested_result:
        journal = "A force-push took its commit off the upstream, so it is not merged."
        store.request(entry, RunResult(Status.CLOSED, journal, NOTHING))
