"""Which finished tasks a person should read, why, and in which order. Every front end shows this."""

from collections.abc import Iterable

from cmux_team.model.proof import Proof
from cmux_team.model.task import Status, TaskEntry

_WEAK_PROOF = {
    Proof.NONE: "the check does not test its source files",
    Proof.REACHED: "no new test fails without it",
}
_RISK_OF_PROOF = {Proof.NONE: 6, Proof.REACHED: 3, Proof.TESTED: 1}
# One flag weighs more than a proof that is only `reached`, and less than none.
_RISK_OF_FLAG = 4


def reasons_to_read(entry: TaskEntry) -> list[str]:
    """Why a finished task is worth a second look, in plain words. It is empty if there is no reason."""
    has_work = entry.status is Status.CLOSED and entry.deliverable and entry.deliverable.sha
    weak_proof = _WEAK_PROOF.get(entry.proof) if has_work and entry.proof else None
    return [*entry.flags, *filter(None, [weak_proof])]


def describe_reasons(entry: TaskEntry) -> str:
    """One sentence, for as long as the task is to be read."""
    return f"Worth a second look: {'; '.join(reasons_to_read(entry))}." if is_to_read(entry) else ""


def describe_change(entry: TaskEntry) -> str:
    """Its proof and size, such as `tested, +12 -3 in 2 files`. It is empty if it delivered nothing."""
    if not (entry.deliverable and entry.deliverable.sha):
        return ""
    proof = "untested" if entry.proof is Proof.NONE else entry.proof
    return ", ".join(filter(None, [proof, entry.size.describe() if entry.size else ""]))


def is_to_read(entry: TaskEntry) -> bool:
    """Whether it has a reason to be read, and a person has neither read it nor reverted it."""
    if not entry.flags and entry.proof not in _WEAK_PROOF:  # `status` asks this of every task
        return False
    is_dealt_with = entry.is_read or entry.reverted_by
    return entry.status is Status.CLOSED and not is_dealt_with and bool(reasons_to_read(entry))


def riskiest_first(entries: Iterable[TaskEntry]) -> list[TaskEntry]:
    """Those to read come first. Proof and flags decide the order, and size only breaks a tie."""
    return sorted(entries, key=_rank)


def _rank(entry: TaskEntry) -> tuple[bool, int, int, int]:
    risk = (_RISK_OF_PROOF.get(entry.proof, 0) if entry.proof else 0) + _RISK_OF_FLAG * len(entry.flags)
    return not is_to_read(entry), -risk, -entry.size.lines if entry.size else 0, int(entry.id)
