"""The project's `check`, and then the task's own `accept`, have to pass on the candidate's tree."""

from cmux_team.engine.gates.gate import Facts, Gate, Policy, StepFailure
from cmux_team.model.candidate import Candidate, GateResult, Objection, Pass, ReworkReason, Unknown
from cmux_team.model.job import Step
from cmux_team.model.run import Phase
from cmux_team.model.text import list_some


def _check_key(candidate: Candidate, policy: Policy) -> str | None:
    applies = policy.check and (candidate.files or policy.accept)
    return f"{candidate.tree} {policy.check} {policy.check_environment}" if applies else None


async def _check(candidate: Candidate, policy: Policy, facts: Facts) -> GateResult:
    result = await facts.run_step(candidate, Step("check", policy.check))
    if isinstance(result, Pass):
        return result
    if not result.is_base_red:
        return _objection(result, ReworkReason.CHECK)
    if not facts.may_fix_red_base():
        return Unknown(f"The check fails on {policy.base} by itself.", is_base_red=True)
    objection = _objection(result, ReworkReason.RED_BASE)
    return objection._replace(
        cause=f"{objection.cause}, and fails on {policy.base} as well", costs_attempt=False
    )


def _accept_key(candidate: Candidate, policy: Policy) -> str | None:
    return f"{candidate.tree} {policy.accept} {policy.check_environment}" if policy.accept else None


async def _accept(candidate: Candidate, policy: Policy, facts: Facts) -> GateResult:
    result = await facts.run_step(candidate, Step("accept", policy.accept))
    return result if isinstance(result, Pass) else _objection(result, ReworkReason.ACCEPT)


def _objection(failure: StepFailure, reason: ReworkReason) -> Objection:
    result = failure.result
    if not (failed := result.failed):
        files = "\n".join(result.rewritten)
        return Objection(ReworkReason.REWRITTEN, "the check changed tracked files", files, patch=result.patch)
    subject = {"check": "the check", "accept": "the task's `accept` command"}.get(failed.step.name, "`setup`")
    evidence = failed.output
    if failure.ignored:
        evidence += f"\n(It ran without these, which git ignores: {list_some(failure.ignored, 20)})"
    return Objection(reason, f"{subject} {failed.failure} ({failed.log.name})", evidence)


CHECK = Gate("check", Phase.CHECKING, _check_key, _check)
ACCEPT = Gate("accept", Phase.CHECKING, _accept_key, _accept)
