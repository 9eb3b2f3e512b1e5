"""A scripted Gemini API on loopback, for the real Gemini CLI to talk to."""

import json
import re

from tests.support import chat_api
from tests.support.chat_api import ChatApi, Turn, halves
from tests.support.messages_api import Refusal

USAGE = {
    "promptTokenCount": 1000,
    "cachedContentTokenCount": 200,
    "candidatesTokenCount": 6,
    "thoughtsTokenCount": 4,
    "totalTokenCount": 1010,
}
# What Gemini CLI is told when it asks for JSON: which model to use, who speaks next, whether it is in a loop.
VERDICTS = {
    "reasoning": "scripted",
    "model_choice": "pro",
    "complexity_reasoning": "scripted",
    "complexity_score": 100,
    "next_speaker": "user",
    "unproductive_state_analysis": "scripted",
    "unproductive_state_confidence": 0,
}


def tool(name, /, **arguments):
    return {"functionCall": {"name": name, "args": arguments}, "thoughtSignature": "c2NyaXB0ZWQ="}


def shell(command):
    return tool("run_shell_command", command=command, description="step")


def write(path, content):
    return tool("write_file", file_path=path, content=content)


class GeminiApi(ChatApi):
    """Scripted like the Chat Completions API. Its base URL is `url`.

    A `Refusal`'s kind is a status such as RESOURCE_EXHAUSTED. Its `retry-after` is sent in the body.
    """

    def __init__(self):
        super().__init__()
        self.RequestHandlerClass = Handler


class Handler(chat_api.Handler):
    def do_GET(self):  # noqa: N802
        self.refuse(Refusal(404, "NOT_FOUND"))

    def do_POST(self):  # noqa: N802
        body = self.read_json()
        model, method = re.search(r"/models/([^/]+):(\w+)", self.path).groups()
        if method == "countTokens":
            return self.send_json(200, {"totalTokens": 1})
        reply = self.reply_to(body)
        if isinstance(reply, Refusal):
            return self.refuse(reply)
        if method == "generateContent":
            parts = [{"text": reply}] if isinstance(reply, str) else reply
            return self.send_json(200, chunk(model, parts, is_last=True))
        parts = [{"text": piece} for piece in halves(reply)] if isinstance(reply, str) else reply
        events = [chunk(model, [part], is_last=part is parts[-1]) for part in parts]
        if "alt=sse" not in self.path:
            return self.send_json(200, events)
        return self.send(
            200, "text/event-stream", "".join(f"data: {json.dumps(it)}\r\n\r\n" for it in events)
        )

    def reply_to(self, body):
        if body.get("generationConfig", {}).get("responseMimeType") == "application/json":
            return json.dumps(VERDICTS)
        tools = [
            it["name"] for group in body.get("tools", []) for it in group.get("functionDeclarations", [])
        ]
        return self.server.answer(Turn(body, body["contents"], tools))

    def refuse(self, refusal):
        details = []
        if seconds := dict(refusal.headers).get("retry-after"):
            details.append({"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": f"{seconds}s"})
        error = {"code": refusal.status, "message": "scripted refusal", "status": refusal.kind}
        self.send_json(refusal.status, {"error": error | {"details": details}})


def chunk(model, parts, is_last):
    candidate = {"index": 0, "content": {"role": "model", "parts": parts}}
    if is_last:
        candidate["finishReason"] = "STOP"
    usage = USAGE if is_last else {"promptTokenCount": 1000, "totalTokenCount": 1000}
    return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": model}
