"""`python -m cmux_team.actions ROOT CALL`: runs one call from an agent in the sandbox.

The manager starts this, and names the agent in CMUX_TEAM_AGENT_ID.
"""

import os
import sys
from pathlib import Path

from cmux_team.actions.rpc import serve
from cmux_team.views.team import Team, agent_caller

team = Team(Path(sys.argv[1]))
serve(team, agent_caller(team, os.environ["CMUX_TEAM_AGENT_ID"]), Path(sys.argv[2]))
