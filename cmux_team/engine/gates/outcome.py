"""The lead has to state its outcome clearly, and that has to agree with what it changed."""

from cmux_team.engine.gates.gate import Gate
from cmux_team.model.agent_output import Outcome, read_unclear_outcome
from cmux_team.model.candidate import Candidate, GateResult, Pass, Rework, ReworkReason
from cmux_team.model.run import Phase
from cmux_team.model.text import last_lines, list_some, one_line
from cmux_team.store.runs import AgentFiles

QUOTED = 1000


class OutcomeGate(Gate):
    name = "outcome"
    phase = Phase.COMMITTING

    def key(self, candidate: Candidate) -> str | None:
        outcome = self.task.run.outcome
        agrees = (outcome is Outcome.NO_CHANGE_NEEDED) == (not candidate.files)
        if agrees and not self._unclear_words():
            return None
        return f"{candidate.change_id} {outcome} {self._unclear_words()}"

    async def evaluate(self, candidate: Candidate) -> GateResult:
        run = self.task.run
        is_repeat = ReworkReason.OUTCOME in run.rework_reasons
        words = self._unclear_words()
        if words and is_repeat and candidate.files:
            concern = f"Its lead does not say that it is done. Its words: {words}"
            return Pass(concern, flag="its outcome is not clear", concern=concern)
        if words:
            return Rework(ReworkReason.OUTCOME, "its outcome is not clear", words, costs_attempt=is_repeat)
        if candidate.files:
            cause = "its outcome is `No change needed`, but it changes files"
            files = list_some(candidate.files, 20)
            return Rework(ReworkReason.OUTCOME, cause, files, costs_attempt=is_repeat)
        if run.outcome is Outcome.DONE and not is_repeat:
            cause = "its outcome is `Done`, but it changes nothing"
            return Rework(ReworkReason.OUTCOME, cause, costs_attempt=False)
        return Pass(flag="nothing was changed")

    def _unclear_words(self) -> str:
        run = self.task.run
        entry = self.task.live.tasks.entries.get(run.id)
        if run.lead_id not in self.task.agents.sessions or (entry and entry.taken):
            return ""
        if run.outcome:
            return self._question_after_outcome()
        # A `command` lead that states no outcome is done. One that states `Gave up` is not.
        return one_line(read_unclear_outcome(self.task.agents.output_of(run.lead_id)), QUOTED)

    def _question_after_outcome(self) -> str:
        """After rework, a lead may end its turn with a question, and leave its earlier `Done` in place."""
        run, lead = self.task.run, self.task.agents.lead.agent
        if not (run.rework_count and lead.is_interactive and lead.last_output.rstrip().endswith(("?", "？"))):
            return ""
        sent_back_at = max((time for phase, time in run.history if phase is Phase.WORKING), default=0)
        output = AgentFiles(self.task.live.team, run.lead_id).output
        is_updated = output.exists() and output.stat().st_mtime > sent_back_at
        return "" if is_updated else one_line(last_lines(lead.last_output, 3, QUOTED))
