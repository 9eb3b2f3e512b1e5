"""Runs `python -m MODULE` as a fork of a process that has loaded everything already.

Imports and the rules for credentials cost a command 0.3 s and a manager 2 s, which is most of a test.
The fork has the caller's environment, folder and standard streams, and is killed if the caller goes.

This file is the server. `fork_client.py` is the caller.
"""

import fcntl
import gc
import marshal
import os
import pkgutil
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
import time
import traceback
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path

CLIENT = Path(__file__).with_name("fork_client.py")
# These run as `__main__`, or are large and seldom used.
NOT_LOADED = ("__main__", "trace.proxy", "acp_", "kubernetes", "dashboard", "ui.web", "ui.mcp", "demo")
LIBRARIES = ("anyio._backends._asyncio", "libtmux.common", "pathspec")  # these are imported on first use


@contextmanager
def running_server(env):
    """Yields its address. It ends when its input does, so it cannot outlive a pytest that is killed."""
    with tempfile.TemporaryDirectory() as folder:  # a socket's path has to be short
        address, pipe = f"{folder}/socket", subprocess.PIPE
        command = [sys.executable, "-P", __file__, address]
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, cwd=folder, env=env) as server:
            assert server.stdout.readline(), "the fork server did not start"
            yield address


def load():
    import cmux_team
    from cmux_team.analysis import secrets

    for module in pkgutil.walk_packages(cmux_team.__path__, "cmux_team."):
        if not any(part in module.name for part in NOT_LOADED):
            import_module(module.name)
    for name in LIBRARIES:
        import_module(name)
    with open(__file__) as lock:  # the first worker compiles the rules, and the others read its cache
        fcntl.flock(lock, fcntl.LOCK_EX)
        secrets._scanner()


def pass_on(address):
    """The manager, the proxy and the commands of agents are forks too."""
    from cmux_team.adapters import environment, services

    python, client = (sys.executable, "-P", "-m"), (sys.executable, "-IS", str(CLIENT))
    wrapper = services.wrapper

    def forking_wrapper(*words):
        *before, module, root = words
        if module == services.MODULES["dashboard"]:  # only a real child hears its terminal's signals
            return wrapper(*words)
        return wrapper(*before[: -len(python)], *client, module, address, root)

    services.wrapper = forking_wrapper
    environment.CLI = (*client, "cmux_team", address)


def serve(listener):
    """Returns only in a fork, with the descriptors that its caller sent."""
    callers = {}  # by the pid of their fork
    child_ended, wakeup = socket.socketpair()
    wakeup.setblocking(False)
    signal.set_wakeup_fd(wakeup.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    while True:
        readable = select.select([sys.stdin, listener, child_ended, *callers.values()], [], [])[0]
        for pid in [pid for pid, caller in callers.items() if caller in readable or sys.stdin in readable]:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
            callers.pop(pid).close()
        if sys.stdin in readable:
            os._exit(0)
        if child_ended in readable:
            child_ended.recv(4096)
            report_exits(callers)
        if listener in readable:
            caller = listener.accept()[0]
            request, descriptors = socket.recv_fds(caller, 1, 5)[:2]
            if request and not (pid := os.fork()):
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                for each in (listener, child_ended, wakeup, caller, *callers.values()):
                    each.close()
                return descriptors
            if request:
                callers[pid] = caller
            for descriptor in descriptors:
                os.close(descriptor)


def report_exits(callers):
    while callers and (ended := os.waitpid(-1, os.WNOHANG))[0]:
        with callers.pop(ended[0]) as caller, suppress(OSError):
            caller.send(b"%d" % os.waitstatus_to_exitcode(ended[1]))


def become(descriptors):
    """Take the place of the process that the caller would have started. Returns the module to run."""
    *streams, folder, request = descriptors
    sys.argv, env = marshal.loads(os.pread(request, os.fstat(request).st_size, 0))
    os.setsid()
    os.fchdir(folder)
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
    for descriptor in descriptors:
        os.close(descriptor)
    sys.stdin = open(0, errors="surrogateescape", newline="\n", closefd=False)  # noqa: SIM115
    sys.stdout = open(1, "w", errors="surrogateescape", closefd=False)  # noqa: SIM115
    os.environ.clear()
    os.environ.update(env)
    time.tzset()
    tempfile.tempdir = None
    return sys.argv[0]


def run(module):
    code = 0
    try:
        runpy.run_module(module, run_name="__main__")
    except SystemExit as exit_:
        code = exit_.code or 0
    except BaseException:  # noqa: BLE001
        traceback.print_exc()
        code = 1
    with suppress(OSError):
        sys.stdout.flush()
    os._exit(code)


if __name__ == "__main__":
    load()
    pass_on(sys.argv[1])
    gc.freeze()  # or each fork's first collection would copy all of the memory
    server = socket.create_server(sys.argv[1], family=socket.AF_UNIX)
    print("ready", flush=True)
    run(become(serve(server)))
