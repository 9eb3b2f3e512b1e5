"""Runs inside an agent's pod, by itself: starts the agent, and carries its traffic over one `exec` stream.

The cluster has no route to the user's machine. So the agent's own input and output, its model requests
and its `cmux-team` commands all travel on that stream, as frames of one JSON line each.
"""

from __future__ import annotations

import base64
import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Callable  # noqa: UP035 (the image may have Python 3.8)

STDOUT, STDERR = 0, 1  # the agent's channels. Each connection gets the next number
CHUNK = 64 * 1024
PING_SECONDS = 20
SILENCE_SECONDS = 90  # after this long without a ping, either end gives the other up
# The `cmux-team` of the pod. It reads its input only where the real one would.
# An `await-` command may take hours, so the bridge pings with spaces until it has the reply.
COMMAND = f"""
import json, os, socket, sys
words = sys.argv[1:]
has_input = "-" in words or any(word.endswith("=-") for word in words) or words[:2] == ["artifacts", "add"]
request = json.dumps([words, sys.stdin.read() if has_input else ""]).encode() + b"\\n"
address = ("127.0.0.1", int(os.environ["CMUX_TEAM_RELAY"]))
try:
    with socket.create_connection(address, timeout={SILENCE_SECONDS}) as relay:
        relay.sendall(request)
        code, output, errors = json.loads(relay.makefile().readline())
except (OSError, ValueError):
    sys.exit("Error: The team gave no reply. See with `cmux-team status` whether this command took effect.")
sys.stdout.write(output)
sys.stderr.write(errors)
sys.exit(code)
"""

_output_lock = threading.Lock()


def encode_frame(kind: str, channel: int, data: bytes = b"") -> bytes:
    return json.dumps([kind, channel, base64.b64encode(data).decode()]).encode() + b"\n"


def decode_frame(line: bytes) -> tuple[str, int, bytes]:
    kind, channel, data = json.loads(line)
    return str(kind), int(channel), base64.b64decode(data)


def send(kind: str, channel: int, data: bytes = b"") -> None:
    with _output_lock:
        sys.stdout.buffer.write(encode_frame(kind, channel, data))
        sys.stdout.buffer.flush()


def in_background(function: Callable[..., object], *args: object) -> threading.Thread:
    thread = threading.Thread(target=function, args=args, daemon=True)
    thread.start()
    return thread


def pass_on(read: Callable[[int], bytes], channel: int) -> None:
    with suppress(OSError):
        while data := read(CHUNK):
            send("data", channel, data)
    send("close", channel)


def end_processes_with(variable: str, value: str) -> None:
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if os.fsencode(f"{variable}={value}") in (path / "environ").read_bytes().split(b"\0"):
                os.kill(int(path.name), signal.SIGKILL)


class Relay:
    def __init__(self, plan: dict[str, Any]) -> None:
        self._connections: dict[int, socket.socket] = {}
        self._channels = itertools.count(STDERR + 1)
        model = f"127.0.0.1:{self._listen('model')}"
        env = {name: value.replace(plan["proxy"], model) for name, value in plan["env"].items()}
        for name, text in {**plan["files"], "/work/bin/cmux-team": f"#!{sys.executable}{COMMAND}"}.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            (draft := Path(f"{name}.{os.getpid()}")).write_text(text, encoding="utf-8")
            draft.chmod(0o755)
            draft.replace(name)
        self._port = str(self._listen("command"))
        env.update(CMUX_TEAM_RELAY=self._port, PATH=f"/work/bin:{os.environ['PATH']}")
        # Its last launch may still be at work: a node does not always notice that a stream is cut.
        end_processes_with("CMUX_TEAM_AGENT_ID", env["CMUX_TEAM_AGENT_ID"])
        pipe = subprocess.PIPE
        self._agent = subprocess.Popen(
            ["sh", "-c", 'exec "$@"', "sh", *plan["argv"]],  # so that a missing program exits with 127
            cwd=plan["cwd"],
            env={**os.environ, **env},
            stdin=pipe if plan["has_input"] else subprocess.DEVNULL,
            stdout=pipe,
            stderr=pipe,
            bufsize=0,
            start_new_session=True,
        )

    def run(self) -> None:
        agent = self._agent
        assert agent.stdout
        assert agent.stderr
        readers = [
            in_background(pass_on, agent.stdout.read, STDOUT),
            in_background(pass_on, agent.stderr.read, STDERR),
        ]
        in_background(self._receive)
        in_background(self._keep_pod_alive)
        code = agent.wait()
        self._end_agent()
        for reader in readers:
            reader.join(2)
        send("exit", 0, b"%d" % code)

    def _receive(self) -> None:
        for line in sys.stdin.buffer:
            kind, channel, data = decode_frame(line)
            with suppress(OSError, KeyError):
                if channel == STDOUT and self._agent.stdin:
                    os.write(self._agent.stdin.fileno(), data)
                elif kind == "data":
                    self._connections[channel].sendall(data)
                else:
                    self._connections.pop(channel).shutdown(socket.SHUT_RDWR)
        self._end_agent()  # its pane is gone

    def _end_agent(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._agent.pid, signal.SIGKILL)
        end_processes_with("CMUX_TEAM_RELAY", self._port)

    def _keep_pod_alive(self) -> None:
        while True:
            Path("/work/alive").touch()
            send("ping", 0)  # a load balancer closes a stream that is silent
            time.sleep(PING_SECONDS)

    def _listen(self, service: str) -> int:
        listener = socket.create_server(("127.0.0.1", 0))
        in_background(partial(self._accept, listener, service))
        return int(listener.getsockname()[1])

    def _accept(self, listener: socket.socket, service: str) -> None:
        while True:
            connection, channel = listener.accept()[0], next(self._channels)
            self._connections[channel] = connection
            send(service, channel)
            in_background(pass_on, connection.recv, channel)


if __name__ == "__main__":
    Relay(json.loads(sys.stdin.buffer.readline())).run()
    os._exit(0)  # a thread still reads stdin
