"""The long-lived processes of a team, each in a pane that starts it again when it dies."""

import sys
import time

from cmux_team.store.routes import proxy_is_up
from cmux_team.store.services import back_off_path, crash_report_path, stop_request, watchdog_lock
from cmux_team.store.team import Team
from cmux_team.system.tmux import wrapper

MODULES = {
    "manager": "cmux_team.daemon",
    "proxy": "cmux_team.trace.proxy",
    "dashboard": "cmux_team.ui.dashboard",
}
STOP_SECONDS = 10.0


def service_command(team: Team, service: str) -> list[str]:
    argv = (sys.executable, "-P", "-m", MODULES[service], team.root)
    files = (crash_report_path(team, service), back_off_path(team, service), watchdog_lock(team, service))
    return wrapper("keep", service, *files, *argv)


def stop_proxy(team: Team) -> None:
    """Returns when it has gone, or has had its time."""
    deadline = time.monotonic() + STOP_SECONDS
    with stop_request(team, "proxy"):
        while proxy_is_up(team) and time.monotonic() < deadline:
            time.sleep(0.005)
