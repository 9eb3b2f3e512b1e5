"""The lead has to state its outcome clearly, and that has to agree with what it changed."""

from cmux_team.engine.gates.gate import Facts, Gate, Policy
from cmux_team.model.agent_output import Outcome
from cmux_team.model.candidate import Candidate, GateResult, Objection, Pass, ReworkReason
from cmux_team.model.run import Phase
from cmux_team.model.text import list_some


def _key(candidate: Candidate, policy: Policy) -> str | None:
    has_work = bool(_leads_files(candidate, policy) or candidate.upstream)
    if has_work != (candidate.outcome is Outcome.NO_CHANGE_NEEDED) and not candidate.unclear_words:
        return None
    return f"{candidate.change_id} {candidate.outcome} {candidate.unclear_words}"


def _leads_files(candidate: Candidate, policy: Policy) -> list[str]:
    tests = policy.verifier_tests
    return [path for path in candidate.files if not (tests and path in tests.files)]


async def _evaluate(candidate: Candidate, policy: Policy, facts: Facts) -> GateResult:
    is_repeat = facts.was_sent_back(ReworkReason.OUTCOME)
    if words := candidate.unclear_words:
        concern = f"Its lead does not say that it is done. Its words: {words}" if candidate.files else ""
        cause = "its outcome is not clear"
        return Objection(ReworkReason.OUTCOME, cause, words, is_repeat, concern=concern, flag=cause)
    if candidate.outcome is Outcome.NO_CHANGE_NEEDED:
        cause = "its outcome is `No change needed`, but it changes files"
        return Objection(
            ReworkReason.OUTCOME, cause, list_some(_leads_files(candidate, policy), 20), is_repeat
        )
    if candidate.outcome is Outcome.DONE and not is_repeat:
        cause = "its outcome is `Done`, but it changes nothing"
        return Objection(ReworkReason.OUTCOME, cause, costs_attempt=False)
    return Pass(flag="nothing was changed")


OUTCOME = Gate("outcome", Phase.COMMITTING, _key, _evaluate)
