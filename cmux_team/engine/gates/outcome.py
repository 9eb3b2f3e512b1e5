"""The outcome that the lead states has to agree with what it changed."""

from cmux_team.engine.gates.gate import Gate
from cmux_team.model.agent_output import Outcome, read_section
from cmux_team.model.candidate import Candidate, GateResult, Pass, Rework, ReworkReason
from cmux_team.model.run import Phase
from cmux_team.model.text import list_some, one_line


class OutcomeGate(Gate):
    name = "outcome"
    phase = Phase.COMMITTING

    def key(self, candidate: Candidate) -> str | None:
        outcome = self.task.run.outcome
        agrees = (outcome is Outcome.NO_CHANGE_NEEDED) == (not candidate.files)
        if agrees and not self._unreadable_outcome():
            return None
        return f"{candidate.change_id} {outcome}"

    async def evaluate(self, candidate: Candidate) -> GateResult:
        run = self.task.run
        is_repeat = ReworkReason.OUTCOME in run.rework_reasons
        if words := self._unreadable_outcome():
            if not is_repeat:
                return Rework(ReworkReason.OUTCOME, "its outcome cannot be read", words, costs_attempt=False)
            concern = f"Its lead does not say that it is done. Its outcome: {words}"
            return Pass(concern, flag="its outcome cannot be read", concern=concern)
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

    def _unreadable_outcome(self) -> str:
        """A `command` lead that states no outcome is done. One that states `Gave up` is not."""
        run = self.task.run
        if run.outcome:
            return ""
        return one_line(read_section(self.task.agents.output_of(run.lead_id), "Outcome"), 1000)
