"""The manager's copy of `.team/`: what it last read, and writes that do not block the event loop."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

import anyio
from anyio import to_thread

from cmux_team.model.task import Status, TaskEntry, TaskType
from cmux_team.model.wait import Wait
from cmux_team.store.log import log
from cmux_team.store.services import ManagerRecord, save_manager
from cmux_team.store.settings import live_settings
from cmux_team.store.task_store import TaskStore
from cmux_team.store.task_sync import edit_tasks, read_tasks
from cmux_team.store.team import Team
from cmux_team.store.usage import read_usage
from cmux_team.system.waiting import ChangeNotifier, Clock

T = TypeVar("T")


class TaskIndex:
    """What the manager asks after every change. Searching a long backlog each time would be too slow."""

    def __init__(self, store: TaskStore) -> None:
        entries = store.entries.values()
        self.assigned_or_taken = [
            entry for entry in entries if entry.status is Status.ASSIGNED or entry.taken
        ]
        self.last_edited_at = max((entry.edited_at for entry in entries), default=0)
        self.blockers: dict[str, list[TaskEntry]] = {}  # by the task that raised them
        for entry in entries:
            if entry.raised_by and entry.task.type is TaskType.BLOCKER:
                self.blockers.setdefault(entry.raised_in, []).append(entry)


class LiveTeam:
    def __init__(
        self,
        team: Team,
        record: ManagerRecord,
        run_blocking: Callable[..., Awaitable[Any]] = to_thread.run_sync,
    ) -> None:
        """Every write that waits for the disk goes through `run_blocking`, where tests kill the manager."""
        self.team, self.record = team, record
        self.clock = Clock()
        self.changes = ChangeNotifier(self.clock)
        self.settings = live_settings(team).settings
        self.usage = read_usage(team)
        self._use_tasks(TaskStore(team))
        self._run_blocking = run_blocking
        self._tasks_lock = anyio.Lock()

    def reload_settings(self) -> None:
        settings = live_settings(self.team).settings
        if settings != self.settings:
            self.settings = settings
            self.log("settings_reloaded")

    def reload_usage(self) -> None:
        self.usage = read_usage(self.team)

    def blockers(self, task_id: str) -> list[TaskEntry]:
        return self.index.blockers.get(task_id, [])

    async def reload_tasks(self) -> None:
        async with self._tasks_lock:
            self._use_tasks(await self._run_blocking(read_tasks, self.team))

    async def edit_tasks(self, change: Callable[[TaskStore], T]) -> T:
        """`change` runs in a worker thread, under the lock that commands take too."""

        def edit() -> T:
            with edit_tasks(self.team, previous=self.tasks) as store:
                result = change(store)
            self._use_tasks(store)
            return result

        async with self._tasks_lock:
            return await self.write(edit)

    async def write(self, function: Callable[..., T], *args: object) -> T:
        """Run a function that writes to `.team/`, then wake whatever waits for a change."""
        with anyio.CancelScope(shield=True):  # what has changed in memory has to reach the disk
            result: T = await self._run_blocking(function, *args)
        self.changes.notify_all()
        return result

    def log(self, event: str, **facts: object) -> None:
        log(self.team, event, **facts)

    def set_alert(self, topic: str, alert: Wait | None) -> None:
        """Show something under attention that concerns the whole team. None withdraws it."""
        if self.record.alerts.get(topic) == alert:
            return
        self.record.alerts.pop(topic, None)
        if alert:
            self.record.alerts[topic] = alert
            self.log("trouble", topic=topic, reason=alert.reason)
        self.save_record()

    def save_record(self) -> None:
        with suppress(OSError):  # on a full disk, `status` says so by itself
            save_manager(self.team, self.record)

    def _use_tasks(self, store: TaskStore) -> None:
        self.tasks, self.index = store, TaskIndex(store)
