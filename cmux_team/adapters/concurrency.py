"""Decides which of a team's local jobs may run side by side.

Two jobs can make each other fail, over a fixed port, a database or the machine's memory. So a job that failed
beside another runs again alone. If that cures a check, checks take turns from then on.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import cache

from cmux_team.model.job import JobResult
from cmux_team.model.run import Run
from cmux_team.store.check_cache import read_check_cache, reason_to_take_turns, save_reason_to_take_turns
from cmux_team.store.live import LiveTeam

# A job is overdue once it is past both. It may hang, so only a rerun still waits for it.
OVERDUE_FACTOR = 4
OVERDUE_SECONDS = 30.0
ASSUMED_SECONDS = 120.0  # how long a check is taken to need, until one has passed

Work = Callable[[], Awaitable[JobResult]]


class _OutOfMemory(Exception):
    """The jobs together use too much, which is not the fault of the one that is ended."""


@dataclass(eq=False)
class _Job:
    tag: str
    is_check: bool  # It is False for `setup` by itself.
    is_rerun: bool = False
    needs_all_memory: bool = False
    started_at: float | None = None  # It is None while the job waits.
    memory: int = 0
    ran_beside_check: bool = False


@cache
def concurrency(live: LiveTeam) -> "Concurrency":
    return Concurrency(live)


class Concurrency:
    def __init__(self, live: LiveTeam) -> None:
        self._live = live
        self._jobs: list[_Job] = []  # Those that run or wait, in the order in which they came.

    async def run(
        self, run: Run, tag: str, work: Work, *, is_check: bool, may_fail: bool = False
    ) -> JobResult:
        """Do the work, whose processes have this tag. With `may_fail`, a failure is no reason for a rerun."""
        job, failed = _Job(tag, is_check), None
        with suppress(_OutOfMemory):
            async with self._turn(job):
                result = await work()
            if not (failed := result.failed) or may_fail or not (is_check and job.ran_beside_check):
                return result
        problem = (
            f"`{failed.step.command}` {failed.failure} beside another check ({failed.log.name})"
            if failed
            else "there was too little memory for it beside other commands"
        )
        self._live.log("runs_again_alone", task=run.id, reason=problem)
        async with self._turn(_Job(tag, is_check, is_rerun=True, needs_all_memory=not failed)):
            result = await work()
        if result.failed or not is_check:
            return result
        reason = f"in task {run.id}, {problem}, and it passed alone"
        await self._live.write(save_reason_to_take_turns, self._live.team, self._live.settings, reason)
        first, *rest = result.commands
        notes = (f"{problem}, so it ran again alone",) if failed else ()
        return result._replace(commands=(first._replace(notes=notes + first.notes), *rest))

    def record_memory(self, tag: str, used: int, limit: int) -> None:
        """Note what a job uses. Over the limit, this raises in the job that uses most, to end it."""
        if not (job := next((job for job in self._running() if job.tag == tag), None)):
            return
        job.memory = used
        amounts = [each.memory for each in self._running() if not each.is_rerun or each is job]
        total = sum(each.memory for each in self._running())
        if not job.is_rerun and total > max(limit, used) and used == max(amounts):
            job.memory = 0  # No other job has to give way while this one is being ended.
            raise _OutOfMemory

    @asynccontextmanager
    async def _turn(self, job: _Job) -> AsyncIterator[None]:
        self._jobs.append(job)
        try:
            await self._live.changes.wait_for(lambda: self._may_start(job))
            for other in self._running():
                other.ran_beside_check |= job.is_check
                job.ran_beside_check |= other.is_check
            job.started_at = self._live.clock()
            yield
        finally:
            self._jobs.remove(job)
            self._live.changes.notify_all()

    def _running(self) -> list[_Job]:
        return [job for job in self._jobs if job.started_at is not None]

    def _may_start(self, job: _Job) -> bool:
        ahead = {*self._jobs[: self._jobs.index(job)], *self._running()}
        takes_turns = bool(ahead and reason_to_take_turns(self._live.team, self._live.settings))
        in_the_way = {other for other in ahead if _exclude_each_other(job, other, takes_turns)}
        if in_the_way and not job.is_rerun and (overdue := self._overdue()):
            waiting_reruns = {other for other in ahead if other.is_rerun and other.started_at is None}
            in_the_way -= overdue | waiting_reruns
        return not in_the_way

    def _overdue(self) -> set[_Job]:
        usual = read_check_cache(self._live.team).usual_seconds_with_setup
        limit = max(OVERDUE_FACTOR * (ASSUMED_SECONDS if usual is None else usual), OVERDUE_SECONDS)
        return {job for job in self._running() if self._live.clock() - (job.started_at or 0) > limit}


def _exclude_each_other(one: _Job, other: _Job, takes_turns: bool) -> bool:
    if one.needs_all_memory or other.needs_all_memory:
        return True
    return one.is_check and other.is_check and (takes_turns or one.is_rerun or other.is_rerun)
