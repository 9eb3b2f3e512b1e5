"""The proxy's running totals, the gate that they close at a cap, and their snapshot for `status`."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from cmux_team.errors import TeamError
from cmux_team.model.spend import Spend, UsageSnapshot, local_day, reached_cap
from cmux_team.store.files import file_signature
from cmux_team.store.log import log
from cmux_team.store.routes import Route, read_routes, routes_file
from cmux_team.store.settings import live_settings
from cmux_team.store.team import Team
from cmux_team.store.usage import read_usage, write_usage
from cmux_team.trace.exchange import Exchange
from cmux_team.trace.ledger import totals

RECENT_TASKS = 200
HELD_POLL_SECONDS = 0.2
SNAPSHOT_DELAY_SECONDS = 0.02  # lets the request go first, and gathers changes into one write
IDLE_SECONDS = 1
_ANY = ("", "")  # a limit from before a crash, whose upstream and model are no longer known


class BudgetEnforcer:
    def __init__(self, team: Team) -> None:
        self._team = team
        self._usage = _restore(team)
        self._limits = {_ANY: (0.0, self._usage.limited_until)}  # (upstream, model): (since, until)
        self._in_flight: Counter[str] = Counter()
        self._routes: tuple[str, dict[str, Route]] = ("", {})
        self._changed = asyncio.Event()

    def routes(self) -> dict[str, Route]:
        if (version := file_signature(routes_file(self._team))) != self._routes[0]:
            self._routes = (version, read_routes(self._team))
        return self._routes[1]

    async def admit(self, route: Route) -> None:
        """Wait while a cap is reached. If the agent gives up first, it stays marked as held."""
        while cap := reached_cap(live_settings(self._team).settings.budget, self._usage, route.task_id):
            if self._usage.held.get(route.agent_id) != cap:
                self._usage.held[route.agent_id] = cap
                log(self._team, "request_held", agent=route.agent_id, cap=cap)
                self._changed.set()
            await asyncio.sleep(HELD_POLL_SECONDS)
        self._usage.held.pop(route.agent_id, None)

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
        usage.day_spend, usage.day = usage.today() + exchange.spend, local_day()
        if task_id:
            usage.tasks[task_id] = usage.tasks.pop(task_id, Spend()) + exchange.spend  # latest last
        if exchange.usage.tokens and not exchange.error:
            # Another model or upstream has limits of its own, and an earlier request proves nothing.
            for key in (_ANY, (exchange.route.upstream, exchange.model)):
                if key in self._limits and self._limits[key][0] < exchange.time:
                    del self._limits[key]
        self._changed.set()

    def limit(self, route: Route, model: str, until: float) -> None:
        self._limits[route.upstream, model] = (time.time(), until)
        with suppress(OSError):  # now: the manager must know before it sees the agent fail
            write_usage(self._team, self._snapshot())
        self._changed.set()

    async def publish(self) -> None:
        """Keep the snapshot current, until cancelled."""
        written = None
        while True:
            self._changed.clear()
            if (snapshot := self._snapshot()) != written:
                with suppress(OSError):  # caps bind from memory, and the next round tries again
                    await asyncio.to_thread(write_usage, self._team, snapshot)
                    written = snapshot
            with suppress(TimeoutError):
                async with asyncio.timeout(IDLE_SECONDS):
                    await self._changed.wait()
                await asyncio.sleep(SNAPSHOT_DELAY_SECONDS)

    def close(self) -> None:
        """A usage limit is forgotten, so that `stop` and `start` find out whether it has been raised."""
        self._limits.clear()
        with suppress(OSError):
            write_usage(self._team, self._snapshot())

    def _count_in_flight(self, route: Route, step: int) -> None:
        self._in_flight[route.agent_id] += step
        self._in_flight = +self._in_flight
        self.note_activity(route)
        self._changed.set()

    def _snapshot(self) -> UsageSnapshot:
        usage, routes = self._usage, self.routes().values()
        agents = {route.agent_id for route in routes}
        usage.held = {agent: cap for agent, cap in usage.held.items() if agent in agents}
        usage.last_request = {agent: at for agent, at in usage.last_request.items() if agent in agents}
        shown = {*list(usage.tasks)[-RECENT_TASKS:], *(route.task_id or "" for route in routes)}
        return UsageSnapshot(
            day=usage.day,
            day_spend=usage.day_spend,
            tasks={task_id: usage.tasks[task_id] for task_id in shown if task_id in usage.tasks},
            held=dict(usage.held),
            limited_until=max((end for _, end in self._limits.values() if end > time.time()), default=0.0),
            last_request=dict(usage.last_request),
            in_flight=sorted(self._in_flight),
        )


def _restore(team: Team) -> UsageSnapshot:
    """Spend comes from the ledger, or from the last snapshot if the ledger cannot be read."""
    usage = read_usage(team)
    try:
        tasks, days = totals(team, "task", lock_timeout=1), totals(team, "day", lock_timeout=1)
    except (TeamError, OSError) as error:
        log(team, "ledger_unreadable", reason=error)
        return usage
    usage.tasks = {total.key: total.spend for total in sorted(tasks, key=lambda t: len(t.key)) if total.key}
    usage.day = local_day()
    usage.day_spend = next((total.spend for total in days if total.key == usage.day), Spend())
    return usage
