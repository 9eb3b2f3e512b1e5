"""`mcp`."""

import click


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
