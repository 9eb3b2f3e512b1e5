"""The settings can leave the decision to a person: by `approve`, by `protected`, or by naming no check."""

import re

from cmux_team.engine.gates.gate import Facts, Gate, Policy
from cmux_team.model.candidate import Candidate, GateResult, Unknown
from cmux_team.model.globs import matching
from cmux_team.model.run import Phase
from cmux_team.model.text import list_some

READY_TO_LAND = "It is ready to land, and needs your approval."
NO_CHECK = 'Nothing has tested it: team.json has no "check". Set one, or `"check": "true"` to land unchecked.'


def _key(candidate: Candidate, policy: Policy) -> str | None:
    reasons = _reasons(candidate, policy)
    return f"{candidate.change_id} {reasons}" if reasons else None


async def _evaluate(candidate: Candidate, policy: Policy, facts: Facts) -> GateResult:
    return Unknown("\n".join(_reasons(candidate, policy)))


def _reasons(candidate: Candidate, policy: Policy) -> list[str]:
    files = candidate.own_files if candidate.upstream else candidate.files  # the rest is published already
    if not files:
        return []
    reasons = [] if policy.is_check_set else [NO_CHECK]
    if protected := _protected_files(files, policy.protected):
        reasons.append(f"It changes protected files ({list_some(protected)}), so it needs your approval.")
    return reasons or ([READY_TO_LAND] if policy.approve else [])


def _protected_files(files: tuple[str, ...], globs: tuple[str, ...]) -> list[str]:
    """The changed files that are protected.

    To be safe, case is ignored, and `db/*.sql` covers `db/old/1.sql`.
    """
    deeper = tuple(re.sub(r"/(\*[^*/]*)$", r"/**/\1", glob) for glob in globs)
    return matching(files, deeper, ignore_case=True)


APPROVAL = Gate("approval", Phase.APPROVING, _key, _evaluate, needs_slot=False)
