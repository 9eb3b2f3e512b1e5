"""Runs the real agent CLIs for one prompt against a recording model, to see what they tell it.

A test that calls these needs the `real_agents` fixture.
"""

import json
import os
import subprocess
from contextlib import closing

from tests.support.messages_api import Handler, MessagesApi


def run_agent(*command, folder=None, env=None):
    settings = {"TMPDIR": os.environ["HOME"], "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    env = os.environ | settings | (env or {})
    done = subprocess.run(command, cwd=folder, env=env, input="", capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def ask_claude(folder, *options, prompt="Hello", replies=(), env=None):
    """The text of each request that Claude Code sent. The model gives `replies`, and then stops."""
    with closing(MessagesApi()) as api:
        api.scripts["master"] = list(replies)
        model = {
            "ANTHROPIC_BASE_URL": api.url,
            "ANTHROPIC_AUTH_TOKEN": "dummy",
            "CLAUDE_CODE_MAX_RETRIES": "0",
        }
        command = ["claude", "--print", "--permission-mode", "manual", *options, "--", prompt]
        run_agent(*command, folder=folder, env=model | (env or {}))
    return [turn.everything for turn in api.turns]


def ask_codex(folder):
    with closing(MessagesApi()) as api:
        api.RequestHandlerClass = _EmptyResponse
        provider = (
            f'model_providers.m={{name="m",base_url="{api.url}/v1",env_key="KEY",wire_api="responses"}}'
        )
        options = ["--skip-git-repo-check", "-c", 'model_provider="m"', "-c", provider]
        run_agent("codex", "exec", *options, "Hello", folder=folder, env={"KEY": "dummy"})
    return api.turns


class _EmptyResponse(Handler):
    """Codex speaks the Responses API."""

    def do_POST(self):  # noqa: N802 - the name that http.server calls
        self.server.turns.append(self.rfile.read(int(self.headers["content-length"])).decode())
        event = {"type": "response.completed", "response": {"id": "response"}}
        self.send(200, "text/event-stream", f"event: {event['type']}\ndata: {json.dumps(event)}\n\n")
