"""The executor that team.json names now. The setting may change while the team runs."""

from typing import TYPE_CHECKING

from cmux_team.adapters.executors.local import LocalExecutor
from cmux_team.model.job import Job, JobResult
from cmux_team.model.run import Run
from cmux_team.store.live import LiveTeam

if TYPE_CHECKING:
    from cmux_team.adapters.executors.kubernetes import KubernetesExecutor


class ConfiguredExecutor:
    def __init__(self, live: LiveTeam) -> None:
        self._live, self._local = live, LocalExecutor(live)
        self._remote: KubernetesExecutor | None = None

    async def prepare(self, run: Run, commit: str) -> None:
        if not self._kubernetes():  # A pod keeps nothing for the next job.
            await self._local.prepare(run, commit)

    async def run(self, job: Job) -> JobResult:
        return await (self._kubernetes() or self._local).run(job)

    async def delete_jobs(self, task_id: str) -> None:
        """Delete the task's Jobs, with its agents' pods and any that a killed manager left."""
        if remote := self._kubernetes():
            await remote.cluster.delete_all(task_id)

    def _kubernetes(self) -> "KubernetesExecutor | None":
        settings = self._live.settings.executor
        if settings.kind == "local":
            return None
        from cmux_team.adapters.executors.kubernetes import KubernetesExecutor  # most teams never need it

        if not self._remote or self._remote.cluster.settings != settings:
            self._remote = KubernetesExecutor(self._live)
        return self._remote
