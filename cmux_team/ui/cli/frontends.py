"""`dashboard` and `mcp`, which start the other front ends."""

import click

from cmux_team.errors import TeamError
from cmux_team.ui.context import is_terminal, team_and_caller


@click.command()
def dashboard() -> int:
    """See the whole team on one screen, and act on what needs you.

    ? lists the keys. q closes the dashboard; the team keeps running.

    \b
    Example:
      cmux-team dashboard
    """
    from cmux_team.ui.dashboard.__main__ import main

    team, caller = team_and_caller()
    if not is_terminal():
        raise TeamError("The dashboard needs a terminal. Without one, use `cmux-team status`.")
    return main(team, caller)


@click.command()
def mcp() -> None:
    """Serve prompt commands and tasks to an MCP client, on stdio.

    The client starts it, in the project's folder. Prompt commands need no team.

    \b
    Example:
      claude mcp add cmux-team -- cmux-team mcp
    """
    from cmux_team.ui.mcp.server import make_server

    make_server().run("stdio")
