"""What the manager keeps going beside the tasks: the proxy, the Master, the dashboard, a waking machine."""

import os
import shutil
import subprocess

from anyio import to_thread

from cmux_team.adapters.environment import inherited
from cmux_team.adapters.services import service_command
from cmux_team.engine.office import Office
from cmux_team.engine.supervision.supervisor import Supervisor
from cmux_team.model.agent import MASTER, Agent, AgentState
from cmux_team.store.files import is_locked
from cmux_team.store.routes import proxy_is_up, proxy_pid
from cmux_team.store.runs import old_records, read_agent, save_agent
from cmux_team.store.services import crash_report_path, watchdog_lock
from cmux_team.system import process_tree
from cmux_team.system.tmux import HOME_WINDOW, SERVICES_WINDOW
from cmux_team.trace.upstream import network_environment

RELAUNCH_AFTER = 5.0
TIDY_EVERY = 600.0


class Household:
    def __init__(self, office: Office) -> None:
        self.office, self.team = office, office.team
        master = read_agent(self.team, MASTER) or Agent(task_id="", role=MASTER, role_id=MASTER)
        self.master = Supervisor(office, master, None, lambda _: office.settings.master)
        self._awake: subprocess.Popen[bytes] | None = None
        self._next_proxy, self._next_tidy = 0.0, TIDY_EVERY / 10

    async def greet_start(self, *, with_dashboard: bool) -> None:
        """`start` has run: take its environment, and bring back what a person had closed."""
        office, master = self.office, self.master.agent
        network = network_environment(self.team, os.environ)
        latest = await to_thread.run_sync(office.tmux.environment)
        for name in inherited(os.environ).keys() - latest.keys():
            del os.environ[name]
        os.environ.update(latest)
        if network != network_environment(self.team, os.environ) and (pid := proxy_pid(self.team)):
            await to_thread.run_sync(process_tree.terminate_pid, pid)
        self._next_proxy = 0
        if not master.launch:
            master.set_state(AgentState.QUEUED)
        save_agent(self.team, master)
        if with_dashboard and not is_locked(watchdog_lock(self.team, "dashboard")):
            dashboard = service_command(self.team, "dashboard")
            async with office.locks["window "]:
                await to_thread.run_sync(office.tmux.open_pane, HOME_WINDOW, dashboard, {})

    async def keep(self) -> None:
        await self._keep_proxy()
        if self.office.clock() > self._next_tidy:
            self._next_tidy = self.office.clock() + TIDY_EVERY
            for path in await to_thread.run_sync(old_records, self.team, self.office.store.entries):
                path.unlink(missing_ok=True)
        self._keep_awake(
            any(run.waiting is None or not run.waiting.attention_kind for run in self.office.runs.values())
        )
        if not self.office.settings.master and self.master.agent.launch:
            self.master.agent.set_state(AgentState.QUEUED)
            await self.master.end_process()

    async def _keep_proxy(self) -> None:
        office, team = self.office, self.team
        if not office.settings.trace.enabled or office.clock() < self._next_proxy or proxy_is_up(team):
            return
        if not (is_locked(watchdog_lock(team, "proxy")) or crash_report_path(team, "proxy").exists()):
            self._next_proxy = office.clock() + RELAUNCH_AFTER
            proxy = service_command(team, "proxy")
            await to_thread.run_sync(office.tmux.open_pane, SERVICES_WINDOW, proxy, {})

    def _keep_awake(self, wanted: bool) -> None:
        """The inhibitor holds for as long as its `cat` has input, so it cannot outlive us."""
        if wanted and not self._awake and (inhibitor := _inhibitor()):
            quiet = subprocess.DEVNULL
            self._awake = subprocess.Popen(
                [*inhibitor, "cat"], stdin=subprocess.PIPE, stdout=quiet, stderr=quiet
            )
        elif self._awake and not wanted:
            self._awake.communicate()
            self._awake = None


def _inhibitor() -> list[str]:
    choices = (
        ["caffeinate", "-i"],
        ["systemd-inhibit", "--what=sleep:idle", "--who=cmux-team", "--why=Tasks run"],
    )
    return next((argv for argv in choices if shutil.which(argv[0])), [])
