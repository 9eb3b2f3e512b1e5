"""The trace proxy's process: `python -P -m cmux_team.trace.proxy ROOT`."""

import os
import signal
import sys
import time
from pathlib import Path

from cmux_team.store.routes import proxy_socket
from cmux_team.store.services import on_stop_request
from cmux_team.store.team import Team

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
# How long the recorder's thread may keep a stream waiting for the interpreter. Python's default is 5 ms.
SWITCH_SECONDS = 0.0002
SHUTDOWN_SECONDS = 8.0  # to store the last traces


def main(team: Team) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)  # until the server has its handlers for them
    with proxy_socket(team) as listener:
        if listener:
            on_stop_request(team, "proxy", _shut_down)
            # Connections queue on the socket while these load.
            import asyncio

            from cmux_team.trace.server import serve

            sys.setswitchinterval(SWITCH_SECONDS)
            asyncio.run(serve(team, listener, STOP_SIGNALS))


def _shut_down() -> None:
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(SHUTDOWN_SECONDS)
    os._exit(0)


if __name__ == "__main__":
    main(Team(Path(sys.argv[1])))
