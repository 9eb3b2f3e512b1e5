"""The errors that a person is meant to read."""

from cmux_team.remedies import Hint, Remedy, describe


class TeamError(Exception):
    """Something that the user can fix. As text, it names the cause and each remedy's command."""

    def __init__(self, facts: str, *remedies: Remedy) -> None:
        super().__init__(describe(facts, remedies))
        self.facts, self.remedies = facts, remedies


class InfraError(TeamError):
    """A failure that is not the work's fault, such as a crashed Reviewer. It costs no attempt."""

    def __init__(self, message: str, *, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after  # at least this many seconds, for what is costly to try again


class ExecutorError(InfraError):
    """The cluster could not run something, as when a quota refuses it. The message has its own reason."""


class JobLost(ExecutorError):
    """A Job's pod was evicted or deleted, or its node was lost. All that it had done has to be done again."""


class ToolError(InfraError):
    """An outside program failed. The same call may work later."""


class Unavailable(ToolError):
    """No call to the forge can work now: not logged in, offline or rate-limited."""


class ToolTimeout(ToolError):
    """An outside program did not answer in time, so whether it acted is unknown."""


# What may work when it is tried again: a failed call, a full disk, a file that a person can fix.
RETRYABLE_ERRORS = (TeamError, OSError)


def explain(error: Exception) -> Hint:
    """An error's facts and remedies. `str(error)` would turn the remedies into commands."""
    return Hint(error.facts, error.remedies) if isinstance(error, TeamError) else Hint(str(error))
