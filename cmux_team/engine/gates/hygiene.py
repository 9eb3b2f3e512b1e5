"""No commit that would land may hold a huge file or, under `guard_secrets`, a credential."""

from anyio import to_thread

from cmux_team.analysis.secrets import Secret, find_secrets
from cmux_team.engine.gates.gate import Gate
from cmux_team.model.candidate import Blob, Candidate, GateResult, Pass, Rework, ReworkReason, size_problem
from cmux_team.model.run import Phase

LISTED = 40
_COMMIT_MESSAGE = "a commit message"  # in place of a path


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
        secrets = await self._find_secrets(candidate, blobs)
        if forbidden := [secret for secret in secrets if not secret.is_allowed]:
            cause = "a commit holds a credential"
            return Rework(ReworkReason.SECRET, cause, _describe(forbidden), undo_commits=True)
        if secrets:  # an agent can write that comment beside a real key too
            concern = f"It adds what looks like a credential, marked as made up.\n{_describe(secrets)}"
            return Pass(concern, flag="it marked a credential as made up", concern=concern)
        return Pass()

    async def _find_huge_files(self, candidate: Candidate, blobs: list[Blob]) -> list[str]:
        problems = {blob.path: problem for blob in blobs if (problem := size_problem(blob.path, blob.size))}
        on_base = await self.task.repository.read_files(candidate.base, problems) if problems else {}
        return [f"{path} {problem}" for path, problem in problems.items() if path not in on_base]

    async def _find_secrets(self, candidate: Candidate, blobs: list[Blob]) -> list[Secret]:
        repository = self.task.repository
        paths = [blob.path for blob in blobs]
        versions = list(zip(paths, await repository.read_blobs(blobs), strict=True))
        versions.append((_COMMIT_MESSAGE, await repository.commit_messages(candidate)))
        # With the changed files of the base, so that moving a line that is there already is no finding.
        on_base = await repository.read_files(candidate.base, [*paths, *candidate.files])
        return await to_thread.run_sync(_scan, versions, list(on_base.values()))


def _scan(versions: list[tuple[str, str]], base_texts: list[str]) -> list[Secret]:
    known = {line for text in base_texts for line in text.split("\n")}
    found = []
    for path, text in versions:
        added = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line not in known]
        found += find_secrets(path, added)
    return list(dict.fromkeys(found))


def _describe(secrets: list[Secret]) -> str:
    return "\n".join(f"{_place(secret)}: {secret.kind}" for secret in secrets[:LISTED])


def _place(secret: Secret) -> str:
    return secret.path if secret.path == _COMMIT_MESSAGE else f"{secret.path}:{secret.line}"
