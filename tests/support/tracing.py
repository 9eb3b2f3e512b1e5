"""The trace proxy as a real process, an upstream to script, and replies for it to give."""

import http.client
import json
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest

from cmux_team.store.history import transaction
from cmux_team.store.routes import Route, proxy_pid
from cmux_team.trace.database import connect
from cmux_team.trace.exchange import Exchange
from cmux_team.trace.recording import record

MODEL = "claude-sonnet-4-5"
USAGE = {"input_tokens": 1000, "cache_read_input_tokens": 2000, "cache_creation_input_tokens": 400}
CODEX = Path(__file__).parents[2] / ".tools/node_modules/.bin/codex"
IS_OFFLINE = not any(stats.isup for name, stats in psutil.net_if_stats().items() if name != "lo")
needs_codex = pytest.mark.skipif(
    not (CODEX.exists() and IS_OFFLINE), reason="needs Codex, under tests/isolated"
)


def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


def compact(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


def sse(*events):
    return [b"event: %s\ndata: %s\n\n" % (event["type"].encode(), compact(event)) for event in events]


def message_events(*fragments, model=MODEL):
    deltas = ({"type": "text_delta", "text": fragment} for fragment in fragments)
    return sse(
        {
            "type": "message_start",
            "message": {
                "id": "m",
                "role": "assistant",
                "content": [],
                "model": model,
                "usage": USAGE | {"output_tokens": 1},
            },
        },
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 100}},
        {"type": "message_stop"},
    )


def conversation(*contents, model=MODEL, **fields):
    messages = [{"role": ("user", "assistant")[at % 2], "content": it} for at, it in enumerate(contents)]
    return compact({"model": model, "messages": messages, **fields, "stream": True})


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.command, self.path, self.headers, self.body))
        with suppress(ConnectionError):
            self.server.script(self)

    do_GET = do_POST = do_DELETE = do_CONNECT = answer  # noqa: N815

    def reply(self, chunks, status=200, headers=None, ends=True):
        self.send_response(status)
        for name, value in {"Content-Type": "text/event-stream", **(headers or {})}.items():
            self.send_header(name, value)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for chunk in chunks:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        if ends:
            self.wfile.write(b"0\r\n\r\n")
        else:
            self.close_connection = True

    def log_message(self, *_):
        pass


class Upstream(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_port}"
        self.seen = []
        self.script = lambda handler: handler.reply(message_events("Do", "ne."))
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        pass  # a proxy that stops resets its idle connections


def proxy_command(team):
    return [sys.executable, "-P", "-m", "cmux_team.trace.proxy", str(team.root)]


@contextmanager
def running_proxy(team, command=None):
    with subprocess.Popen(command or proxy_command(team)) as process:
        try:
            until(lambda: proxy_pid(team) == process.pid)
            yield process
        finally:
            process.terminate()


@contextmanager
def sending(url, body, headers=None, path="/v1/messages?beta=true", method="POST"):
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=30)
    try:
        connection.request(method, parts.path + path, body, headers or {})
        yield connection
    finally:
        connection.close()


def send(url, body=None, **options):
    with sending(url, conversation("Hello") if body is None else body, **options) as connection:
        response = connection.getresponse()
        response.body = response.read()
        return response


def record_request(team, task_id, moment=None, **fields):
    """Put a request into the traces, as the proxy would."""
    route = Route(f"{task_id}-implementer", task_id, "implementer", "")
    with closing(connect(team)) as db, transaction(db):
        return record(db, Exchange(route, moment or time.time(), **fields))
