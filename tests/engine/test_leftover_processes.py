"""What a task left running ends with it. The user's own programs, which it only started first, do not."""

import os
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from cmux_team.system import process_tree
from tests.support.project import eventually, is_alive
from tests.support.worktrees import Worktrees, shell

# `sh ~/serve NAME` records its pid under that name, and stays. `sh ~/daemon NAME` detaches first.
SERVE = 'echo $$ > ~/"$1.new"; mv ~/"$1.new" ~/"$1.pid"; exec sleep 600'
DAEMON = """python -c 'import subprocess as s, sys; s.Popen(sys.argv[1:], start_new_session=True)' \\
  sh ~/serve "$1" >/dev/null 2>&1"""


@pytest.fixture
def pid_of(home):
    (home / "serve").write_text(SERVE)
    (home / "daemon").write_text(DAEMON)
    started = []

    def pid_of(name):
        eventually((home / f"{name}.pid").exists)
        started.append(psutil.Process(int((home / f"{name}.pid").read_text())))
        return started[-1].pid

    yield pid_of
    for process in started:
        with suppress(psutil.Error):
            process.kill()


@pytest.fixture
def short_folder():
    """A socket's path is limited to about 100 bytes."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder)


@pytest.fixture
def tmux(short_folder):
    command = f"tmux -f /dev/null -S {short_folder}/tmux"
    yield command
    subprocess.run([*command.split(), "kill-server"], capture_output=True)


@pytest.fixture
def tag(home):
    return f"{home}/"


def run_tagged(script, tag, home):
    env = os.environ | {process_tree.TAG_VARIABLE: tag}
    subprocess.run(script, shell=True, cwd=home, env=env, start_new_session=True, check=True)


def test_the_users_tmux_outlives_the_task_that_started_it(project, home, pid_of, tmux):
    task = project.start().task(f"{tmux} new-session -d\nsh ~/daemon server\ngate go\ntouch work")
    project.reached("go")
    shell(f"{tmux} new-window 'sh ~/daemon backup; sh ~/serve window'", home)
    users, server = [pid_of("window"), pid_of("backup")], pid_of("server")
    project.open_gate("go")
    project.wait(task)
    assert not is_alive(server)
    project.run("stop")
    assert all(map(is_alive, users))
    assert len(shell(f"{tmux} list-windows", home).splitlines()) == 2


def test_a_server_that_the_task_ran_in_a_new_tmux_ends_without_the_users_window(home, pid_of, tmux, tag):
    run_tagged(f"{tmux} new-session -d 'sh ~/daemon worker; sh ~/serve server'", tag, home)
    shell(f"{tmux} new-window 'sh ~/serve window'", home)
    pids = [pid_of(name) for name in ("server", "worker", "window")]
    process_tree.kill_tagged(tag)
    assert list(map(is_alive, pids)) == [False, False, True]


@pytest.mark.skipif(not shutil.which("gpg-agent"), reason="needs GnuPG")
def test_a_gpg_agent_outlives_the_check_that_started_it(project, home, pid_of, short_folder):
    ask = f"gpg-connect-agent --homedir {short_folder} 'getinfo pid' /bye"
    check = (
        f"{ask} | sed -n 's/^D //p' > ~/gpg.pid; sh ~/daemon server; until [ -e ~/server.pid ]; do :; done"
    )
    assert not Worktrees(project).start("touch work").check(check).failed
    assert is_alive(pid_of("gpg"))
    assert not is_alive((home / "server.pid").read_text())


@pytest.mark.parametrize(
    ("name", "option", "survives"),
    [
        ("emacs-30.1", "--daemon", True),
        ("code", "", True),
        ("chrome", "--headless=new", False),
        ("code-generator", "", False),
    ],
)
def test_an_editor_lives_on_with_its_children(home, pid_of, tag, name, option, survives):
    (home / name).symlink_to(shutil.which("bash"))
    run_tagged(f"~/{name} -c 'sh ~/serve child; :' program {option} >/dev/null 2>&1 &", tag, home)
    child = pid_of("child")
    program = psutil.Process(child).ppid()
    process_tree.kill_tagged(tag)
    assert (is_alive(program), is_alive(child)) == (survives, survives)


def test_a_check_that_is_itself_such_a_program_still_ends(project, home):
    (home / "emacs").symlink_to(shutil.which("bash"))
    project.configure(check_timeout=0.3)
    result = Worktrees(project).start("touch work").check("exec ~/emacs -c 'sleep 600; :'")
    assert result.failed.failure == "timed out after 0.3 s"


def test_the_reused_pid_of_a_finished_command_is_left_alone(tag):
    with subprocess.Popen(["sleep", "600"], start_new_session=True) as stranger:
        process_tree.kill_tagged(tag, type("Finished", (), {"pid": stranger.pid, "returncode": 0}))
        assert stranger.poll() is None
        process_tree.kill_tagged(tag, stranger)
        assert stranger.wait() < 0
