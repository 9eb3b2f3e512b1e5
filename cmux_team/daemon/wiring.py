"""Gives each of the engine's ports its real adapter. No other module connects the two."""

from functools import partial

from anyio import to_thread

from cmux_team.adapters.agents.session import Panes
from cmux_team.adapters.environment import process_tag
from cmux_team.adapters.executors.configured import ConfiguredExecutor
from cmux_team.adapters.workspace.repository import GitRepository
from cmux_team.adapters.workspace.upstream import GitUpstream
from cmux_team.adapters.workspace.workspace import GitWorkspace
from cmux_team.engine.ports import Forge, Ports
from cmux_team.store.live import LiveTeam
from cmux_team.system import process_tree


def real_ports(live: LiveTeam, panes: Panes) -> Ports:
    executor = ConfiguredExecutor(live)

    async def kill_processes(task_id: str) -> None:
        await to_thread.run_sync(process_tree.kill_tagged, process_tag(live.team, task_id))
        await executor.delete_jobs(task_id)

    def open_forge() -> Forge:
        from cmux_team.adapters.github.forge import GitHubForge  # most teams never need it

        return GitHubForge(live)

    return Ports(
        GitRepository(live),
        executor,
        partial(GitWorkspace, live),
        panes.open_session,
        kill_processes,
        GitUpstream(live.team),
        open_forge,
    )
