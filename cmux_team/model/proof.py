"""Proof: how much plain code has seen of whether a change is right, and the Verifier's tests."""

from enum import StrEnum

from msgspec import Struct


class Proof(StrEnum):
    """From the weakest to the strongest."""

    NONE = "none"  # the check passes whatever is in the changed source files
    REACHED = "reached"  # it fails when those files are made to fail
    TESTED = "tested"  # the lead's tests fail without its other changes
    VERIFIED = "verified"  # so does a test that the lead did not write

    def is_below(self, other: "Proof") -> bool:
        levels = list(Proof)
        return levels.index(self) < levels.index(other)


class Dispute(Struct, frozen=True):
    reason: str  # the lead's
    reply: str  # the Verifier's
    rework_count: int  # the run's, at the time


class VerifierTests(Struct, frozen=True):
    """The Verifier's files, once they have joined the work."""

    commit: str  # the Verifier's base with these files added. It is on no branch
    files: tuple[str, ...]
    is_base_red: bool = False  # the check fails there without them too, so they prove nothing
    rework_count: int = 0  # the run's, when they joined
    attempts: int = 0  # those spent by then
    open_dispute: Dispute | None = None  # a person has to decide it. Until then they are out of the work


class Verification(Struct, kw_only=True):
    port: int  # the first of its own, since it works while the lead does
    base: str = ""  # the commit that its copy starts from
    additions: str = ""  # what had been added to the task when it was last told
    has_asked: bool = False  # it has raised a blocker, and has not been told how that ended
    has_finished: bool = False  # its first round is over, with or without tests
    tests: VerifierTests | None = None
    disputes: list[Dispute] = []
