"""Work that lacks a part of its task, by its own lead's account, does not land by itself."""

from cmux_team.engine.gates.gate import Facts, Gate, Policy
from cmux_team.model.agent_output import NOT_DONE_GATE
from cmux_team.model.candidate import Candidate, GateResult, Objection, Pass, ReworkReason
from cmux_team.model.run import Phase


def _key(candidate: Candidate, policy: Policy) -> str | None:
    words = candidate.not_done or candidate.admission
    return f"{candidate.change_id} {bool(candidate.not_done)} {words}" if words else None


async def _evaluate(candidate: Candidate, policy: Policy, facts: Facts) -> GateResult:
    if points := candidate.not_done:
        cause = "a part of the task is not done"
        concern = f"Its lead says that this is not done. Approving the work files it as a draft.\n{points}"
        note = f"Its lead left this undone:\n{points}"
        return Objection(ReworkReason.NOT_DONE, cause, points, concern=concern, flag=cause, note=note)
    # A sentence may be about something that the task never asked for, so it alone holds nothing.
    cause = "its lead's report suggests that a part is missing"
    if not facts.was_sent_back(ReworkReason.NOT_DONE):
        return Objection(ReworkReason.NOT_DONE, cause, candidate.admission, costs_attempt=False)
    return Pass(f"Its lead says: {candidate.admission}", cause)


NOT_DONE = Gate(NOT_DONE_GATE, Phase.COMMITTING, _key, _evaluate)
