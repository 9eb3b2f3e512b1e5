"""What sends a task back to its lead."""


class Setback(Exception):
    """`edition` picks the message, `cause` is one line for the record, and `evidence` is quoted whole."""

    def __init__(self, edition: str, cause: str, evidence: str = "", *, costs_attempt: bool = True) -> None:
        super().__init__(cause)
        self.edition, self.cause, self.evidence, self.costs_attempt = edition, cause, evidence, costs_attempt


class CheckFailed(Setback):
    """Whose fault that is depends on whether the base passes by itself."""
