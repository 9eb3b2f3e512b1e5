"""Has the calls that a confined agent leaves in its box carried out, as that agent."""

import sys

from cmux_team.adapters.environment import team_environment
from cmux_team.store.runs import AgentFiles
from cmux_team.store.team import Team
from cmux_team.system import process

TIMEOUT = 120.0


def answer_calls(team: Team, agent_id: str) -> None:
    env = team_environment(team) | {"CMUX_TEAM_AGENT_ID": agent_id}
    for call in sorted(AgentFiles(team, agent_id).rpc_dir.glob("*.call")):
        taken = call.rename(call.with_suffix(".taken"))  # so that it is carried out once at most
        argv = [sys.executable, "-P", "-m", "cmux_team.api", str(team.root), str(taken)]
        process.run(argv, cwd=team.root, env=env, timeout=TIMEOUT)
