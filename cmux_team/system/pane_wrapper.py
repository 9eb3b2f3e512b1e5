"""The process in each pane: it runs one agent and records its end, or keeps one service alive.

It runs as a bare script, so it imports nothing of ours. tmux's own hooks miss deaths, and its
command line holds neither a long prompt nor, safely, a key.
"""

import fcntl
import marshal
import os
import signal
import sys
import termios
import time

CRASH_LOOP = 10  # this many short runs in a row
SHORT_RUN_SECONDS = 10.0
IMMEDIATE_RESTARTS = 5
MAX_BACK_OFF_SECONDS = 120
HEALTHY_RUN_SECONDS = 600.0  # after such a run, earlier deaths no longer count
# These describe the pane, not the terminal that ran `start`.
PANE_VARIABLES = ("TERM", "TERM_PROGRAM", "TERM_PROGRAM_VERSION", "TMUX", "TMUX_PANE", "CMUX_TEAM_MARK")


class Terminated(Exception):
    """The pane is going away, or we were told to end."""


def run_agent(title: str, launch_file: str, lock_file: str) -> None:
    if not take_lock(lock_file):
        return
    try:
        with open(launch_file, "rb") as file:
            launch = marshal.load(file)
        os.unlink(launch_file)  # so that a launch that the manager has withdrawn can never start
    except FileNotFoundError:
        return
    env = environment(title) | launch["env"]
    for name in ("TMUX", "TMUX_PANE", *launch["unset"]):
        env.pop(name, None)
    try:
        child = spawn(launch["argv"], env, launch["cwd"], launch["stdin"])
        post(launch, type="launched", pid=child, pane=os.environ["TMUX_PANE"])
        code = wait(child)
        screen = last_output()
    except Terminated:
        post(launch, type="lost")
        raise
    post(launch, type="lost" if code and screen is None else "exited", code=code, text=screen or "")
    while True:  # the pane keeps showing its last output, until the manager ends this process
        signal.pause()


def keep_alive(title: str, report_file: str, back_off_file: str, lock_file: str, *argv: str) -> None:
    if not take_lock(lock_file):
        return
    short_runs = deaths = 0
    while short_runs < CRASH_LOOP:
        if deaths > IMMEDIATE_RESTARTS and not back_off(deaths, back_off_file):
            deaths = 0
        began = time.monotonic()
        service = spawn(list(argv), environment(title), "/", "")
        try:
            code = wait(service)
        except Terminated:
            signal.alarm(5)
            os.waitpid(service, 0)  # so that a free lock means that the service has gone too
            raise
        if code == 0:
            return
        lasted = time.monotonic() - began
        short_runs = short_runs + 1 if lasted < SHORT_RUN_SECONDS else 0
        deaths = deaths + 1 if lasted < HEALTHY_RUN_SECONDS else 1
        print(f"The {title} ended with {code}.", flush=True)
    atomic_write(report_file, last_output() or "")


def back_off(deaths: int, back_off_file: str) -> bool:
    """Wait twice as long after each death. False if `start` cut the wait short, by deleting the file."""
    seconds = min(2 ** (deaths - IMMEDIATE_RESTARTS - 1), MAX_BACK_OFF_SECONDS)
    print(f"It starts again in {seconds} s, or at `cmux-team start`.", flush=True)
    deadline = time.monotonic() + seconds
    try:
        atomic_write(back_off_file, "")
    except OSError:  # a full disk may be why it dies
        time.sleep(seconds)
        return True
    try:
        while time.monotonic() < deadline:
            time.sleep(0.05)
            os.stat(back_off_file)
        os.unlink(back_off_file)
    except FileNotFoundError:
        return False
    return True


def take_lock(lock_file: str) -> bool:
    lock = os.open(lock_file, os.O_RDONLY | os.O_CREAT, 0o666)
    for _ in range(100):  # a probe holds it for an instant
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.01)
        else:
            return True
    return False


def environment(title: str) -> dict[str, str]:
    """Get the environment of the latest `start` from tmux. The same call titles the pane."""
    naming = ("set-option", "-p", "-t", os.environ["TMUX_PANE"], "@title", title)
    stored = tmux(*naming, ";", "show-options", "-sv", "@environment")
    if not stored:
        raise Terminated
    ours = {name: os.environ[name] for name in PANE_VARIABLES if name in os.environ}
    return dict(marshal.loads(bytes.fromhex(stored))) | ours


def spawn(argv: list[str], env: dict[str, str], cwd: str, stdin: str) -> int:
    """Start it as the terminal's foreground job, so that Ctrl-C reaches it and not us."""
    if child := os.fork():
        return child
    try:
        os.setpgid(0, 0)
        os.tcsetpgrp(1, os.getpid())
        disable_ctrl_z()
        for number in (signal.SIGTTOU, signal.SIGINT, signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        os.chdir(cwd)
        if stdin:
            os.dup2(os.open(stdin, os.O_RDONLY), 0)
        os.execvpe(argv[0], argv, env | {"PWD": cwd})
    except (OSError, ValueError) as error:
        print(f"Cannot run {argv[0]}: {error}", flush=True)
    finally:
        os._exit(127)


def disable_ctrl_z() -> None:
    """Turn Ctrl-Z off.

    It can stop a shell's child between vfork and exec, and the shell then hangs unseen.
    """
    modes = termios.tcgetattr(1)
    modes[-1][termios.VSUSP] = os.fpathconf(1, "PC_VDISABLE")
    termios.tcsetattr(1, termios.TCSANOW, modes)


def wait(child: int) -> int:
    try:
        while os.WIFSTOPPED(status := os.waitpid(child, os.WUNTRACED)[1]):
            os.killpg(child, signal.SIGCONT)  # it suspended itself, and no shell is here to say `fg`
    except Terminated:
        os.kill(child, signal.SIGHUP)
        raise
    return os.waitstatus_to_exitcode(status)


def last_output() -> str | None:
    screen = tmux("capture-pane", "-p", "-J", "-S", "-200", "-t", os.environ["TMUX_PANE"])
    return None if screen is None else screen.strip()[-8000:]


def tmux(*args: str) -> str | None:
    """Run tmux without `subprocess`, which would take longer to import than all the rest takes to run."""
    ours, theirs = os.pipe()
    wiring = [(os.POSIX_SPAWN_DUP2, theirs, 1)]
    client = os.posix_spawnp("tmux", ["tmux", "-u", *args], os.environ, file_actions=wiring)
    os.close(theirs)
    with open(ours, encoding="utf-8", errors="replace") as reply:
        text = reply.read()
    return None if os.waitpid(client, 0)[1] else text


def post(launch: dict[str, str], **event: object) -> None:
    import json  # only now: it would hold up the agent's start for as long as all the rest does

    name = f"{time.time_ns()}-{os.getpid()}.{launch['agent']}.{launch['id']}.event"
    while True:
        try:
            return atomic_write(f"{launch['inbox']}/{name}", json.dumps(event))
        except OSError as error:
            if event["type"] == "lost" or isinstance(error, FileNotFoundError):
                return None  # the manager sees that the lock is free
            time.sleep(1)  # a full disk must not turn a finished agent into a lost one


def atomic_write(path: str, text: str) -> None:
    temporary = f"{os.path.dirname(path)}/.{os.urandom(6).hex()}"
    try:
        with open(temporary, "x", encoding="utf-8") as file:
            file.write(text)
        os.rename(temporary, path)
    finally:
        if os.path.exists(temporary):
            os.unlink(temporary)


def raise_terminated(number: int, frame: object) -> None:
    for repeat in (signal.SIGHUP, signal.SIGTERM):
        signal.signal(repeat, signal.SIG_IGN)
    raise Terminated


if __name__ == "__main__":
    signal.signal(signal.SIGHUP, raise_terminated)
    signal.signal(signal.SIGTERM, raise_terminated)
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        (run_agent if sys.argv[1] == "agent" else keep_alive)(*sys.argv[2:])
    except Terminated:
        os._exit(0)
