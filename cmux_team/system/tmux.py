"""Runs commands on the team's private tmux server. Every call blocks, for a limited time."""

import marshal
import os
import re
import stat
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import ClassVar, NamedTuple

from cmux_team.errors import TeamError, ToolError, ToolTimeout
from cmux_team.system import process

SESSION = "team"
HOME_WINDOW = "team"
SERVICES_WINDOW = "services"
MAX_PANES = 6  # more would fit, but nobody could read them
USABLE_HEIGHT = 10
USABLE_WIDTH = 90  # of the dashboard. tmux.conf has it too
TIMEOUT = 10.0

_HERE = Path(__file__).parent


class Screen(NamedTuple):
    lines: list[str]  # with their colour escapes
    cursor_x: int
    cursor_y: int


def wrapper(*args: object) -> list[str]:
    """The command of every pane of ours. Without `site`, Python starts in a few milliseconds."""
    return [sys.executable, "-I", "-S", str(_HERE / "pane_wrapper.py"), *map(str, args)]


class Tmux:
    # By socket, the latest call that timed out. A hung server holds its pipes, so its thread lives on.
    _unanswered: ClassVar[dict[Path, threading.Thread]] = {}

    def __init__(self, key: str) -> None:
        # Not under the repository or $TMPDIR: a socket's path is limited to about 100 bytes.
        self.socket = Path(f"/tmp/cmux-team-{os.getuid()}").resolve() / key

    def __call__(self, *args: str) -> str:
        """Run commands, separated by a lone `;`."""
        from libtmux.common import tmux_cmd  # slow to import, and `start` is quicker without it

        if (earlier := self._unanswered.get(self.socket)) and earlier.is_alive():
            self.is_up()  # While the server hangs this times out, and leaves no thread behind.
        words = [f"{word[:-1]}\\;" if word.endswith(";") and word != ";" else word for word in args]
        # libtmux waits in the constructor with no time limit. This way we can reach its process meanwhile.
        call = tmux_cmd.__new__(tmux_cmd)
        arguments = (call, "-u", "-S", str(self.socket), *words)
        thread = threading.Thread(target=tmux_cmd.__init__, args=arguments, daemon=True)
        thread.start()
        thread.join(TIMEOUT)
        if thread.is_alive():
            self._unanswered[self.socket] = thread
            if hasattr(call, "process"):
                call.process.kill()
                call.process.wait()
            raise ToolTimeout(f"tmux did not answer `{args[0]}` within {TIMEOUT:g} s.")
        if not hasattr(call, "stdout"):
            raise ToolError("tmux could not be run.")
        if call.returncode:
            raise ToolError(f"`tmux {args[0]}` failed: {' '.join(call.stderr)}")
        return "\n".join(call.stdout)

    def is_up(self) -> bool:
        return self._run("has-session", "-t", f"={SESSION}").ok

    def boot(self, window: str, argv: Sequence[str], env: Mapping[str, str]) -> None:
        """Open a pane, in a server that is started if need be, with the user's keys and our options."""
        self.socket.parent.mkdir(mode=0o700, exist_ok=True)
        folder = self.socket.parent.lstat()
        if folder.st_uid != os.getuid() or stat.S_IMODE(folder.st_mode) & 0o077:
            raise TeamError(f"{self.socket.parent} is open to other users. Remove it, and try again.")
        if not self.is_up():
            opening = ["new-session", "-s", SESSION, "-n", window]
        elif self._run("has-session", "-t", f"={SESSION}:={window}").ok:
            opening = ["split-window", "-t", f"={SESSION}:={window}"]
        else:
            opening = ["new-window", "-t", f"={SESSION}:", "-n", window]
        preparation = ("-f", str(_HERE / "tmux.conf"), "start-server", ";", "source-file", "-", ";")
        result = self._run(*preparation, *opening, "-d", *argv, stdin=_environment_command(env), env=env)
        if not (result.ok or self.is_up()):
            raise ToolError(f"tmux could not start: {result.output}")

    def publish_environment(self, env: Mapping[str, str]) -> None:
        """Give the environment to new panes. It holds keys, so it goes through tmux's memory and no file."""
        self._require(self._run("source-file", "-", stdin=_environment_command(env)))

    def environment(self) -> dict[str, str]:
        stored = self._require(self._run("show-options", "-sv", "@environment"))
        return dict(marshal.loads(bytes.fromhex(stored)))

    def open_pane(
        self,
        window: str,
        argv: Sequence[str],
        env: Mapping[str, str],
        *,
        alone: bool = False,
        select: bool = False,
    ) -> None:
        """Tile a pane into a window of this name, or into another where there is none with room."""
        place = partial(self._place_pane, window, argv, env, alone=alone, select=select)
        try:
            place()
        except ToolError as error:
            if isinstance(error, ToolTimeout) or self.is_up():
                raise
            self.boot(SERVICES_WINDOW, ["cat"], os.environ)  # a manager in the foreground outlives the server
            place()

    def _place_pane(
        self, window: str, argv: Sequence[str], env: Mapping[str, str], *, alone: bool, select: bool
    ) -> None:
        command = [*(word for name, value in env.items() for word in ("-e", f"{name}={value}")), *argv]
        layout = "even-horizontal" if window == HOME_WINDOW else "tiled"
        split = ["split-window"] if select else ["split-window", "-d"]
        for target in [] if alone else self._windows_with_room(window):
            try:
                self(*split, "-t", target, *command, ";", "select-layout", "-t", target, layout)
            except ToolTimeout:
                raise
            except ToolError:
                continue
            return
        place = ["-b", "-t", f"={SESSION}:^"] if window == HOME_WINDOW else ["-d", "-t", f"={SESSION}:"]
        self("new-window", *place, "-n", window, *command)

    def text(self, pane: str) -> str:
        return self("capture-pane", "-p", "-J", "-t", pane)

    def screen(self, pane: str) -> Screen:
        cursor = ("display-message", "-p", "-t", pane, "#{cursor_x} #{cursor_y}")
        position, *lines = self(*cursor, ";", "capture-pane", "-p", "-e", "-t", pane).split("\n")
        x, y = map(int, position.split())
        return Screen(lines, x, y)

    def ensure_min_height(self, pane: str) -> None:
        """Make the pane tall enough. A small terminal can shrink it until its agent draws no input box."""
        is_low = f"#{{e|<:#{{pane_height}},{USABLE_HEIGHT}}}"
        self("if-shell", "-F", "-t", pane, is_low, f"resize-pane -t {pane} -y {USABLE_HEIGHT}")

    def zoom_if_narrow(self, pane: str) -> None:
        """Let a narrow pane fill its window, if it has the focus. Going to another pane there undoes that."""
        is_narrow = f"#{{e|<:#{{pane_width}},{USABLE_WIDTH}}}"
        is_due = f"#{{?window_zoomed_flag,0,#{{&&:#{{pane_active}},{is_narrow}}}}}"
        self("if-shell", "-F", "-t", pane, is_due, f"resize-pane -Z -t {pane}")

    def last_keystroke(self, pane: str) -> float:
        """When a person who is at this pane last pressed a key; 0 if nobody is."""
        clients = (
            line.split() for line in self("list-clients", "-F", "#{pane_id} #{client_activity}").splitlines()
        )
        return max((float(client[1]) for client in clients if client[0] == pane), default=0.0)

    def submit(self, pane: str, text: str) -> None:
        """Paste and Enter as one write. `text` must hold no escapes.

        We write the brackets ourselves, because `paste-buffer -p` leaves them out in copy mode.
        """
        buffer = ("-b", f"cmux-team{pane}")
        paste = ("paste-buffer", *self._verbatim_flag(), "-r", "-d", *buffer, "-t", pane)
        self._require(self._run("load-buffer", *buffer, "-", ";", *paste, stdin=_as_pasted(text)))

    def _verbatim_flag(self) -> list[str]:
        """The flag that makes tmux paste escapes as they are: -S from 3.7 on. Older versions refuse it.

        The server is asked, since it may be older than the program that is installed now.
        """
        usage = self._require(self._run("list-commands", "paste-buffer"))
        return ["-S"] if re.search(r"\[-\w*S\w*\]", usage) else []

    def focus(self, pane: str) -> None:
        self("select-window", "-t", pane, ";", "select-pane", "-t", pane)

    def is_around_us(self) -> bool:
        return os.environ.get("TMUX", "").startswith(f"{self.socket},")

    def attach_command(self) -> list[str]:
        return ["tmux", "-u", "-S", str(self.socket), "attach-session", "-E", "-t", f"={SESSION}"]

    def kill_server(self) -> None:
        if self.socket.exists():
            self._run("kill-server")
            self.socket.unlink(missing_ok=True)

    def _windows_with_room(self, name: str) -> list[str]:
        listing = self("list-panes", "-s", "-t", f"={SESSION}:", "-F", "#{window_id} #{window_name}")
        panes = Counter(line.split()[0] for line in listing.splitlines() if line.partition(" ")[2] == name)
        return [window for window, count in panes.items() if count < MAX_PANES]

    def _run(self, *args: str, stdin: str = "", env: Mapping[str, str] | None = None) -> process.Result:
        """For what libtmux cannot give a command: input, or an environment."""
        argv = ["tmux", "-u", "-S", str(self.socket), *args]
        return process.run(argv, stdin=stdin, env=env, cwd=Path("/"), timeout=TIMEOUT)

    def _require(self, result: process.Result) -> str:
        if not result.ok:
            raise ToolError(f"tmux failed: {result.output}")
        return result.out


def message_problem() -> str:
    """Sends a message to a pane of a scratch server. Returns what went wrong, or nothing if it arrived."""
    text = "A line;\n\tanother, with #{this} \\ é 試験 🎉"
    tmux, wanted = Tmux(f"trial-{os.urandom(4).hex()}"), _as_pasted(text).encode()
    with TemporaryDirectory() as folder:
        received = Path(folder, "received")
        try:
            reader = ["sh", "-c", 'stty raw -echo && exec cat >"$0"', str(received)]
            tmux.boot(HOME_WINDOW, reader, os.environ)
            _wait_until(received.exists)
            tmux.submit(tmux("display-message", "-p", "-t", f"={SESSION}:={HOME_WINDOW}", "#{pane_id}"), text)
            _wait_until(lambda: received.read_bytes().endswith(b"\r"))
            arrived = received.read_bytes()
        except (TeamError, OSError) as error:
            return str(error)
        finally:
            with suppress(ToolError):
                tmux.kill_server()
    return "" if arrived == wanted else f"It was sent as {wanted!r}, and arrived as {arrived!r}."


def _wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + TIMEOUT
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)


def _as_pasted(text: str) -> str:
    return f"\x1b[200~{text}\x1b[201~\r"


def _environment_command(env: Mapping[str, str]) -> str:
    return f"set-option -s @environment {marshal.dumps(dict(env)).hex()}\n"
