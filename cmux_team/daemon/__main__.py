"""`python -m cmux_team.daemon ROOT`: the manager's process. It exits 0 only when told to stop."""

import gc
import os
import sys
from pathlib import Path

import anyio

from cmux_team.store.files import locked
from cmux_team.store.inbox import inbox_folder
from cmux_team.store.log import log
from cmux_team.store.services import (
    ManagerRecord,
    git_lock,
    manager_lock,
    on_stop_request,
    read_manager,
    wait_for_git,
)
from cmux_team.store.team import Team
from cmux_team.system.git import Git
from cmux_team.system.tmux import Tmux


def main(team: Team) -> None:
    # Every step is recorded before it acts, so a stop can be as sudden as a kill.
    on_stop_request(team, "manager", lambda: os._exit(0))
    record = ManagerRecord(os.getpid(), str(Tmux(team.key).socket))
    while not read_manager(team):  # the lock may be held by a command that is ending a task by itself
        with manager_lock(team, record) as has_lock:
            if has_lock:
                _manage(team, record)


def _manage(team: Team, record: ManagerRecord) -> None:
    gc.set_threshold(20_000)  # starting creates many objects but no garbage
    from cmux_team.daemon.loop import serve

    for folder in (team.tasks, inbox_folder(team)):
        folder.mkdir(parents=True, exist_ok=True)
    wait_for_git(team)
    with locked(git_lock(team)) as lock:
        Git.held_locks.append(lock)
        log(team, "manager_started", pid=record.pid)
        print(f"The manager of {team.root} is running. `cmux-team status` shows its log.", flush=True)
        anyio.run(serve, team, record)


if __name__ == "__main__":
    main(Team(Path(sys.argv[1])))
