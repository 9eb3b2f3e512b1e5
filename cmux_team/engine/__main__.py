"""`python -m cmux_team.engine ROOT`: the manager's process. It exits 0 only when told to stop."""

import os
import signal
import sys
from pathlib import Path

import anyio

from cmux_team.engine.loop import Manager
from cmux_team.engine.office import Office
from cmux_team.store.files import locked
from cmux_team.store.inbox import inbox_folder
from cmux_team.store.log import log
from cmux_team.store.services import STOP, ManagerRecord, git_lock, manager_lock, read_manager, wait_for_git
from cmux_team.store.team import Team
from cmux_team.system.git import Git
from cmux_team.system.tmux import Tmux

THREADS = 256  # each task's git and tmux calls block one, and a hung call must not starve the rest


async def serve(office: Office) -> None:
    anyio.to_thread.current_default_thread_limiter().total_tokens = THREADS
    async with anyio.create_task_group() as group:
        await Manager(office, group).serve()


def main(team: Team) -> None:
    # Every step is recorded before it acts, so the cleanest stop is the one that a kill gives too.
    signal.signal(STOP, lambda *_: os._exit(0))
    record = ManagerRecord(os.getpid(), str(Tmux(team.key).socket))
    while not read_manager(team):  # the lock may be a command's, which is ending a task by itself
        with manager_lock(team, record) as is_ours:
            if is_ours:
                manage(team, record)


def manage(team: Team, record: ManagerRecord) -> None:
    for folder in (team.tasks, inbox_folder(team)):
        folder.mkdir(exist_ok=True)
    wait_for_git(team)
    with locked(git_lock(team)) as lock:
        Git.held_locks.append(lock)
        log(team, "manager_started", pid=record.pid)
        print(f"The manager of {team.root} is running. `cmux-team status` shows its log.", flush=True)
        anyio.run(serve, Office(team, record))


if __name__ == "__main__":
    main(Team(Path(sys.argv[1])))
