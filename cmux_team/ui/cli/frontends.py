"""`dashboard`, `web` and `mcp`, which start the other front ends."""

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
@click.option("--host", default="127.0.0.1", help="The address to listen on (127.0.0.1).")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8377, metavar="N", help="0 picks a free one (8377)."
)
@click.option("--read-only", is_flag=True, help="Show everything, and change nothing.")
@click.option("--url", help="The page's address behind a reverse proxy, such as https://desk.example.")
def web(host: str, port: int, read_only: bool, url: str | None) -> None:
    """Serve the team's page until interrupted.

    The first line that it prints is the link to open. Whoever has that link can run commands as you.

    \b
    Example:
      cmux-team web --port 0
    """
    from cmux_team.ui.web.server import serve

    serve(*team_and_caller(), host=host, port=port, is_read_only=read_only, public_url=url)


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
