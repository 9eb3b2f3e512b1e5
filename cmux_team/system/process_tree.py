"""Finds and ends the processes that we started, and only those.

Each carries a tag in its environment, which survives a double fork and a restart of ours.
A stored pid or a name could be somebody else's.
"""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

import psutil

TAG_VARIABLE = "CMUX_TEAM_MARK"
GRACE = 2.0


def find_tagged(prefix: str) -> list[psutil.Process]:
    """Tagged processes, the rest of the sessions that they lead, and all their descendants."""
    sessions, found = {}, set()
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            sessions[pid] = os.getsid(pid)
            if sessions[pid] and psutil.Process(pid).environ().get(TAG_VARIABLE, "").startswith(prefix):
                found.add(pid)
    if found:
        found |= {pid for pid, session in sessions.items() if session in found}
        found |= _descendants(found, [pid for pid, session in sessions.items() if session])
    # Leaders first: a pane's wrapper must get its signal before its agent dies, or it reports a crash.
    ordered = sorted(found - {os.getpid()}, key=lambda pid: sessions[pid] != pid)
    return [process for pid in ordered if (process := _living(pid))]


def kill_tagged(prefix: str) -> None:
    """SIGTERM first, then SIGKILL. The search is repeated, since a dying process may start another."""
    for number in (signal.SIGTERM, signal.SIGKILL, signal.SIGKILL):
        if not (processes := find_tagged(prefix)):
            return
        terminate(processes, number)


def terminate(
    processes: list[psutil.Process], number: signal.Signals = signal.SIGTERM, grace: float = GRACE
) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)
    deadline = time.monotonic() + grace
    while (
        processes := [process for process in processes if _living(process.pid)]
    ) and time.monotonic() < deadline:
        time.sleep(0.003)
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


def command_lines(prefix: str) -> list[list[str]]:
    lines = []
    for process in find_tagged(prefix):
        with suppress(psutil.Error):
            lines.append(process.cmdline())
    return lines


def memory_in_use(pid: int) -> int:
    """The resident bytes of a process and its descendants."""
    total = 0
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.Error):
                total += process.memory_info().rss
    return total


def is_running_in(program: str, folder: Path) -> bool:
    """This only looks. No process is ever ended by its name."""
    seen = (process.info for process in psutil.process_iter(["name", "cwd"]))
    return any(each["name"] == program and Path(each["cwd"] or "/").is_relative_to(folder) for each in seen)


def _descendants(roots: set[int], everyone: list[int]) -> set[int]:
    parents = {}
    for pid in everyone:
        with suppress(psutil.Error):
            parents[pid] = psutil.Process(pid).ppid()
    family = set(roots)
    while children := {pid for pid, parent in parents.items() if parent in family} - family:
        family |= children
    return family


def _living(pid: int) -> psutil.Process | None:
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        if process.status() != psutil.STATUS_ZOMBIE:
            return process
    return None
