"""The HTTP side of a scripted GitHub: a Unix socket that the real `gh` talks to, and what can go wrong."""

import json
import re
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingUnixStreamServer


class Refusal(Exception):
    """A GraphQL error: its type and its message."""


def forbidden(*path):
    """The error for a field that a fine-grained token may not read."""
    return {"type": "FORBIDDEN", "path": path, "message": "Resource not accessible by personal access token"}


class Server:
    """`outage` is the reply to every request. `around_write(name, do)` decides when a write is done.

    `rewrite[operation](reply)` changes the reply to that GraphQL operation in place.
    """

    def __init__(self, path, github):
        self.path, self.github = path, github
        self.calls, self.outage = [], None
        self.rewrite = {}
        self.around_write = lambda name, do: do()
        self.plug_in()

    def plug_in(self):
        self._listener = ThreadingUnixStreamServer(str(self.path), _Handler)
        self._listener.answer = self._answer
        self._thread = threading.Thread(target=self._listener.serve_forever, args=(0.05,))
        self._thread.start()

    def unplug(self):
        if self.path.exists():
            self._listener.shutdown()
            self._listener.server_close()
            self._thread.join()
            self.path.unlink()

    def limit(self, seconds, *, secondary=False):
        if secondary:
            message = "You have exceeded a secondary rate limit."
            self.outage = 403, {"Retry-After": seconds}, {"message": message}
        else:
            headers = {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": int(time.time()) + seconds}
            fault = {"type": "RATE_LIMITED", "message": "API rate limit exceeded for user ID 1."}
            self.outage = 200, headers, {"errors": [fault]}

    def _answer(self, path, request):
        kind, name = re.match(r"(\w+) (\w+)", request["query"]).groups() if request else ("get", path)
        self.calls.append(name)
        if self.outage:
            return self.outage
        if not request:
            return self.github.rest(path)

        def do():
            with self.github.lock:
                return self.github.graphql(name, request["variables"])

        try:
            reply = {"data": self.around_write(name, do) if kind == "mutation" else do()}
        except Refusal as refusal:
            return 200, {}, {"data": None, "errors": [{"type": refusal.args[0], "message": refusal.args[1]}]}
        if name in self.rewrite:
            self.rewrite[name](reply)
        return 200, {}, reply


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._reply(None)

    def do_POST(self):
        if self.headers["Transfer-Encoding"] == "chunked":
            body = b""
            while size := int(self.rfile.readline(), 16):
                body += self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
        else:
            body = self.rfile.read(int(self.headers["Content-Length"]))
        self._reply(json.loads(body))

    def _reply(self, request):
        status, headers, body = self.server.answer(self.path, request)
        is_text = isinstance(body, str)
        data = (body if is_text else json.dumps(body)).encode()
        kind = "text/plain" if is_text else "application/json; charset=utf-8"
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in {"Content-Type": kind, "Content-Length": len(data), **headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *args):
        pass
