"""Has Claude Code run one command in its sandbox, which only a model's tool call can enter.

The model is a stand-in on loopback, and the settings folder an empty one, so it needs no login and costs
nothing.
"""

import json
import shlex
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from cmux_team.adapters.agents import claude_settings
from cmux_team.adapters.agents.adapter import Command, Launch
from cmux_team.errors import TeamError
from cmux_team.store.files import read_or_none, write_record
from cmux_team.trace.upstream import BASE_URL

LONGEST_COMMAND_MS = 600_000  # the most that its Bash tool accepts
_CHOOSES_ACCOUNT = ("ANTHROPIC_", "CLAUDE_CODE_USE_", "CLAUDE_CODE_OAUTH_")


@contextmanager
def in_its_sandbox(launch: Launch, argv: list[str]) -> Iterator[Command]:
    for path, managed in claude_settings.managed_settings(launch.env).items():
        if any(name.startswith(_CHOOSES_ACCOUNT) for name in managed.get("env") or {}):
            raise TeamError(f"{path} chooses Claude Code's model, so a trial would make real requests.")
    # Of the user's settings only these count. The project's could run hooks that nobody has trusted yet.
    users = read_or_none(claude_settings.config_folder(launch.env) / "settings.json", dict) or {}
    config = launch.folder / "config"
    write_record(config / "settings.json", {"sandbox": users.get("sandbox", {})}, durable=False)
    with _model(shlex.join(argv)) as url:
        settings = claude_settings.settings_for(launch._replace(base_url=url)) | {"hooks": {}}
        write_record(launch.folder / "settings.json", settings, mode=0o600, durable=False)
        flags = [
            *("--print", "--strict-mcp-config", "--setting-sources=user", "--tools=Bash"),
            *("--settings", str(launch.folder / "settings.json")),
            *claude_settings.permission_flags(launch),
        ]
        env = {name: "" for name in launch.env if name.startswith(_CHOOSES_ACCOUNT)}
        env |= {BASE_URL: url, "ANTHROPIC_AUTH_TOKEN": "none", "CLAUDE_CONFIG_DIR": str(config)}
        env |= {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "CLAUDE_CODE_MAX_RETRIES": "0"}
        env |= claude_settings.hide_placeholders(launch) | claude_settings.reach_local_registries(launch)
        program = [*launch.profile.program, *flags, "--", "Do nothing."]
        yield Command(program, env, prefix=claude_settings.repository_guard(launch))


@contextmanager
def _model(command: str) -> Iterator[str]:
    """The URL of a Messages API that calls for this command once."""
    calls = [{"command": command, "timeout": LONGEST_COMMAND_MS}]

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            call = calls.pop() if calls and request.get("tools") and request.get("stream") else None
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            for event in _reply(request.get("model", ""), call):
                self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())

        def log_message(self, *_: object) -> None:
            """The terminal is the user's."""

    with ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def _reply(model: str, call: object) -> list[dict[str, Any]]:
    if call:
        block = {"type": "tool_use", "id": "toolu_trial", "name": "Bash", "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call)}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}
    usage = {"input_tokens": 0, "output_tokens": 0}
    message = {"id": f"msg_{block['type']}", "type": "message", "role": "assistant", "model": model}
    end = {"stop_reason": "tool_use" if call else "end_turn"}
    return [
        {"type": "message_start", "message": message | {"content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": end, "usage": usage},
        {"type": "message_stop"},
    ]
