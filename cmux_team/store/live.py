"""The manager's copy of the team's state: what it last read, and writes that do not block the event loop."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

import anyio
from anyio import to_thread

from cmux_team.model.events import Event
from cmux_team.model.run import Run
from cmux_team.model.task import Status, TaskEntry, TaskType
from cmux_team.model.wait import Wait
from cmux_team.store.history import History
from cmux_team.store.log import log
from cmux_team.store.services import ManagerRecord, save_manager
from cmux_team.store.settings import live_settings
from cmux_team.store.state_file import is_state_file_current
from cmux_team.store.task_store import TaskStore
from cmux_team.store.task_sync import edit_tasks, read_tasks
from cmux_team.store.team import Team
from cmux_team.store.usage import read_usage
from cmux_team.system.waiting import ChangeNotifier, Clock

T = TypeVar("T")


class TaskIndex:
    """The answers that the manager needs after every change, kept so that it need not search the backlog."""

    def __init__(self, store: TaskStore) -> None:
        entries = store.entries.values()
        self.taken = [entry for entry in entries if entry.taken and entry.status is Status.READY]
        self.assigned_count = sum(entry.status is Status.ASSIGNED for entry in entries)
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
        self.history = History(team)
        self._use_tasks(TaskStore(team))
        self._events: dict[str, list[Event]] = {}  # by task, for those that were asked for
        self._last_event = self.tasks.position.event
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

    def events(self, task_id: str) -> list[Event]:
        """All of the task's history, oldest first. The id "" gives the team's own."""
        if task_id not in self._events:
            self._events[task_id] = self.history.events(task_id)
        return self._events[task_id]

    def forget_events(self, task_id: str) -> None:
        self._events.pop(task_id, None)

    async def reload(self, *, scan_files: bool) -> None:
        """Take in what commands have written. `scan_files` looks at the task files in any case."""
        position = await to_thread.run_sync(self.history.position)
        is_current = is_state_file_current(self.team, position.version)
        if scan_files or position.version != self.tasks.position.version or not is_current:
            async with self._tasks_lock:
                self._use_tasks(await self._run_blocking(read_tasks, self.team))
        if max(position.event, self.tasks.position.event) > self._last_event:
            self._use_events(await to_thread.run_sync(self._new_events))

    async def commit(self, *events: Event, run: Run | None = None) -> None:
        """Append events, and save a run's record, in one transaction."""

        def commit() -> list[Event]:
            self.history.commit(events=events, runs=[run] if run else [])
            return self._new_events() if events else []

        self._use_events(await self.write(commit))

    async def edit_tasks(self, change: Callable[[TaskStore], T]) -> T:
        """Change the tasks. `change` runs in a worker thread, under the lock that commands take too."""

        def edit() -> tuple[T, list[Event]]:
            with edit_tasks(self.team, previous=self.tasks) as store:
                result = change(store)
            self._use_tasks(store)
            return result, self._new_events()

        async with self._tasks_lock:
            result, events = await self.write(edit)
            self._use_events(events)
        return result

    async def write(self, function: Callable[..., T], *args: object) -> T:
        """Run a function that writes to the disk, then wake whatever waits for a change."""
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

    def _new_events(self) -> list[Event]:
        return self.history.events(after=self._last_event)

    def _use_events(self, events: list[Event]) -> None:
        """Add new events to those in memory.

        Two threads may have read the same, so each is added only once.
        """
        for event in events:
            known = self._events.get(event.task_id)
            if known is not None and event.number > (known[-1].number if known else 0):
                known.append(event)
            self._last_event = max(self._last_event, event.number)

    def _use_tasks(self, store: TaskStore) -> None:
        self.tasks, self.index = store, TaskIndex(store)
