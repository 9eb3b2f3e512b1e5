"""Runs a call from the sandbox, as `python -m cmux_team.actions` does."""

import cmux_team.actions.__main__  # noqa: F401
