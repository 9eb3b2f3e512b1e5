"""Both ends of a pod's `cmux-team` command, with no cluster between them."""

import json
import socket
import subprocess
import sys

import anyio
import pytest

from cmux_team.adapters.kubernetes import relay
from cmux_team.adapters.kubernetes.bridge import answer_command


def answer(request):
    sent = []

    async def send(data):
        sent.append(data)

    async def run():
        await answer_command(request, send, anyio.CancelScope())

    anyio.run(run)
    return b"".join(sent)


def test_a_command_gives_up_on_a_silent_stream():
    script = relay.COMMAND.replace(f"timeout={relay.SILENCE_SECONDS}", "timeout=0.1")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        env = {"CMUX_TEAM_RELAY": str(silent.getsockname()[1])}
        done = subprocess.run([sys.executable, "-c", script, "status"], env=env, capture_output=True)
    assert (done.returncode, done.stderr[:30]) == (1, b"Error: The team gave no reply.")


def test_a_command_that_takes_long_is_pinged_until_its_reply(monkeypatch):
    monkeypatch.setattr(relay, "PING_SECONDS", 0.001)
    reply = answer(b'[["status", "--help"], ""]\n')
    assert reply.startswith(b" ")
    assert json.loads(reply)[1].startswith("Usage:")


@pytest.mark.parametrize(
    "line",
    [b'[["status"], "cut at the limit', b'[["status", "\\u0000"], ""]\n', b"[1]\n", b'[["stop"], ""]\n'],
)
def test_a_request_that_cannot_run_gets_an_error(line):
    code, _, errors = json.loads(answer(line))
    assert (code, errors[:7]) == (1, "Error: ")
