"""No commit that would land may hold a huge file or, under `guard_secrets`, a credential."""

from cmux_team.analysis.secrets import Secret
from cmux_team.engine.gates.gate import Facts, Gate, Policy
from cmux_team.model.candidate import (
    Blob,
    Candidate,
    GateResult,
    Objection,
    Pass,
    ReworkReason,
    Unknown,
    size_problem,
)
from cmux_team.model.run import Phase

LISTED = 40


def _key(candidate: Candidate, policy: Policy) -> str | None:
    # The change's id is not enough: a file that was committed and then removed is in the history only.
    key = f"{candidate.change_id} {candidate.first_head} {policy.guard_secrets}"
    return key if candidate.files or candidate.upstream else None


async def _evaluate(candidate: Candidate, policy: Policy, facts: Facts) -> GateResult:
    blobs = await facts.commits.new_blobs(candidate)
    if huge := await _find_huge_files(candidate, blobs, facts):
        evidence = "\n".join(huge[:LISTED])
        return Objection(ReworkReason.REPOSITORY, "a commit holds a huge file", evidence, undo_commits=True)
    if not policy.guard_secrets:
        return Pass()
    secrets = await facts.commits.new_secrets(candidate, blobs, LISTED)
    if forbidden := [secret for secret in secrets if not secret.is_allowed]:
        cause = "a commit holds a credential"
        return Objection(ReworkReason.SECRET, cause, _describe(forbidden), undo_commits=True)
    if secrets:  # an agent can write that comment beside a real key too
        reason = f"It adds what looks like a credential, marked as made up.\n{_describe(secrets)}"
        return Unknown(reason, flag="it marked a credential as made up")
    return Pass()


async def _find_huge_files(candidate: Candidate, blobs: list[Blob], facts: Facts) -> list[str]:
    problems = {blob.path: problem for blob in blobs if (problem := size_problem(blob.path, blob.size))}
    on_base = await facts.commits.blobs_in(candidate.baseline, problems) if problems else []
    old = {blob.path for blob in on_base}
    return [f"{path} {problem}" for path, problem in problems.items() if path not in old]


def _describe(secrets: list[Secret]) -> str:
    return "\n".join(dict.fromkeys(f"{_place(secret)}: {secret.kind}" for secret in secrets))


def _place(secret: Secret) -> str:
    return f"{secret.path}:{secret.line}" if secret.path else "a commit message"


HYGIENE = Gate("hygiene", Phase.COMMITTING, _key, _evaluate)
