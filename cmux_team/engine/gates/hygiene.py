"""No commit that would land may hold a huge file or, under `guard_secrets`, a credential."""

from cmux_team.analysis.secrets import Secret
from cmux_team.engine.gates.gate import Gate
from cmux_team.model.candidate import Blob, Candidate, GateResult, Pass, Rework, ReworkReason, size_problem
from cmux_team.model.run import Phase

LISTED = 40


class HygieneGate(Gate):
    name = "hygiene"
    phase = Phase.COMMITTING

    def key(self, candidate: Candidate) -> str | None:
        if not candidate.files:
            return None
        # The change's id is not enough: a file that was committed and then removed is in the history only.
        return f"{candidate.change_id} {candidate.first_head} {self.task.live.settings.guard_secrets}"

    async def evaluate(self, candidate: Candidate) -> GateResult:
        blobs = await self.task.repository.new_blobs(candidate)
        if huge := await self._find_huge_files(candidate, blobs):
            evidence = "\n".join(huge[:LISTED])
            return Rework(ReworkReason.REPOSITORY, "a commit holds a huge file", evidence, undo_commits=True)
        if not self.task.live.settings.guard_secrets:
            return Pass()
        secrets = await self.task.repository.new_secrets(candidate, blobs, LISTED)
        if forbidden := [secret for secret in secrets if not secret.is_allowed]:
            cause = "a commit holds a credential"
            return Rework(ReworkReason.SECRET, cause, _describe(forbidden), undo_commits=True)
        if secrets:  # an agent can write that comment beside a real key too
            concern = f"It adds what looks like a credential, marked as made up.\n{_describe(secrets)}"
            return Pass(concern, flag="it marked a credential as made up", concern=concern)
        return Pass()

    async def _find_huge_files(self, candidate: Candidate, blobs: list[Blob]) -> list[str]:
        problems = {blob.path: problem for blob in blobs if (problem := size_problem(blob.path, blob.size))}
        on_base = await self.task.repository.blobs_in(candidate.base, problems) if problems else []
        old = {blob.path for blob in on_base}
        return [f"{path} {problem}" for path, problem in problems.items() if path not in old]


def _describe(secrets: list[Secret]) -> str:
    return "\n".join(dict.fromkeys(f"{_place(secret)}: {secret.kind}" for secret in secrets))


def _place(secret: Secret) -> str:
    return f"{secret.path}:{secret.line}" if secret.path else "a commit message"
