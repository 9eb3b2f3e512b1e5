"""Runs the real agent CLIs for one turn against a recording model, to see which skills they tell it of."""

import json
import os
import socket
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).parents[2] / ".tools/node_modules/.bin"


def program(name):
    if not (PROGRAMS / name).exists():
        pytest.skip(f"{name} is not installed")
    if [interface for _, interface in socket.if_nameindex()] != ["lo"]:
        pytest.skip("needs a network with only loopback: use tests/isolated")
    return str(PROGRAMS / name)


def ask_claude(folder, *options, calls=(), env=None):
    """The requests that Claude Code sent. The model makes each of `calls`, a tool and its input, and stops."""
    command = [program("claude"), "--print", "--permission-mode", "manual", *options, "--", "Hello"]
    with _model(list(calls)) as (url, requests):
        settings = {
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_AUTH_TOKEN": "dummy",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_MAX_RETRIES": "0",
        }
        _run(command, folder, settings | (env or {}))
    return requests


def ask_codex(folder):
    with _model([]) as (url, requests):
        provider = f'model_providers.m={{name="m",base_url="{url}/v1",env_key="KEY",wire_api="responses"}}'
        options = ["--skip-git-repo-check", "-c", 'model_provider="m"', "-c", provider]
        _run([program("codex"), "exec", *options, "Hello"], folder, {"KEY": "dummy"})
    return requests


def _run(command, folder, env):
    env = os.environ | {"TMPDIR": os.environ["HOME"]} | env
    done = subprocess.run(command, cwd=folder, env=env, input="", capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr


@contextmanager
def _model(calls):
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            is_a_turn = "input" in body or bool(body.get("tools"))
            if is_a_turn:
                requests.append(json.dumps(body, ensure_ascii=False))
            call = calls.pop(0) if is_a_turn and calls else None
            events = _RESPONSE if "input" in body else _message(call, len(requests))
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            self.wfile.write(
                "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events).encode()
            )

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()


_RESPONSE = [{"type": "response.completed", "response": {"id": "response"}}]


def _message(call, turn):
    block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}
    if call:
        block = {"type": "tool_use", "id": f"toolu_{turn}", "name": call[0], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call[1])}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{turn}", "role": "assistant", "model": "mock", "content": [], "usage": usage}
    return [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "tool_use" if call else "end_turn"},
            "usage": usage,
        },
        {"type": "message_stop"},
    ]
