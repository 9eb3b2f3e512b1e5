"""The demo's model: a Messages API on loopback that replies from `script.toml`."""

import json
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import Any

import msgspec
from msgspec import Struct

REPLY_DELAY = 1.7  # seconds for each reply, while somebody watches
UNSCRIPTED = "I am scripted, and my script does not cover this. A real agent would do it."


class ScriptedReply(Struct, forbid_unknown_fields=True):
    """One reply of the model. A step `again` is for a follow-up: a failed check, an answer, a message."""

    role: str
    say: str
    write: dict[str, str] = {}
    run: str = ""
    again: bool = False


class DemoTask(Struct, forbid_unknown_fields=True):
    """One task. One that `needs_approval` waits for the user, so the demo ends without it."""

    title: str
    body: str
    steps: list[ScriptedReply]
    role: str = ""
    depends_on: tuple[str, ...] = ()
    verify: bool | None = None
    needs_approval: bool = False


class Script(Struct, forbid_unknown_fields=True):
    answer: str  # to the question that one agent asks, unless the user is quicker
    project: dict[str, str]
    tasks: list[DemoTask]


def read_script() -> Script:
    return msgspec.toml.decode(Path(__file__).with_name("script.toml").read_bytes(), type=Script)


class Model(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, script: Script) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script, self.url = script, f"http://127.0.0.1:{self.server_address[1]}"
        self.skip_delay = threading.Event()

    def reply(self, messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """The scripted reply.

        The prompt's header says who asks, and the conversation's length how far it is.
        """
        self.skip_delay.wait(REPLY_DELAY)
        steps, turn = self._steps(messages[0]["content"]), len(messages) // 2
        if turn >= len(steps):
            return [{"type": "text", "text": "Done." if steps else UNSCRIPTED}]
        step = steps[turn]
        calls = [("write", {"path": path, "text": text}) for path, text in step.write.items()]
        calls += [("run", {"command": step.run})] if step.run else []
        uses = (
            {"type": "tool_use", "id": f"call-{turn}-{at}", "name": name, "input": given}
            for at, (name, given) in enumerate(calls)
        )
        return [{"type": "text", "text": step.say}, *uses]

    def _steps(self, prompt: str) -> list[ScriptedReply]:
        _, role, title = (line.partition(": ")[2] for line in prompt.split("\n")[:3])
        again = bool(re.search(r"^\[cmux-team message \d+\]$", prompt, re.MULTILINE))
        # A sub-agent's header has the title under which its Conductor spawned it.
        tasks = [it for it in self.script.tasks if it.title == title] or [
            it for it in self.script.tasks if not it.role and any(title in step.run for step in it.steps)
        ]
        return [step for task in tasks for step in task.steps if (step.role, step.again) == (role, again)]

    def handle_error(self, *_: object) -> None:
        """Print nothing: an agent that is killed closes its connection, which is expected."""


class _Handler(BaseHTTPRequestHandler):
    server: Model

    def do_POST(self) -> None:
        sent = self.rfile.read(int(self.headers["Content-Length"]))
        request = json.loads(sent)
        content = self.server.reply(request["messages"])
        usage = {"input_tokens": len(sent) // 4, "output_tokens": len(json.dumps(content)) // 4}
        reply = {"type": "message", "role": "assistant", "model": request["model"], "content": content}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply | {"usage": usage}).encode())

    def log_message(self, *_: object) -> None:
        """Log nothing, since the team's own traces are the record."""


@contextmanager
def serving(script: Script) -> Iterator[Model]:
    with Model(script) as model:
        threading.Thread(target=model.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield model
        finally:
            model.shutdown()
