"""`python -m cmux_team.api ROOT CALL`: carries out one call from a confined agent's box."""

import sys
from pathlib import Path

from cmux_team.api.relay import answer
from cmux_team.store.team import Team

answer(Team(Path(sys.argv[1])), Path(sys.argv[2]))
