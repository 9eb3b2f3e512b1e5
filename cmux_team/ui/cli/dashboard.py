"""`dashboard`."""

import click

from cmux_team.errors import TeamError
from cmux_team.ui.context import is_terminal, team_and_caller


@click.command()
def dashboard() -> int:
    """See the whole team, and clear what needs you, from one screen.

    ? lists the keys. q leaves, and the team runs on.

    \b
    Example:
      cmux-team dashboard
    """
    from cmux_team.ui.dashboard.__main__ import main

    team, caller = team_and_caller()
    if not is_terminal():
        raise TeamError("The dashboard needs a terminal. Without one, use `cmux-team status`.")
    return main(team, caller)
