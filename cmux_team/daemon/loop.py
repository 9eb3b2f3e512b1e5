"""The manager's main loop: recovers, starts the engine, and passes on to it what changes in `.team/`."""

from contextlib import suppress
from functools import partial
from pathlib import Path

import anyio
import msgspec
import watchfiles
from anyio import to_thread
from anyio.abc import TaskGroup

from cmux_team.adapters.agents.session import Panes
from cmux_team.adapters.executors.local import stop_leftover_jobs
from cmux_team.adapters.workspace.recovery import forget_copied_runs, repair_repository
from cmux_team.adapters.workspace.shared_git_folder import shared_git_folder
from cmux_team.daemon.notify import notify_forever
from cmux_team.daemon.services import ServiceSupervisor
from cmux_team.daemon.wiring import real_ports
from cmux_team.engine.manager import Manager, try_or_alert
from cmux_team.model.agent import MASTER, AgentEvent, EventType
from cmux_team.store.files import file_signature
from cmux_team.store.inbox import MANAGER, InboxEntry, inbox_folder, list_inbox
from cmux_team.store.live import LiveTeam
from cmux_team.store.services import ManagerRecord, note_manager_alive
from cmux_team.store.team import Team

TICK_SECONDS = 1.0
WATCH_STEP_MS = 14  # most of an idle manager's CPU goes to waking this often
FULL_SCAN_SECONDS = 10.0  # for file systems that drop events
GIT_FOLDER_SECONDS = 0.2  # between two looks at the hooks and the configuration, in a busy team
THREADS = 256  # each task's git and tmux calls block one, and a call that hangs must not stop the rest


async def serve(team: Team, record: ManagerRecord) -> None:
    to_thread.current_default_thread_limiter().total_tokens = THREADS
    async with anyio.create_task_group() as group:
        await Daemon(LiveTeam(team, record), group).serve()


class Daemon:
    def __init__(self, live: LiveTeam, group: TaskGroup) -> None:
        self._live, self._group = live, group
        panes = Panes(live)
        self._ports = real_ports(live, panes)
        self._manager = Manager(live, self._ports, group)
        self._services = ServiceSupervisor(live, panes, self._manager.scheduler)
        self._wakeup = anyio.Event()
        self._next_scan = 0.0
        self._tasks_signature = ""

    async def serve(self) -> None:
        live, group = self._live, self._group
        with suppress(OSError):  # on a full disk, `status` says so by itself
            note_manager_alive(live.team, is_new=True)
        await self._recover()
        group.start_soon(self._guard_git_folder)
        group.start_soon(self._watch_files)
        group.start_soon(self._manager.dispatch_forever)
        group.start_soon(self._services.run_forever)
        group.start_soon(notify_forever, live)
        group.start_soon(self._sync_with_forge)
        await try_or_alert(live, "inbox", self._dispatch_events)
        live.record.ready = True
        live.save_record()
        while True:
            self._wakeup = anyio.Event()
            await try_or_alert(live, "files", self._read_files)
            await try_or_alert(live, "inbox", self._dispatch_events)
            live.changes.notify_all()
            with anyio.move_on_after(TICK_SECONDS):
                await self._wakeup.wait()

    async def _recover(self) -> None:
        team = self._live.team
        await to_thread.run_sync(forget_copied_runs, team)
        await try_or_alert(
            self._live, "git folder", partial(to_thread.run_sync, shared_git_folder(team).look)
        )
        runs = await self._manager.scheduler.recover()
        await to_thread.run_sync(stop_leftover_jobs, team)
        await try_or_alert(self._live, "recovery", partial(to_thread.run_sync, repair_repository, team, runs))
        for run in runs:
            await self._manager.start(run)

    async def _sync_with_forge(self) -> None:
        await self._live.changes.wait_for(lambda: self._live.settings.github)
        await self._ports.open_forge().sync_forever()

    async def _guard_git_folder(self) -> None:
        live = self._live
        while True:
            changed = live.changes.next_change()
            await try_or_alert(
                live, "git folder", partial(to_thread.run_sync, shared_git_folder(live.team).look)
            )
            await anyio.sleep(GIT_FOLDER_SECONDS)
            with anyio.move_on_after(TICK_SECONDS):
                await changed.wait()

    async def _watch_files(self) -> None:
        """Watch for changes to files. If that fails, the manager's tick still finds them."""
        while True:
            try:
                await self._wake_on_changes()
            except FileNotFoundError:  # a folder was deleted, and the next tick makes it again
                await anyio.sleep(TICK_SECONDS)
            except (OSError, RuntimeError) as error:
                self._live.log("watch_failed", error=error)
                await anyio.sleep(60)

    async def _wake_on_changes(self) -> None:
        """Wake the manager on each change, until a folder is deleted. Watching files would miss a rename."""
        team = self._live.team
        folders = (team.folder, team.tasks, inbox_folder(team))
        watch = watchfiles.awatch(
            *folders, watch_filter=None, recursive=False, step=WATCH_STEP_MS, debounce=50
        )
        async for changes in watch:
            if any(path.startswith(f"{team.tasks}/") for _, path in changes):
                self._next_scan = 0
            self._wakeup.set()
            if any(change is watchfiles.Change.deleted and Path(path) in folders for change, path in changes):
                return

    async def _read_files(self) -> None:
        live, team = self._live, self._live.team
        live.reload_settings()
        live.reload_usage()
        note_manager_alive(team, is_new=False)
        signature = file_signature(team.tasks)
        scan_files = signature != self._tasks_signature or live.clock() >= self._next_scan
        if scan_files:
            self._next_scan, self._tasks_signature = live.clock() + FULL_SCAN_SECONDS, signature
        await live.reload(scan_files=scan_files)
        if scan_files and live.tasks.is_waiting_for_git:
            self._next_scan = 0

    async def _dispatch_events(self) -> None:
        for entry in list_inbox(self._live.team):
            try:
                await self._dispatch_event(entry)
            except (msgspec.DecodeError, UnicodeError) as error:
                self._live.log("event_unreadable", agent=entry.agent_id, error=error)
            entry.path.unlink(missing_ok=True)

    async def _dispatch_event(self, entry: InboxEntry) -> None:
        if entry.agent_id == MANAGER:
            event = msgspec.json.decode(entry.path.read_bytes(), type=AgentEvent)
            if event.type is EventType.START:
                await self._services.on_start_command(with_dashboard=event.text == "dashboard")
        elif entry.agent_id == MASTER:
            await self._services.master.receive(entry)
        elif session := self._manager.find_session(entry.agent_id):
            await session.receive(entry)
