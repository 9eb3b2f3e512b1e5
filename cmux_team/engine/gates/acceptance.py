"""A task's own `accept` command has to pass. It runs right after `check`, in the same checkout."""

from cmux_team.engine.gates.check import rework_for
from cmux_team.engine.gates.gate import Gate
from cmux_team.model.candidate import Candidate, GateResult, Pass, ReworkReason
from cmux_team.model.job import Step
from cmux_team.model.run import Phase


class AcceptanceGate(Gate):
    name = "accept"
    phase = Phase.CHECKING

    def key(self, candidate: Candidate) -> str | None:
        command = self.task.run.task.accept  # as it was when the task started, so no agent can change it
        return self.task.checks.key(candidate.tree, command) if command else None

    async def evaluate(self, candidate: Candidate) -> GateResult:
        run = self.task.run
        result = await self.task.checks.evaluate(run, candidate, Step("accept", run.task.accept))
        return result if isinstance(result, Pass) else rework_for(result, ReworkReason.ACCEPT, run)
