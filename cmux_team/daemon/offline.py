"""What a command does by itself when no manager is running. The caller holds the manager's lock."""

import anyio

from cmux_team.adapters.agents.session import Panes
from cmux_team.adapters.executors.local import stop_leftover_jobs
from cmux_team.adapters.workspace.recovery import forget_copied_runs
from cmux_team.daemon.wiring import real_ports
from cmux_team.engine.scheduler import Scheduler
from cmux_team.engine.teardown import end_without_pipeline
from cmux_team.model.run import Phase, Run
from cmux_team.model.task import RunResult
from cmux_team.store.live import LiveTeam
from cmux_team.store.runs import read_run
from cmux_team.store.services import ManagerRecord
from cmux_team.store.team import Team


def end_task_without_manager(team: Team, task_id: str, requested: RunResult) -> None:
    async def end(run: Run) -> None:
        live = LiveTeam(team, ManagerRecord(pid=0, tmux_socket=""))
        await end_without_pipeline(live, real_ports(live, Panes(live)), run, requested)

    stop_leftover_jobs(team)
    forget_copied_runs(team)
    if run := read_run(team, task_id):
        anyio.run(end, run)


def prepare_for_person(team: Team, task_id: str) -> Run:
    """Make the task's worktree, and end its processes. The next manager carries on from there."""

    async def prepare() -> Run:
        live = LiveTeam(team, ManagerRecord(pid=0, tmux_socket=""))
        ports = real_ports(live, Panes(live))
        await live.reload(scan_files=True)
        run = read_run(team, task_id) or await Scheduler(live, ports).assign_now(task_id)
        await ports.kill_processes(task_id)
        workspace = ports.open_workspace(run)
        if run.phase is Phase.PREPARING or not workspace.is_valid:
            await workspace.create(repair=True)
            await workspace.set_up()
        return run

    return anyio.run(prepare)
