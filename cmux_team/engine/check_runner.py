"""Runs `check` and `accept` on candidates and on the base, and remembers what has passed."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import anyio

from cmux_team.engine.ports import Executor, Repository
from cmux_team.errors import RETRYABLE_ERRORS, InfraError
from cmux_team.model.candidate import Candidate, Pass, ReworkReason, TooLargeToRead
from cmux_team.model.job import MAX_REPORT_MB, CheckoutFault, Job, JobResult, Step
from cmux_team.model.run import Run
from cmux_team.model.task import Priority
from cmux_team.model.times import BackOff
from cmux_team.store import check_cache
from cmux_team.store.live import LiveTeam
from cmux_team.system.waiting import run_until_interrupted

# A red base is checked again after this long, in case the failure was flaky. The time doubles each time.
RECHECK = BackOff(20, 1800)
TIME_BASE_AFTER_SECONDS = 8.0
TRIES_FOR_REPORTS = 2


class _Failure(NamedTuple):
    keys: list[str]
    result: JobResult


@dataclass
class _BaseCheck:
    result: JobResult
    started_at: float
    recheck_at: float
    times_red: int


class CheckRunner:
    def __init__(self, live: LiveTeam, executor: Executor, repository: Repository) -> None:
        self._live, self._executor, self._repository = live, executor, repository
        self._cache = check_cache.read_check_cache(live.team)
        self._failures: dict[str, _Failure] = {}  # by task: its latest, until a gate has used it
        self._base_checks: dict[str, _BaseCheck] = {}  # by key
        self._told_of_red_base: set[str] = set()  # bases, until they are green again
        self._jobs_running = 0
        self._base_lock = anyio.Lock()

    def usual_seconds(self) -> float | None:
        return self._cache.usual_seconds_with_setup

    def steps(self, run: Run) -> tuple[Step, ...]:
        commands = {"check": self._live.settings.check_command, "accept": run.task.accept}
        return tuple(Step(name, command) for name, command in commands.items() if command)

    def key(self, tree: str, command: str) -> str:
        facts = (tree, command, self._live.settings.check_environment)
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]

    async def run_steps(self, run: Run, candidate: Candidate) -> bool:
        """Whether all the task's steps pass. It runs them unless the result is known."""
        keys = self._keys(run, candidate)
        if all(key in self._cache.passed for key in keys):
            return True
        if self.has_unused_failure(run, candidate):
            return False
        check = partial(self._run, Job(run, candidate.head, self.steps(run)), keys)
        result = await run_until_interrupted(check, partial(self._time_the_base, run))
        assert result, "timing the base never interrupts it"
        if not result.ok:
            self._failures[run.id] = _Failure(keys, result)
        return result.ok

    async def evaluate(self, run: Run, candidate: Candidate, step: Step) -> Pass | JobResult:
        """The pass of this one step, or the result of the job that failed."""
        key, has_failed = self.key(candidate.tree, step.command), False
        if key not in self._cache.passed:
            has_failed = not await self.run_steps(run, candidate)
        if passed := self._cache.passed.get(key):
            return passed
        if not has_failed:
            raise InfraError(f"The settings changed while `{step.name}` ran.")
        return self._failures.pop(run.id).result

    def has_unused_failure(self, run: Run, candidate: Candidate) -> bool:
        return run.id in self._failures and self._failures[run.id].keys == self._keys(run, candidate)

    def should_tell_of_red_base(self, run: Run) -> bool:
        """Yes for the first task to meet it, and for an urgent one: each may be meant as the fix."""
        if any(check.result.checkout_fault is CheckoutFault.PLACE for check in self._base_checks.values()):
            return False  # No commit would fix it.
        is_first = run.base not in self._told_of_red_base
        self._told_of_red_base.add(run.base)
        is_likely_fix = run.task.priority is Priority.HIGH or (is_first and not run.started_on_red_base)
        return is_likely_fix and ReworkReason.RED_BASE not in run.rework_reasons

    def forget(self, task_id: str) -> None:
        self._failures.pop(task_id, None)

    async def check_base(self, run: Run, commit: str, *, green_since: float | None) -> JobResult | None:
        """How the base does by itself. None if an earlier pass is enough to know that it is green.

        A pass counts only if it began at `green_since` or later: the machine may have changed since.
        """
        async with self._base_lock:
            command, now = self._live.settings.check_command, self._live.clock()
            if not command:
                return None
            key = self.key(await self._repository.tree_of(commit), command)
            last = self._base_checks.get(key)
            if green_since is None and key in self._cache.passed:
                self._told_of_red_base.discard(run.base)
                return None
            if last and last.result.failed and now < last.recheck_at:
                return last.result
            if last and not last.result.failed and last.started_at >= (green_since or 0):
                return None
            return await self._run_on_base(Job(run, commit, (Step("base-check", command),)), key)

    async def reports(self, run: Run, commit: str, log_name: str) -> list[bytes]:
        """The test reports of a passing check on this commit. A failed one may have run only some tests.

        Raises `TooLargeToRead`.
        """
        command = self._live.settings.check_command
        key = self.key(await self._repository.tree_of(commit), command)
        for _ in range(TRIES_FOR_REPORTS):
            if kept := check_cache.read_reports(self._live.team, key):
                return kept
            if not (result := await self._run(Job(run, commit, (Step(log_name, command),)), [key])).failed:
                return _reports_of(result)
        return []

    async def has_passed(self, commit: str, command: str) -> bool:
        return self.key(await self._repository.tree_of(commit), command) in self._cache.passed

    async def try_commit(self, run: Run, commit: str, step: Step) -> JobResult:
        """Run one step on a commit that is not meant to land."""
        key = self.key(await self._repository.tree_of(commit), step.command)
        return await self._run(Job(run, commit, (step,)), [key])

    async def _time_the_base(self, run: Run) -> None:
        """Until one check has passed, a slow check cannot be told from one that hangs and holds up others."""
        await self._live.changes.sleep(TIME_BASE_AFTER_SECONDS)
        await self._live.changes.wait_for(lambda: self._jobs_running > 1)
        if self.usual_seconds() is None:
            with suppress(*RETRYABLE_ERRORS):
                await self.check_base(run, await self._repository.base_sha(run), green_since=None)
        await anyio.sleep_forever()

    def _keys(self, run: Run, candidate: Candidate) -> list[str]:
        return [self.key(candidate.tree, step.command) for step in self.steps(run)]

    async def _run_on_base(self, job: Job, key: str) -> JobResult:
        clock, last = self._live.clock, self._base_checks.get(key)
        started_at = clock()
        was_red = bool(last and last.result.failed)
        result = await self._run(job._replace(find_cause=not was_red), [key])
        if last and was_red and result.failed:
            result = result._replace(checkout_fault=last.result.checkout_fault)
        if not result.failed:
            self._told_of_red_base.discard(job.run.base)
        times_red = (last.times_red if last else 0) + 1 if result.failed else 0
        delay = RECHECK.delay(max(times_red - 1, 0))
        earlier = list(self._base_checks.items())[-4:] if result.failed else []
        self._base_checks = dict(earlier) | {key: _BaseCheck(result, started_at, clock() + delay, times_red)}
        return result

    async def _run(self, job: Job, keys: list[str]) -> JobResult:
        live = self._live
        self._jobs_running += 1
        try:
            result = await self._executor.run(job)
        finally:
            self._jobs_running -= 1
        for key, command in zip(keys, result.commands, strict=False):
            if command.failure or result.rewritten:
                self._cache.passed.pop(key, None)
            else:
                self._cache.add(
                    key,
                    Pass(
                        command.describe(),
                        "its check needed a rerun" if command.notes else "",
                        command.log.name,
                    ),
                )
        if result.ok:
            self._cache.add_duration(sum(command.seconds for command in result.commands))
            self._cache.setup_seconds = result.setup_seconds
        check_cache.save_check_cache(live.team, self._cache)
        if result.reports and keys[0] in self._cache.passed:
            await live.write(check_cache.save_reports, live.team, keys[0], result.reports)
        return result


def _reports_of(result: JobResult) -> list[bytes]:
    if result.oversized_report:
        raise TooLargeToRead(result.oversized_report, MAX_REPORT_MB)
    return list(result.reports)
