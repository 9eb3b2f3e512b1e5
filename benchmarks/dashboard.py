"""The dashboard with 1,000 tasks, on a real pseudo-terminal, beside a Textual app that shows one line."""

import fcntl
import os
import pty
import select
import signal
import statistics
import struct
import subprocess
import sys
import termios
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from cmux_team.actions.tasks import create_task
from cmux_team.lifecycle import start_stop
from cmux_team.lifecycle.init import init_team
from cmux_team.model.permissions import PERSON
from cmux_team.model.task import Status, Task
from cmux_team.store.files import write_record
from cmux_team.store.task_sync import edit_tasks
from cmux_team.store.team import Team
from cmux_team.system.git import Git
from cmux_team.system.tmux import Tmux

TASKS, RUNS, PRESSES, IDLE = 1000, 5, 20, 15.0
ROWS, COLUMNS = 50, 200
DASHBOARD = [sys.executable, "-m", "cmux_team", "dashboard"]
BARE_APP = """
from textual.app import App
from textual.widgets import Static

class Bare(App):
    def compose(self):
        yield Static("QUEUED")

    def on_key(self, event):
        self.query_one(Static).update(f"▌{event.key}")

Bare().run()
"""
BARE = [sys.executable, "-c", BARE_APP]

Row = tuple[str, str, str, str]


class Terminal:
    def __init__(self, end: int, child: subprocess.Popen[bytes]) -> None:
        self.end, self.process = end, psutil.Process(child.pid)

    def seconds_until(self, text: str, action: Callable[[], object] = lambda: None) -> float:
        """From the end of the action, which is when there is something to show."""
        action()
        began, seen = time.perf_counter(), b""
        while text.encode() not in seen:
            if not select.select([self.end], [], [], 30)[0]:
                raise TimeoutError(f"{text!r} never showed")
            seen += os.read(self.end, 1 << 16)
        return time.perf_counter() - began

    def drain(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            if select.select([self.end], [], [], left)[0]:
                os.read(self.end, 1 << 16)

    def key_press(self) -> str:
        times = []
        for key in b"jk" * (PRESSES // 2):
            self.drain(0.2)
            times.append(self.seconds_until("▌", lambda key=key: os.write(self.end, bytes([key]))))
        return f"{statistics.median(times) * 1000:.0f} ms (worst {max(times) * 1000:.0f})"

    def idle(self) -> str:
        self.drain(2)
        before = sum(self.process.cpu_times()[:4])
        self.drain(IDLE)
        return f"{(sum(self.process.cpu_times()[:4]) - before) / IDLE:.1%} of a core"


@contextmanager
def _opened(argv: list[str], folder: Path) -> Iterator[Terminal]:
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", ROWS, COLUMNS, 0, 0))
    env = os.environ | {"TERM": "xterm-256color", "COLORTERM": "truecolor"}
    with subprocess.Popen(argv, cwd=folder, env=env, stdin=theirs, stdout=theirs, stderr=theirs) as child:
        try:
            yield Terminal(ours, child)
        finally:
            child.kill()
            os.close(ours)
            os.close(theirs)


@contextmanager
def _team(root: Path) -> Iterator[Team]:
    """Three tasks run, and the rest are in equal parts queued, drafts and closed."""
    git = Git(root, "user.name=Benchmark", "user.email=benchmark@example.invalid", "commit.gpgsign=false")
    git("init", "--quiet")
    git("commit", "--quiet", "--no-verify", "--allow-empty", "--message", "Start")
    agents = {"idle": {"command": ["sleep", "3600"]}}
    settings = {"agent": "idle", "agents": agents, "master": False, "trace": {"enabled": False}}
    write_record(Team(root).settings_file, settings | {"worktrees_dir": str(root.parent / "worktrees")})
    for key, value in (("user.name", "Benchmark"), ("user.email", "benchmark@example.invalid")):
        git("config", key, value)
    team = init_team(root)[0]
    with edit_tasks(team) as store:
        for number in range(TASKS):
            status = (Status.READY, Status.DRAFT, Status.CLOSED)[number % 3]
            store.add(Task(title=f"Make part {number} of the product better"), "Some **words**.", status)
    try:
        start_stop.start(team, PERSON, dashboard=False)
        yield team
    finally:
        start_stop.stop(team, PERSON)


def _first_paint(argv: list[str], team: Team, text: str) -> str:
    times = []
    for _ in range(RUNS):
        with _opened(argv, team.root) as terminal:
            times.append(terminal.seconds_until(text))
    return f"{statistics.median(times):.2f} s"


def _change(terminal: Terminal, team: Team) -> str:
    times = []
    for number in range(RUNS * 2):
        terminal.drain(0.43)
        title = f"Arrival{number}"
        times.append(
            terminal.seconds_until(
                title, lambda title=title: create_task(team, PERSON, title=title, ready=True, priority="high")
            )
        )
    return f"{statistics.median(times):.2f} s"


def _key_press_while_tmux_hangs(terminal: Terminal, team: Team) -> str:
    server = int(Tmux(team.key)("display-message", "-p", "#{pid}"))
    terminal.seconds_until("conductor · ", lambda: os.write(terminal.end, b"g2"))  # the live Pane tab
    os.kill(server, signal.SIGSTOP)
    try:
        return terminal.key_press()
    finally:
        os.kill(server, signal.SIGCONT)


def measure() -> list[Row]:
    with TemporaryDirectory() as folder:
        (root := Path(folder, "project").resolve()).mkdir()
        with _team(root) as team:
            with _opened(BARE, root) as bare:
                bare.seconds_until("QUEUED")
                bare_idle, bare_key = bare.idle(), bare.key_press()
            paint, bare_paint = _first_paint(DASHBOARD, team, "words"), _first_paint(BARE, team, "QUEUED")
            with _opened(DASHBOARD, root) as terminal:
                terminal.seconds_until("QUEUED")
                idle, change = terminal.idle(), _change(terminal, team)
                key = _key_press_while_tmux_hangs(terminal, team)
    return [
        ("Dashboard, 1,000 tasks: first full paint", paint, f"{bare_paint} for a bare Textual app", "1 s"),
        ("Dashboard: a change shows", change, f"{bare_key} for a bare repaint", "0.3 s"),
        ("Dashboard: a key press shows, while tmux hangs", key, f"{bare_key} in a bare app", "50 ms"),
        ("Dashboard: idle, three tasks running", idle, f"{bare_idle} for a bare app", "2%"),
    ]


if __name__ == "__main__":
    for row in measure():
        print(" | ".join(row))
