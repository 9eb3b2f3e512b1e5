"""Runs the dashboard. As `python -m cmux_team.ui.dashboard ROOT`, it is the team's own pane."""

import gc
import os
import sys
from pathlib import Path

from cmux_team.model.permissions import Caller
from cmux_team.ui.context import current_caller
from cmux_team.views.team import Team


def main(team: Team, caller: Caller, *, is_home: bool = False) -> int:
    if "TMUX" in os.environ:  # tmux converts colours for the real terminal, whatever TERM says
        os.environ.setdefault("TEXTUAL_COLOR_SYSTEM", "truecolor")
    sys.setswitchinterval(0.001)  # so that a thread drawing a long tab does not delay key presses
    gc.set_threshold(20_000)  # starting creates many objects but no garbage
    from cmux_team.ui.dashboard.app import Dashboard

    app = Dashboard(team, caller, is_home=is_home)
    app.run()
    return app.return_code or 0


if __name__ == "__main__":
    team = Team(Path(sys.argv[1]))
    sys.exit(main(team, current_caller(team), is_home=True))
