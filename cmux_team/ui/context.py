"""What a front end learns from its own process: the team, the caller, and whether it has a terminal."""

import os
import sys

from cmux_team.model.permissions import Caller
from cmux_team.views.team import Team, find_team, identify_caller


def current_caller(team: Team) -> Caller:
    return identify_caller(team, os.environ)


def team_and_caller(*, upgrade: bool = True) -> tuple[Team, Caller]:
    team = find_team(upgrade=upgrade)
    return team, current_caller(team)


def is_terminal() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()
