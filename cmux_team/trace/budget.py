"""Adds up spend, holds requests at a cap, tracks usage limits and windows, and publishes a snapshot."""

import asyncio
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from cmux_team.errors import TeamError
from cmux_team.model.agent import Loop
from cmux_team.model.spend import (
    LastReply,
    Spend,
    UsageLimit,
    UsageSnapshot,
    UsageWindow,
    local_day,
    reached_cap,
)
from cmux_team.store.files import file_signature
from cmux_team.store.log import log
from cmux_team.store.routes import Route, read_routes, routes_file
from cmux_team.store.settings import live_settings
from cmux_team.store.team import Team
from cmux_team.store.usage import read_usage, write_usage
from cmux_team.trace.exchange import Exchange
from cmux_team.trace.ledger import totals

RECENT_TASKS = 200  # how many finished tasks the snapshot shows
HELD_POLL_SECONDS = 0.2
SNAPSHOT_DELAY_SECONDS = 0.02  # lets the request go first, and gathers several changes into one write
IDLE_SECONDS = 1


class BudgetEnforcer:
    """Holds requests at a cap. It works from memory, so caps bind even while the store cannot be written."""

    def __init__(self, team: Team) -> None:
        self._team = team
        self._usage = _restore(team)
        self._limits = self._usage.active_limits(time.time())
        self._agents_with_known_model = set(self._usage.last_request)
        self._in_flight: Counter[str] = Counter()
        self._routes: dict[str, Route] = {}
        self._routes_signature = ""
        self._changed = asyncio.Event()
        self._write_lock = threading.Lock()
        self._written_at = 0  # when the snapshot on disk was taken

    def routes(self) -> dict[str, Route]:
        signature = file_signature(routes_file(self._team))
        if signature != self._routes_signature:
            self._routes = read_routes(self._team)
            self._routes_signature = signature
        return self._routes

    async def wait_for_budget(self, route: Route) -> None:
        """Wait while a cap is reached. If the wait is cancelled, the agent stays marked as held."""
        while cap := self.reached_cap(route):
            if self._usage.held.get(route.agent_id) != cap:
                self._usage.held[route.agent_id] = cap
                log(self._team, "request_held", agent=route.agent_id, cap=cap)
                self._changed.set()
            await asyncio.sleep(HELD_POLL_SECONDS)
        self._usage.held.pop(route.agent_id, None)

    def reached_cap(self, route: Route) -> str | None:
        budget = live_settings(self._team).settings.budget
        return reached_cap(budget, self._usage, route.task_id)

    @contextmanager
    def in_flight(self, route: Route) -> Iterator[None]:
        self._count_in_flight(route, +1)
        try:
            yield
        finally:
            self._count_in_flight(route, -1)

    def note_activity(self, route: Route) -> None:
        self._usage.last_request[route.agent_id] = time.time()

    def charge(self, exchange: Exchange) -> None:
        usage, task_id = self._usage, exchange.route.task_id
        usage.day_spend = usage.today() + exchange.spend
        usage.day = local_day()
        if task_id:
            spent = usage.tasks.pop(task_id, Spend())  # popped, so that the most recent task comes last
            usage.tasks[task_id] = spent + exchange.spend
        self._learn_model(exchange)
        if exchange.usage.tokens and not exchange.error:
            self._limits = [limit for limit in self._limits if not _has_lifted(limit, exchange)]
        self._changed.set()

    def add_limit(self, route: Route, limit: UsageLimit) -> None:
        limit = replace(limit, account=route.account, upstream=route.upstream, since=time.time())
        others = [old for old in self._limits if _scope(old) != _scope(limit)]
        self._limits = [*others, limit]
        self._write_now()  # the manager must know of the limit before it sees the agent fail
        self._changed.set()

    def note_windows(self, route: Route, windows: list[UsageWindow]) -> None:
        """Keep the latest measurement of each window. A long reply may end after one that began later."""
        if windows:
            known = [*self._usage.windows.get(route.account, ()), *windows]
            latest = {window.name: window for window in sorted(known, key=lambda window: window.measured_at)}
            self._usage.windows[route.account] = sorted(latest.values(), key=lambda window: window.name)
            self._changed.set()

    def forget_windows(self, route: Route) -> None:
        if self._usage.windows.pop(route.account, None):
            self._changed.set()

    def note_reply(self, route: Route, reply: LastReply | None) -> None:
        """Remember the agent's last reply. None means that the agent goes on, so it has no last reply."""
        earlier = self._usage.last_reply.pop(route.agent_id, None)
        if reply:
            self._usage.last_reply[route.agent_id] = reply
        if reply or earlier:
            self._write_now()  # the manager must know of it before it sees the turn end

    def note_loop(self, route: Route, loop: Loop | None) -> None:
        """None means that the agent is in no loop, or has found its way out."""
        self._usage.loops.pop(route.agent_id, None)
        if loop:
            self._usage.loops[route.agent_id] = loop
        self._changed.set()

    async def publish(self) -> None:
        """Keep the snapshot on disk up to date, until cancelled."""
        written = None
        while True:
            self._changed.clear()
            snapshot = self._snapshot()
            if snapshot != written:
                with suppress(OSError):  # the next round tries again
                    await asyncio.to_thread(self._write, snapshot, time.monotonic_ns())
                    written = snapshot
            with suppress(TimeoutError):
                async with asyncio.timeout(IDLE_SECONDS):
                    await self._changed.wait()
                await asyncio.sleep(SNAPSHOT_DELAY_SECONDS)

    def close(self) -> None:
        """Write the last snapshot without the usage limits, so that a restart finds out if one was raised."""
        self._limits = []
        self._write_now()

    def _write_now(self) -> None:
        with suppress(OSError):
            self._write(self._snapshot(), time.monotonic_ns())

    def _write(self, snapshot: UsageSnapshot, taken_at: int) -> None:
        with self._write_lock:
            if taken_at >= self._written_at:  # a slow thread must not put an older snapshot back
                write_usage(self._team, snapshot)
                self._written_at = taken_at

    def _learn_model(self, exchange: Exchange) -> None:
        """Note which model the agent really uses: that of its first request with tools.

        Side requests, such as one for a title, have no tools. Subagents come later.
        """
        route = exchange.route
        if route.agent_id not in self._agents_with_known_model and exchange.has_tools:
            self._agents_with_known_model.add(route.agent_id)
            self._usage.resolved_models.setdefault(route.account, {})[route.model] = exchange.model

    def _count_in_flight(self, route: Route, step: int) -> None:
        self._in_flight[route.agent_id] += step
        if not self._in_flight[route.agent_id]:
            del self._in_flight[route.agent_id]
        self.note_activity(route)
        self._changed.set()

    def _snapshot(self) -> UsageSnapshot:
        """Copy the state for writing. Ended agents and limits are left out, and forgotten here too."""
        usage, routes = self._usage, self.routes().values()
        agents = {route.agent_id for route in routes}
        usage.held = {agent: cap for agent, cap in usage.held.items() if agent in agents}
        usage.last_request = {agent: at for agent, at in usage.last_request.items() if agent in agents}
        usage.last_reply = {agent: reply for agent, reply in usage.last_reply.items() if agent in agents}
        usage.loops = {agent: loop for agent, loop in usage.loops.items() if agent in agents}
        self._agents_with_known_model &= agents
        self._limits = [limit for limit in self._limits if limit.until > time.time()]
        recent_tasks = list(usage.tasks)[-RECENT_TASKS:]
        running_tasks = [route.task_id for route in routes if route.task_id and route.task_id in usage.tasks]
        return UsageSnapshot(
            day=usage.day,
            day_spend=usage.day_spend,
            tasks={task_id: usage.tasks[task_id] for task_id in (*recent_tasks, *running_tasks)},
            held=dict(usage.held),
            limited_until=max((limit.until for limit in self._limits), default=0.0),
            last_request=dict(usage.last_request),
            last_reply=dict(usage.last_reply),
            loops=dict(usage.loops),
            in_flight=sorted(self._in_flight),
            limits=list(self._limits),
            windows=dict(usage.windows),
            resolved_models={account: dict(models) for account, models in usage.resolved_models.items()},
        )


def _scope(limit: UsageLimit) -> tuple[str, ...]:
    return limit.account, limit.upstream, limit.model, limit.family


def _has_lifted(limit: UsageLimit, success: Exchange) -> bool:
    """Whether this success shows that the limit has ended.

    The limit has to cover it, and to be older than it.
    """
    return (
        limit.since < success.time
        and limit.upstream in ("", success.route.upstream)
        and limit.covers(success.route.account, success.model)
    )


def _restore(team: Team) -> UsageSnapshot:
    """Read spend from the ledger, or from the last snapshot if the ledger cannot be read."""
    usage = read_usage(team)
    try:
        tasks = totals(team, "task", lock_timeout=1)
        days = totals(team, "day", lock_timeout=1)
    except (TeamError, OSError) as error:
        log(team, "ledger_unreadable", reason=error)
        return usage
    tasks.sort(key=lambda total: len(total.key))  # 999 before 1000
    usage.tasks = {total.key: total.spend for total in tasks if total.key}
    usage.day = local_day()
    usage.day_spend = sum((total.spend for total in days if total.key == usage.day), Spend())
    return usage
