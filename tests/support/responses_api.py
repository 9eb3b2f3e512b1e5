"""A scripted Responses API on loopback, for the real Codex to talk to."""

import json
import re
import uuid

import zstandard

from tests.support import messages_api
from tests.support.messages_api import MessagesApi, Refusal, strings

USAGE = {"input_tokens": 1000, "output_tokens": 10, "total_tokens": 1010}
CONFIG = """
model_provider = "mine"
developer_instructions = "Mind the cat."
sandbox_mode = "read-only"
tui.animations = false

[model_providers.mine]
name = "Mine"
base_url = "{url}/gateway/v1"
env_key = "MY_KEY"
request_max_retries = 0
stream_max_retries = 0
"""
TRUST = '[projects.{root}]\ntrust_level = "trusted"\n'


def script(code):
    """Codex's models call every tool from JavaScript."""
    return {"type": "custom_tool_call", "name": "exec", "input": code, "call_id": uuid.uuid4().hex}


def shell(command, escalated=False, background=False):
    arguments = {"cmd": command, "yield_time_ms": 250 if background else 30_000}
    if escalated:
        arguments |= {"sandbox_permissions": "require_escalated", "justification": "It needs to."}
    return script(f"text(await tools.exec_command({json.dumps(arguments)}))")


def patch(path, content):
    added = "".join(f"+{line}\n" for line in content.splitlines())
    text = f"*** Begin Patch\n*** Add File: {path}\n{added}*** End Patch"
    return script(f"text(await tools.apply_patch({json.dumps(text)}))")


class Turn:
    """One request, as a script sees it."""

    def __init__(self, body):
        self.body, items = body, body["input"]
        self.text = "\n".join(strings(items))
        said = "\n".join(strings([item for item in items if item.get("role") == "user"]))
        header = re.search(r"\[CMUX-TEAM-AGENT\]\nRole: (\S+)", said)
        self.role = header[1] if header else "master"
        replies = (
            i
            for i, item in enumerate(items)
            if item.get("role") == "assistant" or item["type"].endswith("call")
        )
        self.news = "\n".join(strings(items[max(replies, default=-1) + 1 :]))


class ResponsesApi(MessagesApi):
    """Scripted like the Messages API. `paths` has the path of every request."""

    def __init__(self):
        super().__init__()
        self.RequestHandlerClass = Handler
        self.paths = []

    def reply(self, body):
        if form := body.get("text", {}).get("format"):  # Codex's own side requests
            return '{"outcome": "allow"}' if "outcome" in json.dumps(form) else '{"title": "A title"}'
        turn = Turn(body)
        self.turns.append(turn)
        replies = self.scripts.get(turn.role)
        reply = replies.pop(0) if replies else "Nothing more to do."
        while callable(reply):
            reply = reply(turn)
        return reply


class Handler(messages_api.Handler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):  # noqa: N802
        self.send(426 if self.headers["upgrade"] else 404, "application/json", "{}")

    def do_POST(self):  # noqa: N802
        self.server.paths.append(self.path)
        raw = self.rfile.read(int(self.headers["content-length"]))
        if self.headers["content-encoding"] == "zstd":
            raw = zstandard.ZstdDecompressor().decompressobj().decompress(raw)
        body = json.loads(raw)
        reply = self.server.reply(body)
        if isinstance(reply, Refusal):
            error = {"error": {"type": reply.kind, "message": "scripted refusal"}}
            return self.send(reply.status, "application/json", json.dumps(error), reply.headers)
        stream = (f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events(body, reply))
        return self.send(200, "text/event-stream", "".join(stream))


def events(body, reply):
    if isinstance(reply, str):
        reply = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": reply}]}
    response = {"id": f"resp_{uuid.uuid4().hex}", "model": body["model"], "usage": USAGE}
    return [
        {"type": "response.output_item.done", "item": reply},
        {"type": "response.completed", "response": response},
    ]
