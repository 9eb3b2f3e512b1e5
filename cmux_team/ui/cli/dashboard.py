"""`dashboard`."""

import sys

import click

from cmux_team.errors import TeamError
from cmux_team.store.team import find_team


@click.command()
def dashboard() -> int:
    """See the whole team, and clear what needs you, from one screen.

    ? lists the keys. q leaves, and the team runs on.

    \b
    Example:
      cmux-team dashboard
    """
    from cmux_team.ui.dashboard.__main__ import main

    team = find_team()
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise TeamError("The dashboard needs a terminal. Without one, use `cmux-team status`.")
    return main(team)
