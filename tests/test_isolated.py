"""The suite cannot outlive pytest, or reach the machine's other processes."""

import fcntl
import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.support.project import eventually

ISOLATED = Path(__file__).with_name("isolated")


def is_held(path):
    with path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


@pytest.mark.parametrize("victim", ["the command", "the script"])
def test_a_daemon_ends_when_the_run_is_killed(tmp_path, victim):
    if b"isolated" not in subprocess.check_output([ISOLATED, "ps", "-o", "args=", "-p", "1"]):
        pytest.skip("this machine has no pid namespaces")
    (lock := tmp_path / "lock").touch()
    script = 'setsid -f flock "$0" sleep 100; exec sleep 100'
    with subprocess.Popen([ISOLATED, "sh", "-c", script, lock]) as run:
        eventually(lambda: is_held(lock))
        [first_process] = psutil.Process(run.pid).children()
        os.kill(run.pid if victim == "the script" else first_process.children()[0].pid, signal.SIGKILL)
    assert eventually(lambda: not is_held(lock))
