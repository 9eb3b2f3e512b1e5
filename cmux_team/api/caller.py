"""Who is asking."""

import os

from cmux_team.model.agent import MASTER
from cmux_team.model.permissions import Caller, CallerKind, Permission
from cmux_team.store.runs import read_run
from cmux_team.store.team import Team


def identify(team: Team) -> Caller:
    """To any other team, such as one in its tests' scratch repository, an agent is a person."""
    agent_id = os.environ.get("CMUX_TEAM_AGENT_ID", "")
    if not agent_id or os.path.realpath(os.environ.get("CMUX_TEAM_ROOT") or team.root) != str(team.root):
        return Caller(CallerKind.PERSON)
    if agent_id == MASTER:
        return Caller(CallerKind.MASTER, agent_id)
    task_id = agent_id.partition("-")[0]
    run = read_run(team, task_id)
    return Caller(
        CallerKind.LEAD if run and run.lead_id == agent_id else CallerKind.SUB_AGENT, agent_id, task_id
    )


def require(team: Team, permission: Permission) -> Caller:
    caller = identify(team)
    caller.require(permission)
    return caller
