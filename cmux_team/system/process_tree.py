"""Finds and ends the processes that we started, and only those.

Each carries a tag in its environment, which survives a double fork and a restart of ours.
A stored pid or a name could be somebody else's.
"""

import os
import signal
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import psutil

from cmux_team.system.user_programs import ProcessInfo, users_processes

TAG_VARIABLE = "CMUX_TEAM_MARK"
GRACE = 2.0


class Child(Protocol):
    """A process that we started in a session of its own."""

    @property
    def pid(self) -> int: ...
    @property
    def returncode(self) -> int | None: ...


def find_tagged(prefix: str, child: Child | None = None) -> list[psutil.Process]:
    """Tagged processes, their sessions and their descendants, apart from the user's own programs.

    The session of `child` counts as tagged, since macOS hides the environment of its own programs.
    """
    processes, sessions, tagged = {}, {}, set()
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            if session := os.getsid(pid):
                processes[pid], sessions[pid] = psutil.Process(pid), session
                if processes[pid].environ().get(TAG_VARIABLE, "").startswith(prefix):
                    tagged.add(pid)
    if child and (child.returncode is None or child.pid not in processes):  # or else its pid is reused
        tagged |= {pid for pid, session in sessions.items() if session == child.pid}
    if not tagged:
        return []
    parents = {}
    for pid, process in processes.items():
        with suppress(psutil.Error):
            parents[pid] = process.ppid()

    def family(roots: Collection[int]) -> set[int]:
        members = set(roots)
        while more := {pid for pid in parents if {parents[pid], sessions[pid]} & members} - members:
            members |= more
        return members

    found = {pid: _describe(processes[pid]) for pid in family(tagged)}
    ours = found.keys() - users_processes(found, family) - {os.getpid()}
    if child and child.returncode is None:
        ours |= family({child.pid} & found.keys())
    # Leaders first: a pane's wrapper must get its signal before its agent dies, or it reports a crash.
    ordered = sorted(ours, key=lambda pid: sessions[pid] != pid)
    return [processes[pid] for pid in ordered if _is_alive(processes[pid])]


def kill_tagged(prefix: str, child: Child | None = None) -> None:
    """End tagged processes, with SIGTERM and then SIGKILL.

    It searches again, as a dying one may start another.
    """
    for number in (signal.SIGTERM, signal.SIGKILL, signal.SIGKILL):
        if not (processes := find_tagged(prefix, child)):
            return
        _terminate(processes, number)


def signal_holder(pid: int, file: Path, number: signal.Signals) -> None:
    """Signal a process only if it has this file open. Otherwise its pid has become somebody else's."""
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        if any(each.path == str(file.resolve()) for each in process.open_files()):
            process.send_signal(number)


def _terminate(processes: list[psutil.Process], number: signal.Signals) -> None:
    """Signal these processes. psutil skips any whose pid has been reused since it was found."""
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)
    deadline = time.monotonic() + GRACE
    while (processes := list(filter(_is_alive, processes))) and time.monotonic() < deadline:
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


def memory_in_use(prefix: str, child: Child) -> int:
    """The resident bytes of a command, with the daemons that it has started."""
    total = 0
    for process in find_tagged(prefix, child):
        with suppress(psutil.Error):
            total += process.memory_info().rss
    return total


def is_running_in(program: str, folder: Path) -> bool:
    """Whether a program of this name runs in the folder. No process is ever ended by its name."""
    seen = (process.info for process in psutil.process_iter(["name", "cwd"]))
    return any(each["name"] == program and Path(each["cwd"] or "/").is_relative_to(folder) for each in seen)


def _describe(process: psutil.Process) -> ProcessInfo:
    with suppress(psutil.Error, OSError):
        info = process.as_dict(["ppid", "name", "cmdline", "environ"])  # what is hidden from us is None
        return ProcessInfo(info["ppid"], info["name"] or "", info["cmdline"] or [], info["environ"] or {})
    return ProcessInfo(0, "", [], {})


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
