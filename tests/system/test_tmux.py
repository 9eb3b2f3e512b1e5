"""Messages through the tmux on PATH, and a server that hangs."""

import os
import shutil
import signal
import sys
import threading

import psutil
import pytest

from cmux_team.errors import ToolTimeout
from cmux_team.system import tmux as tmux_module
from cmux_team.system.tmux import Tmux, message_problem
from tests.support.project import eventually

# Plays another version's `paste-buffer` in front of the real tmux.
WRAPPER = """#!{python} -IS
import subprocess, sys
words, text = sys.argv[1:], None
if "list-commands" in words:
    sys.exit(print("paste-buffer (pasteb) [{flags}] [-s separator] [-b buffer-name] [-t target-pane]"))
if "load-buffer" in words:
    at, text = words.index("paste-buffer") + 1, sys.stdin.buffer.read()
    if "-S" in words[at:]:
        assert "S" in "{flags}", "unknown flag -S"
        del words[words.index("-S", at)]
    elif {escapes}:
        text = text.replace(b"\\x1b", b"^[")
    words[at:at] = {verbatim}
sys.exit(subprocess.run([{real!r}, *words], input=text).returncode)
"""


@pytest.fixture
def tmux(tmp_path):
    """Its one pane writes what it is sent to the file `received`."""
    server = Tmux(f"test-{os.urandom(4).hex()}")
    server.boot("team", ["sh", "-c", 'stty raw -echo; cat >"$0"', str(tmp_path / "received")], os.environ)
    eventually((tmp_path / "received").exists)
    yield server
    server.kill_server()


@pytest.fixture
def play(tmux, tmp_path, monkeypatch):
    def install(flags, escapes):
        real = {"real": shutil.which("tmux"), "verbatim": tmux._verbatim_flag()}
        script = WRAPPER.format(python=sys.executable, flags=flags, escapes=escapes, **real)
        (tmp_path / "tmux").write_text(script)
        (tmp_path / "tmux").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)

    return install


@pytest.mark.parametrize("in_copy_mode", [False, True])
@pytest.mark.parametrize("version", ["installed", "3.6", "3.7"])
def test_a_message_arrives_as_one_paste_and_enter(tmux, play, tmp_path, version, in_copy_mode):
    if version != "installed":
        play("-dprS" if version == "3.7" else "-dpr", escapes=version == "3.7")
    if in_copy_mode:
        tmux("copy-mode", "-t", "%0")
    text = "one;\n\ttwo \\ 試験 🎉\n" * 2000
    tmux.submit("%0", text)
    eventually(lambda: (tmp_path / "received").read_bytes().endswith(b"\r"))
    assert (tmp_path / "received").read_bytes() == f"\x1b[200~{text}\x1b[201~\r".encode()


def test_a_trial_message_shows_a_tmux_that_changes_the_bytes(play):
    assert message_problem() == ""
    play("-dpr", escapes=True)
    assert "arrived as b'^[[200~A line" in message_problem()


def test_retries_on_a_hung_server_pile_up_no_threads_or_processes(tmux, monkeypatch):
    server, us = int(tmux("display-message", "-p", "#{pid}")), psutil.Process()
    threads, children = set(threading.enumerate()), set(us.children())
    os.kill(server, signal.SIGSTOP)
    try:
        with monkeypatch.context() as patch:
            patch.setattr(tmux_module, "TIMEOUT", 0.2)
            for _ in range(4):
                with pytest.raises(ToolTimeout):
                    tmux.text("%0")
        assert set(us.children()) <= children
        assert len(set(threading.enumerate()) - threads) <= 1
    finally:
        os.kill(server, signal.SIGCONT)
    assert tmux("display-message", "-p", "back") == "back"
    eventually(lambda: set(threading.enumerate()) <= threads)
