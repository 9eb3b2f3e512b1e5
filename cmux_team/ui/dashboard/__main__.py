"""Runs the dashboard. As `python -m cmux_team.ui.dashboard ROOT`, it is the team's own pane."""

import gc
import os
import sys
from pathlib import Path

from cmux_team.store.team import Team


def main(team: Team, *, is_home: bool = False) -> int:
    if "TMUX" in os.environ:  # tmux fits any colour to the terminal, whatever its own TERM admits to
        os.environ.setdefault("TEXTUAL_COLOR_SYSTEM", "truecolor")
    sys.setswitchinterval(0.001)  # a key press must not queue behind a thread that draws a long page
    gc.set_threshold(20_000)  # starting makes many objects and no garbage
    from cmux_team.ui.dashboard.app import Dashboard

    app = Dashboard(team, is_home=is_home)
    app.run()
    return app.return_code or 0


if __name__ == "__main__":
    sys.exit(main(Team(Path(sys.argv[1])), is_home=True))
