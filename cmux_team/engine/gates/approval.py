"""A person's decision: under `approve`, for a protected file, or where an earlier gate has a concern."""

import re

from cmux_team.engine.gates.gate import Gate
from cmux_team.model.candidate import Blocked, Candidate, GateResult, Pass, Rework, ReworkReason
from cmux_team.model.globs import matching
from cmux_team.model.run import Phase
from cmux_team.model.task import Approval
from cmux_team.model.text import list_some
from cmux_team.model.wait import AttentionKind, Wait


class ApprovalGate(Gate):
    name = "approval"
    phase = Phase.APPROVING
    needs_slot = False

    def key(self, candidate: Candidate) -> str | None:
        return candidate.change_id if candidate.files and self._reasons(candidate) else None

    async def evaluate(self, candidate: Candidate) -> GateResult:
        if decision := self._decision(candidate):
            if decision.rejection:
                return Rework(
                    ReworkReason.REJECTED, "a person rejected it", decision.rejection, costs_attempt=False
                )
            return Pass("Approved by a person.")

        async def until_decided() -> None:
            await self.task.live.changes.wait_for(
                lambda: self._decision(candidate) or not self.key(candidate)
            )

        task_id = self.task.run.id
        remedy = f"See `cmux-team diff {task_id}`, then `cmux-team approve-task {task_id} [--reject WHY]`."
        return Blocked(
            Wait("\n".join([*self._reasons(candidate), remedy]), AttentionKind.APPROVAL), until_decided
        )

    def _reasons(self, candidate: Candidate) -> list[str]:
        settings, passes = self.task.live.settings, self.task.run.passes.values()
        reasons = [
            each.result.concern
            for each in passes
            if each.result.concern and each.key.startswith(candidate.change_id)
        ]
        if protected := _protected_files(candidate.files, settings.protected):
            reasons.append(f"It changes protected files ({list_some(protected)}), so it needs your approval.")
        return reasons or (["It is ready to land, and needs your approval."] if settings.approve else [])

    def _decision(self, candidate: Candidate) -> Approval | None:
        entry = self.task.live.tasks.entries.get(self.task.run.id)
        if not entry or not (decision := entry.approval):
            return None
        if decision.rejection:  # it answers one request. An approval holds for the content
            return decision if decision.revision == self.task.run.revision else None
        return decision if decision.change_id == candidate.change_id else None


def _protected_files(files: tuple[str, ...], globs: tuple[str, ...]) -> list[str]:
    """It is safer to ask too often: case is ignored, and `db/*.sql` covers `db/old/1.sql` too."""
    deeper = tuple(re.sub(r"/(\*[^*/]*)$", r"/**/\1", glob) for glob in globs)
    return matching(files, deeper, ignore_case=True)
