"""`review`: a fresh Reviewer judges the change. Only a clear approval passes."""

from cmux_team.engine.gates.gate import Facts, Gate, Policy
from cmux_team.model.agent_output import Verdict, read_points
from cmux_team.model.candidate import Candidate, GateResult, Objection, Pass, ReworkReason
from cmux_team.model.run import Phase
from cmux_team.model.text import one_line

QUOTED_REVIEW = 30_000
QUOTED_CAVEATS = 1000


def _key(candidate: Candidate, policy: Policy) -> str | None:
    is_premade_only = candidate.premade and not candidate.own_files
    return candidate.change_id if policy.review and not is_premade_only else None


async def _evaluate(candidate: Candidate, policy: Policy, facts: Facts) -> GateResult:
    reviewer, verdict, text = await facts.review(candidate)
    if verdict is Verdict.APPROVED:
        note = f"Review by {reviewer}: {verdict}."
        if caveats := one_line(read_points(text, "Caveats"), QUOTED_CAVEATS):
            return Pass(f"{note} Its caveats: {caveats}", "its Reviewer has caveats")
        return Pass(note)
    return Objection(ReworkReason.REVIEW, f"the review by {reviewer}: {verdict}", text[:QUOTED_REVIEW])


REVIEW = Gate("review", Phase.REVIEWING, _key, _evaluate)
