"""The manager: runs a pipeline for each task that starts, and holds the commits that tasks need."""

import traceback
from collections.abc import Awaitable, Callable
from contextlib import suppress

import anyio
from anyio.abc import TaskGroup, TaskStatus

from cmux_team.engine.check_runner import CheckRunner
from cmux_team.engine.circuit_breaker import CircuitBreaker
from cmux_team.engine.merge_queue import MergeQueue
from cmux_team.engine.pipeline import run_task
from cmux_team.engine.ports import AgentSession, Ports, Repository
from cmux_team.engine.prover import Prover
from cmux_team.engine.running_task import RunningTask, Shared
from cmux_team.engine.scheduler import SETTLE_SECONDS, Scheduler
from cmux_team.engine.upstream_sync import UpstreamSync
from cmux_team.errors import RETRYABLE_ERRORS, explain
from cmux_team.model.parts import delivered_work
from cmux_team.model.run import Run
from cmux_team.model.task import Status, TaskEntry
from cmux_team.model.wait import AttentionKind, Wait
from cmux_team.store.live import LiveTeam
from cmux_team.store.task_store import TaskStore

RETRY_SECONDS = 1.0
BUG_RETRY_SECONDS = 10.0

_FINISHED = (Status.CLOSED, Status.DELETED)  # an aborted task may be restarted


class Manager:
    def __init__(self, live: LiveTeam, ports: Ports, group: TaskGroup) -> None:
        self._live, self._ports, self._group = live, ports, group
        self.scheduler = Scheduler(live, ports)
        self.tasks: dict[str, RunningTask] = {}
        self.queues: dict[str, MergeQueue] = {}  # by base
        self._checks = CheckRunner(live, ports.executor, ports.repository)
        self._prover = Prover(live, self._checks, ports.repository)
        self._breaker = CircuitBreaker(live)
        self._upstream = UpstreamSync(live, ports)

    async def start(self, run: Run) -> None:
        await self._group.start(self._run_pipeline, run)

    async def dispatch_forever(self) -> None:
        self._group.start_soon(self._upstream.push_forever)
        self._group.start_soon(self._hold_commits_forever)
        self._group.start_soon(self._prover.try_base_forever, self._ports.executor)
        while True:
            changed = self._live.changes.next_change()
            await try_or_alert(self._live, "dispatch", self._dispatch)
            has_unsettled_file = self.scheduler.unsettled_tasks()
            with anyio.move_on_after(SETTLE_SECONDS if has_unsettled_file else None):
                await changed.wait()

    def find_session(self, agent_id: str) -> AgentSession | None:
        task = self.tasks.get(agent_id.partition("-")[0])
        if not task or task.run.result:
            return None
        if agent_id not in task.agents.sessions:
            task.agents.load_new_agents()
        return task.agents.sessions.get(agent_id)

    async def _hold_commits_forever(self) -> None:
        holds = Holds(self._live, self._ports.repository)
        while True:
            changed = self._live.changes.next_change()
            await try_or_alert(self._live, "holds", holds.update)
            await changed.wait()

    async def _dispatch(self) -> None:
        for run in await self.scheduler.start_due_tasks():
            await self.start(run)

    async def _run_pipeline(self, run: Run, *, task_status: TaskStatus[None]) -> None:
        if run.base not in self.queues:
            self.queues[run.base] = MergeQueue(self._live, self._checks.usual_seconds)
        queue = self.queues[run.base]
        shared = Shared(
            self._live, self._ports, self._checks, self._prover, self._breaker, self._upstream, queue
        )
        with self.scheduler.slot(run) as slot:
            task = self.tasks[run.id] = RunningTask(shared, run, slot)
            task_status.started()
            try:
                await self._run_despite_bugs(task)
            finally:
                del self.tasks[run.id]
                task.forget()
        if run.candidate and run.result and run.result.deliverable:
            self._prover.reopen_parts(run.candidate.files)
        try:  # nothing waits for this, and no failure in it may harm another task
            await task.workspace.free_disk_space()
        except Exception as error:  # noqa: BLE001
            self._log_bug(run, error)

    async def _run_despite_bugs(self, task: RunningTask) -> None:
        """Run a task's pipeline. An unexpected exception ends that task, with the reason, and no other."""
        while True:
            try:
                return await run_task(task)
            except Exception as error:  # noqa: BLE001
                self._log_bug(task.run, error)
                reason = f"A bug in cmux-team stopped it: {_innermost(error)!r}"
            with suppress(OSError):
                if task.run.result:
                    await task.wait(Wait(reason, AttentionKind.ERROR))
                    await anyio.sleep(BUG_RETRY_SECONDS)
                else:
                    await task.fail_unless_landed(reason)

    def _log_bug(self, run: Run, error: Exception) -> None:
        self._live.log("task_error", task=run.id, error=repr(_innermost(error)))
        traceback.print_exc()


async def try_or_alert(live: LiveTeam, topic: str, action: Callable[[], Awaitable[None]]) -> None:
    """Run a step. If it fails, show that under attention until the same topic succeeds."""
    try:
        await action()
    except RETRYABLE_ERRORS as error:
        facts, remedies = explain(error)
        live.set_alert(topic, Wait(facts, AttentionKind.ERROR, remedies=remedies))
        await anyio.sleep(RETRY_SECONDS)
    else:
        live.set_alert(topic, None)


def _innermost(error: BaseException) -> BaseException:
    return _innermost(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


class Holds:
    """Holds the commits that a task needs before it starts. A run holds its own as it makes them."""

    def __init__(self, live: LiveTeam, repository: Repository) -> None:
        self._live, self._repository = live, repository
        self._tasks: TaskStore | None = None
        self._last: tuple[dict[str, set[str]], set[str]] = {}, set()

    async def update(self) -> None:
        if (tasks := self._live.tasks) is self._tasks:
            return
        finished = {task_id for task_id, entry in tasks.entries.items() if entry.status in _FINISHED}
        unfinished = (entry for task_id, entry in tasks.entries.items() if task_id not in finished)
        wanted = {entry.id: commits for entry in unfinished if (commits := self._needed_by(entry))}
        if (wanted, finished) != self._last:
            await self._repository.update_holds(wanted, finished)
        self._tasks, self._last = tasks, (wanted, finished)

    def _needed_by(self, entry: TaskEntry) -> set[str]:
        entries, base = self._live.tasks.entries, entry.task.base_branch or self._live.settings.base_branch
        works = (each.deliverable for each in delivered_work(entry.needs, entries))
        commits = {
            work.sha for work in works if work and work.sha and (work.kind, work.branch) != ("merged", base)
        }
        return commits | {entry.premade.commit} if entry.premade else commits
