"""What a run knows of its Verifier: the tests that it wrote, and the lead's disputes of them."""

from msgspec import Struct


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
