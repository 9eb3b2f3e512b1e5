"""No commit that would land may hold a huge file or, under `guard_secrets`, a credential."""

from anyio import to_thread

from cmux_team.engine.gates.gate import Gate
from cmux_team.model.candidate import Blob, Candidate, GateResult, Pass, Rework, ReworkReason, size_problem
from cmux_team.model.run import Phase

LISTED = 40
_COMMITS_UNDONE = "Your commits have been undone and their changes kept, so that the history is clean."


class HygieneGate(Gate):
    name = "hygiene"
    phase = Phase.COMMITTING

    def key(self, candidate: Candidate) -> str | None:
        # Not the change's id: a file that was committed and then removed is in the history only.
        return f"{candidate.first_head} {self.task.live.settings.guard_secrets}" if candidate.files else None

    async def evaluate(self, candidate: Candidate) -> GateResult:
        blobs = await self.task.repository.new_blobs(candidate)
        if huge := await self._find_huge_files(candidate, blobs):
            evidence = "\n".join([*huge[:LISTED], _COMMITS_UNDONE])
            return Rework(ReworkReason.REPOSITORY, "a commit holds a huge file", evidence, undo_commits=True)
        if self.task.live.settings.guard_secrets and (secrets := await self._find_secrets(candidate, blobs)):
            evidence = "\n".join(secrets[:LISTED])
            return Rework(ReworkReason.SECRET, "a commit holds a credential", evidence, undo_commits=True)
        return Pass()

    async def _find_huge_files(self, candidate: Candidate, blobs: list[Blob]) -> list[str]:
        problems = {blob.path: problem for blob in blobs if (problem := size_problem(blob.path, blob.size))}
        on_base = await self.task.repository.read_files(candidate.base, problems) if problems else {}
        return [f"{path} {problem}" for path, problem in problems.items() if path not in on_base]

    async def _find_secrets(self, candidate: Candidate, blobs: list[Blob]) -> list[str]:
        repository = self.task.repository
        paths = [blob.path for blob in blobs]
        versions = list(zip(paths, await repository.read_blobs(blobs), strict=True))
        versions.append(("(a commit message)", await repository.commit_messages(candidate)))
        # With the changed files of the base, so that moving a line that is there already is no finding.
        on_base = await repository.read_files(candidate.base, [*paths, *candidate.files])
        return await to_thread.run_sync(_scan, versions, list(on_base.values()))


def _scan(versions: list[tuple[str, str]], base_texts: list[str]) -> list[str]:
    from cmux_team.analysis.secrets import find_secrets  # slow to import

    known = {line for text in base_texts for line in text.split("\n")}
    found = []
    for path, text in versions:
        added = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line not in known]
        found += [f"{secret.path}:{secret.line}: {secret.kind}" for secret in find_secrets(path, added)]
    return list(dict.fromkeys(found))
