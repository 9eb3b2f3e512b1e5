"""A person's terminal: a private tmux server with one command in it, to type at and to read."""

import subprocess
import tempfile
from pathlib import Path

from tests.support.project import eventually


class Terminal:
    def __init__(self, command, cwd, size=(100, 30)):
        self._folder = tempfile.TemporaryDirectory(dir="/tmp")  # a socket's path must be short
        self._socket = Path(self._folder.name, "terminal")
        script = f'trap : INT; {command}; echo "[exit $?]"; exec cat'
        self._tmux("new-session", "-d", "-c", cwd, "-x", size[0], "-y", size[1], "sh", "-c", script)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._tmux("kill-server")
        self._folder.cleanup()

    def _tmux(self, *args):
        command = ["tmux", "-u", "-f", "/dev/null", "-S", self._socket, *map(str, args)]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    def screen(self):
        return self._tmux("capture-pane", "-p", "-J")

    def press(self, *keys):
        self._tmux("send-keys", *keys)

    def shows(self, text):
        return eventually(lambda: text in (seen := self.screen()) and seen, explain=self.screen)
