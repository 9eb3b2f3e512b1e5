"""`fork_client.py MODULE ADDRESS ARGS...` stands for `python -m MODULE ARGS...`. See fork_server.py.

It imports only what is built in, so that it starts in a few milliseconds.
"""

import _socket
import marshal
import os
import sys


def needs_new_interpreter(env):
    """Python reads these variables as it starts. And a fork would be outside an agent's sandbox."""
    special = ("PYTHON", "LC_", "CMUX_TEAM_BOX")
    return env.get("LANG") != "C.UTF-8" or any(name.startswith(special) for name in env)


def fork(address, argv, env, cwd, streams):
    """Returns a connection, on which the exit code arrives. Closing it kills the fork."""
    path = f"{address}.{os.urandom(8).hex()}"
    with open(path, "x+b", buffering=0) as request:
        os.unlink(path)
        request.write(marshal.dumps((argv, env)))
        folder = os.open(cwd, os.O_RDONLY)
        descriptors = b"".join(
            each.to_bytes(4, sys.byteorder) for each in (*streams, folder, request.fileno())
        )
        connection = _socket.socket(_socket.AF_UNIX)
        connection.connect(address)
        connection.sendmsg([b"!"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptors)])
        os.close(folder)
    return connection


if __name__ == "__main__":
    _, module, address, *args = sys.argv
    if needs_new_interpreter(os.environ):
        os.execv(sys.executable, [sys.executable, "-P", "-m", module, *args])
    server = fork(address, [module, *args], dict(os.environ), ".", (0, 1, 2))
    code = int(server.recv(16) or 1)
    if code < 0:
        os.kill(os.getpid(), -code)
    os._exit(code)
