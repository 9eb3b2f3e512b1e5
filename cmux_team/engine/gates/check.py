"""`check` has to pass on the candidate's tree. A failure that the base has too is not the task's."""

import math
from functools import partial

from cmux_team.engine.gates.gate import Gate
from cmux_team.model.candidate import Blocked, Candidate, GateResult, Pass, Rework, ReworkReason
from cmux_team.model.job import JobResult, Step
from cmux_team.model.run import Phase, Run
from cmux_team.model.text import last_lines, list_some
from cmux_team.model.wait import AttentionKind, Wait


class CheckGate(Gate):
    name = "check"
    phase = Phase.CHECKING

    def key(self, candidate: Candidate) -> str | None:
        command = self.task.live.settings.check
        has_something_to_judge = candidate.files or self.task.run.task.accept
        return self.task.checks.key(candidate.tree, command) if command and has_something_to_judge else None

    async def evaluate(self, candidate: Candidate) -> GateResult:
        checks, run = self.task.checks, self.task.run
        run_check = partial(
            checks.evaluate, run, candidate, Step("check", self.task.live.settings.check or "")
        )
        result = await run_check()
        if isinstance(result, JobResult) and result.failed:
            # With a reused `setup`, the base has to run now and in the same checkout, which may be the cause.
            green_since = math.inf if result.reused_setup else self.task.live.clock()
            on_base = await checks.check_base(run, candidate.base, green_since=green_since)
            if on_base and on_base.failed:
                return self._on_red_base(result, on_base)
            if on_base and result.reused_setup and not on_base.reused_setup:
                result = await run_check()
        return result if isinstance(result, Pass) else rework_for(result, ReworkReason.CHECK, run)

    def _on_red_base(self, result: JobResult, on_base: JobResult) -> Rework | Blocked:
        """A lead that may have the fix hears of it, once. Telling every lead would only cost money."""
        run = self.task.run
        if not self.task.checks.should_tell_of_red_base(run):
            return Blocked(self._red_base_wait(on_base), self._look_at_base_again)
        rework = rework_for(result, ReworkReason.RED_BASE, run)
        return rework._replace(cause=f"{rework.cause}, and fails on {run.base} as well", costs_attempt=False)

    async def _look_at_base_again(self) -> Wait | None:
        task = self.task
        await task.live.changes.sleep(1)
        on_base = await task.checks.check_base(
            task.run, await task.repository.base_sha(task.run), green_since=None
        )
        return self._red_base_wait(on_base) if on_base and on_base.failed else None

    def _red_base_wait(self, on_base: JobResult) -> Wait:
        failed = on_base.failed
        assert failed
        lines = (
            f"The base is red: `{failed.step.command}` {failed.failure} on {self.task.run.base} by itself.",
            'Commit a fix there, or fix "check" in team.json, and waiting tasks go on. '
            "A task with `--priority high` still starts, in case it is the fix.",
            last_lines(failed.output, 6, 800),
        )
        return Wait("\n".join(filter(None, lines)), AttentionKind.RED_BASE, shared=True)


def rework_for(result: JobResult, reason: ReworkReason, run: Run) -> Rework:
    if not (failed := result.failed):
        files = "\n".join(result.rewritten)
        return Rework(ReworkReason.REWRITTEN, "the check changed tracked files", files, patch=result.patch)
    subject = {"check": "the check", "accept": "the task's `accept` command"}.get(failed.step.name, "`setup`")
    evidence = failed.output
    if run.ignored:
        evidence += f"\n(It ran without these, which git ignores: {list_some(run.ignored, 20)})"
    return Rework(reason, f"{subject} {failed.failure} ({failed.log.name})", evidence)
