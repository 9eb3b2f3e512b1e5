"""A scripted Messages API on loopback, for the real Claude Code to talk to."""

import json
import re
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

USAGE = {"input_tokens": 1000, "output_tokens": 10, "cache_read_input_tokens": 0}


class Refusal(NamedTuple):
    status: int
    kind: str
    headers: tuple = ()


def tool(name, **arguments):
    return {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex[:20]}", "name": name, "input": arguments}


def bash(command, background=False):
    return tool("Bash", command=command, description="step", run_in_background=background)


def write(path, content):
    """Relative to the agent's folder."""
    return lambda turn: tool("Write", file_path=f"{turn.folder}/{path}", content=content)


class Turn:
    """One request, as a script sees it."""

    def __init__(self, body):
        self.body = body
        self.text = "\n".join(strings(body["messages"]))
        self.everything = "\n".join(strings(body))
        header = re.search(r"\[CMUX-TEAM-AGENT\]\nRole: (\S+)\nTask: (.*)", self.text)
        self.role, self.title = header.groups() if header else ("master", "")
        self.folder = re.search(r"working directory: (.*)", self.everything)[1]
        last_reply = max((i for i, m in enumerate(body["messages"]) if m["role"] == "assistant"), default=-1)
        self.news = "\n".join(strings(body["messages"][last_reply + 1 :]))


def strings(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings(item)


class MessagesApi(ThreadingHTTPServer):
    """`scripts` maps a role id to its replies, in order.

    A reply is text, a tool call, a `Refusal`, or a function from the `Turn` to one of those.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.scripts = {}
        self.turns = []
        self.headers = {}  # for every reply
        self.bytes_received = 0
        self.title = "A title"  # the reply to the side requests that name a session
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """An agent that is killed hangs up."""

    def heard(self, role):
        return [turn for turn in self.turns if turn.role == role]

    def reply(self, body):
        self.bytes_received += len(json.dumps(body, ensure_ascii=False).encode())
        if not body.get("tools"):
            return self.title
        turn = Turn(body)
        self.turns.append(turn)
        script = self.scripts.get(turn.role)
        reply = script.pop(0) if script else "Nothing more to do."
        while callable(reply):
            reply = reply(turn)
        return reply


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if "count_tokens" in self.path:
            return self.send(200, "application/json", json.dumps({"input_tokens": 1}))
        reply = self.server.reply(body)
        if isinstance(reply, Refusal):
            error = {"type": "error", "error": {"type": reply.kind, "message": "scripted refusal"}}
            return self.send(reply.status, "application/json", json.dumps(error), reply.headers)
        stream = (f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events(body, reply))
        return self.send(200, "text/event-stream", "".join(stream))

    def send(self, status, kind, text, headers=()):
        self.send_response(status)
        about_body = [("content-type", kind), ("content-length", len(text.encode()))]
        for name, value in [*about_body, *self.server.headers.items(), *headers]:
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(text.encode())


def events(body, reply):
    if isinstance(reply, str):
        block, delta, reason = {"type": "text", "text": ""}, {"type": "text_delta", "text": reply}, "end_turn"
    else:
        block, reason = reply | {"input": {}}, "tool_use"
        delta = {"type": "input_json_delta", "partial_json": json.dumps(reply["input"])}
    message = {"id": f"msg_{uuid.uuid4().hex}", "type": "message", "role": "assistant", "content": []}
    return [
        {"type": "message_start", "message": message | {"model": body["model"], "usage": USAGE}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 10}},
        {"type": "message_stop"},
    ]
