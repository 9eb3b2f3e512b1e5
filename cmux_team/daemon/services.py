"""Keeps running what is not a task: the proxy, the Master, the dashboard, and the machine itself awake."""

import os
import shutil
import subprocess
from functools import partial

import anyio
from anyio import to_thread

from cmux_team.adapters.agents.session import Panes
from cmux_team.adapters.environment import inherited
from cmux_team.adapters.services import service_command, stop_proxy
from cmux_team.engine.manager import try_or_alert
from cmux_team.engine.messages import pass_on_commands
from cmux_team.engine.scheduler import Scheduler
from cmux_team.model.agent import MASTER, Agent, AgentState
from cmux_team.store.files import is_locked
from cmux_team.store.live import LiveTeam
from cmux_team.store.routes import proxy_is_up
from cmux_team.store.runs import old_records, read_agent
from cmux_team.store.services import crash_report_path, watchdog_lock
from cmux_team.system.tmux import HOME_WINDOW, SERVICES_WINDOW
from cmux_team.trace.upstream import network_environment

RELAUNCH_SECONDS = 5.0
DELETE_LOGS_SECONDS = 600.0
_SLEEP_INHIBITORS = (
    ["caffeinate", "-i"],
    ["systemd-inhibit", "--what=sleep:idle", "--who=cmux-team", "--why=Tasks run"],
)


class ServiceSupervisor:
    def __init__(self, live: LiveTeam, panes: Panes, scheduler: Scheduler) -> None:
        self._live, self._panes, self._scheduler = live, panes, scheduler
        master = read_agent(live.team, MASTER) or Agent(task_id="", role=MASTER, role_id=MASTER)
        self.master = panes.open_session(master, None, lambda _: live.settings.master)
        self._inhibitor: subprocess.Popen[bytes] | None = None
        self._next_proxy_launch = 0.0
        self._next_log_deletion = DELETE_LOGS_SECONDS / 10

    async def run_forever(self) -> None:
        async with anyio.create_task_group() as group:
            group.start_soon(self.master.supervise)
            group.start_soon(pass_on_commands, self._live, "", {MASTER: self.master}.get, MASTER)
            while True:
                changed = self._live.changes.next_change()
                await try_or_alert(self._live, "services", self._ensure_running)
                await anyio.sleep(0.1)  # a busy team changes far more often than any of this does
                await changed.wait()

    async def on_start_command(self, *, with_dashboard: bool) -> None:
        """`start` has run: take its environment, and bring back what a person had closed."""
        team, tmux = self._live.team, self._panes.tmux
        if not await to_thread.run_sync(tmux.is_up):
            return
        await self._take_environment()
        self._next_proxy_launch = 0
        if not self.master.agent.launch:
            self.master.agent.set_state(AgentState.QUEUED)
        await self.master.save()
        if with_dashboard and not is_locked(watchdog_lock(team, "dashboard")):
            async with self._panes.window_locks[""]:
                command = service_command(team, "dashboard")
                await to_thread.run_sync(partial(tmux.open_pane, HOME_WINDOW, command, {}, select=True))

    async def _take_environment(self) -> None:
        """Take the environment of the latest `start`.

        Restart the proxy if its way to the network has changed.
        """
        team = self._live.team
        network_before = network_environment(team, os.environ)
        latest = await to_thread.run_sync(self._panes.tmux.environment)
        for name in inherited(os.environ).keys() - latest.keys():
            del os.environ[name]
        os.environ.update(latest)
        if network_before != network_environment(team, os.environ):
            await to_thread.run_sync(stop_proxy, team)

    async def _ensure_running(self) -> None:
        live = self._live
        await self._ensure_proxy()
        if live.clock() > self._next_log_deletion:
            self._next_log_deletion = live.clock() + DELETE_LOGS_SECONDS
            await to_thread.run_sync(self._delete_old_logs)
        waits = [run.waiting for run in self._scheduler.runs.values()]
        self._keep_awake(any(wait is None or not wait.attention_kind for wait in waits))
        if not live.settings.master and self.master.agent.launch:
            await self.master.stop(AgentState.QUEUED)

    async def _ensure_proxy(self) -> None:
        live, team = self._live, self._live.team
        if not live.settings.trace.enabled or live.clock() < self._next_proxy_launch or proxy_is_up(team):
            return
        if not (is_locked(watchdog_lock(team, "proxy")) or crash_report_path(team, "proxy").exists()):
            self._next_proxy_launch = live.clock() + RELAUNCH_SECONDS
            await to_thread.run_sync(
                self._panes.tmux.open_pane, SERVICES_WINDOW, service_command(team, "proxy"), {}
            )

    def _delete_old_logs(self) -> None:
        for path in old_records(self._live.team, self._live.tasks.entries):
            path.unlink(missing_ok=True)

    def _keep_awake(self, is_wanted: bool) -> None:
        """Keep the machine from sleeping.

        The inhibitor ends when its `cat` has no input, so it cannot outlive us.
        """
        if is_wanted and not self._inhibitor:
            if argv := next((argv for argv in _SLEEP_INHIBITORS if shutil.which(argv[0])), None):
                quiet = subprocess.DEVNULL
                self._inhibitor = subprocess.Popen(
                    [*argv, "cat"], stdin=subprocess.PIPE, stdout=quiet, stderr=quiet
                )
        elif self._inhibitor and not is_wanted:
            self._inhibitor.communicate()
            self._inhibitor = None
