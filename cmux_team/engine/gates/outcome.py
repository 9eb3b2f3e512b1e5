"""The outcome that the lead states has to agree with what it changed."""

from cmux_team.engine.gates.gate import Gate
from cmux_team.model.agent_output import Outcome
from cmux_team.model.candidate import Candidate, GateResult, Pass, Rework, ReworkReason
from cmux_team.model.run import Phase
from cmux_team.model.text import list_some


class OutcomeGate(Gate):
    name = "outcome"
    phase = Phase.COMMITTING

    def key(self, candidate: Candidate) -> str | None:
        outcome = self.task.run.outcome
        agrees = (outcome is Outcome.NO_CHANGE_NEEDED) == (not candidate.files)
        return None if agrees else f"{candidate.change_id} {outcome}"

    async def evaluate(self, candidate: Candidate) -> GateResult:
        run = self.task.run
        is_repeat = ReworkReason.OUTCOME in run.rework_reasons
        if candidate.files:
            cause = "its outcome is `No change needed`, but it changes files"
            return Rework(
                ReworkReason.OUTCOME, cause, list_some(candidate.files, 20), costs_attempt=is_repeat
            )
        if run.outcome is Outcome.DONE and not is_repeat:
            return Rework(
                ReworkReason.OUTCOME, "its outcome is `Done`, but it changes nothing", costs_attempt=False
            )
        return Pass(flag="nothing was changed")
