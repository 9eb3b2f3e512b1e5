"""A scripted Chat Completions API on loopback, for agents that use an OpenAI-compatible server."""

import json
import re
import time
import uuid

from tests.support import messages_api
from tests.support.messages_api import MessagesApi, Refusal, strings

USAGE = {
    "prompt_tokens": 1000,
    "completion_tokens": 10,
    "total_tokens": 1010,
    "prompt_tokens_details": {"cached_tokens": 200},
}
MODEL = "scripted"


def tool(name, /, **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"id": f"call_{uuid.uuid4().hex[:20]}", "type": "function", "function": function}


def bash(command):
    """OpenCode's shell tool."""
    return tool("bash", command=command, description="step")


class Turn:
    """One request, as a script sees it. `news` is what came after the model's last reply."""

    def __init__(self, body, messages, tools):
        self.body, self.tools = body, tools
        self.text = "\n".join(strings([it for it in messages if it.get("role") != "system"]))
        self.everything = "\n".join(strings(body))
        said = "\n".join(strings([it for it in messages if it.get("role") == "user"]))
        header = re.search(r"\[CMUX-TEAM-AGENT\]\nRole: (\S+)\nTask: (.*)", said)
        self.role, self.title = header.groups() if header else ("master", "")
        replies = (at for at, it in enumerate(messages) if it.get("role") in ("assistant", "model"))
        self.news = "\n".join(strings(messages[max(replies, default=-1) + 1 :]))


class ChatApi(MessagesApi):
    """Scripted like the Messages API; a reply may also be a list of tool calls. Its base URL is `url`/v1."""

    def __init__(self):
        super().__init__()
        self.RequestHandlerClass = Handler
        self.paths = []

    def answer(self, turn):
        if not turn.tools:  # a side request, such as for a title
            return self.title
        self.turns.append(turn)
        script = self.scripts.get(turn.role)
        reply = script.pop(0) if script else "Nothing more to do."
        while callable(reply):
            reply = reply(turn)
        return [reply] if isinstance(reply, dict) else reply


class Handler(messages_api.Handler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):  # noqa: N802
        self.send_json(
            200, {"object": "list", "data": [{"id": MODEL, "object": "model", "owned_by": "tests"}]}
        )

    def do_POST(self):  # noqa: N802
        body = self.read_json()
        tools = [it["function"]["name"] for it in body.get("tools") or []]
        reply = self.server.answer(Turn(body, body["messages"], tools))
        if isinstance(reply, Refusal):
            error = {"message": "scripted refusal", "type": reply.kind, "param": None, "code": reply.kind}
            return self.send_json(reply.status, {"error": error}, reply.headers)
        if not body.get("stream"):
            return self.send_json(200, completion(body, reply))
        events = [*map(json.dumps, chunks(body, reply)), "[DONE]"]
        return self.send(200, "text/event-stream", "".join(f"data: {event}\n\n" for event in events))

    def read_json(self):
        self.server.paths.append(self.path)
        return json.loads(self.rfile.read(int(self.headers["content-length"])))

    def send_json(self, status, value, headers=()):
        self.send(status, "application/json", json.dumps(value), headers)


def envelope(body, kind):
    return {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": kind,
        "created": int(time.time()),
        "model": body["model"],
    }


def finish_reason(reply):
    return "stop" if isinstance(reply, str) else "tool_calls"


def completion(body, reply):
    message = {"content": reply} if isinstance(reply, str) else {"content": None, "tool_calls": reply}
    choice = {"index": 0, "message": {"role": "assistant"} | message, "finish_reason": finish_reason(reply)}
    return envelope(body, "chat.completion") | {"choices": [choice], "usage": USAGE}


def chunks(body, reply):
    """Text and arguments come in two pieces each. As at OpenAI, usage comes only if it is asked for."""
    deltas = [{"role": "assistant", "content": ""}]
    if isinstance(reply, str):
        deltas += [{"content": piece} for piece in halves(reply)]
    else:
        for index, call in enumerate(reply):
            opening = call | {"index": index, "function": call["function"] | {"arguments": ""}}
            pieces = [
                {"index": index, "function": {"arguments": it}}
                for it in halves(call["function"]["arguments"])
            ]
            deltas += [{"tool_calls": [fragment]} for fragment in (opening, *pieces)]
    common = envelope(body, "chat.completion.chunk")
    for delta in deltas:
        yield common | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield common | {"choices": [{"index": 0, "delta": {}, "finish_reason": finish_reason(reply)}]}
    if (body.get("stream_options") or {}).get("include_usage"):
        yield common | {"choices": [], "usage": USAGE}


def halves(text):
    middle = len(text) // 2
    return text[:middle], text[middle:]
