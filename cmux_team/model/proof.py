"""How much plain code has seen of whether a change is right."""

from enum import StrEnum


class Proof(StrEnum):
    """From the weakest to the strongest."""

    NONE = "none"  # the check passes whatever is in the changed source files
    REACHED = "reached"  # it fails when those files are made to fail
    TESTED = "tested"  # the lead's tests fail without its other changes
    VERIFIED = "verified"  # so does a test that the lead did not write

    def is_below(self, other: "Proof") -> bool:
        levels = list(Proof)
        return levels.index(self) < levels.index(other)
