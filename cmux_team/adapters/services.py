"""The long-lived processes of a team, each in a pane that starts it again when it dies."""

import sys

from cmux_team.store.services import crash_report_path, watchdog_lock
from cmux_team.store.team import Team
from cmux_team.system.tmux import wrapper

MODULES = {
    "manager": "cmux_team.engine",
    "proxy": "cmux_team.trace.proxy",
    "dashboard": "cmux_team.ui.dashboard",
}


def service_command(team: Team, service: str) -> list[str]:
    argv = (sys.executable, "-P", "-m", MODULES[service], team.root)
    return wrapper("keep", service, crash_report_path(team, service), watchdog_lock(team, service), *argv)
