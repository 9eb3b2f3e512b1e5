"""The errors that a person is meant to read."""


class TeamError(Exception):
    """Something that the user can mend. The message names the cause and the remedy."""


class ToolError(TeamError):
    """An outside program failed. The same call may work later."""


class ToolTimeout(ToolError):
    """An outside program did not answer in time, so whether it acted is unknown."""
