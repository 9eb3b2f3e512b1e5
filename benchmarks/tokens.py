"""What a small task sends to the model, beside `claude -p` making the same tool calls.

The real Claude Code talks to a scripted API, in a network namespace with only loopback.
"""

import json
import os
import socket
import subprocess
import sys

from benchmarks.scratch import scratch_project
from tests.conftest import AGENT_PROGRAMS, ROOT
from tests.support.messages_api import MessagesApi, bash, tool, write
from tests.support.protocol import report

TITLE, BODY = "Fix add", "add() in app.py subtracts. Make it add, and test that."
CHECK = "python3 -m unittest -q"
FILES = {"app.py": "def add(a, b):\n    return a - b\n", ".gitignore": "__pycache__\n"}
TEST = """import unittest

from app import add


class TestAdd(unittest.TestCase):
    def test_add(self):
        self.assertEqual(add(1, 2), 3)
"""
VERIFIERS_TESTS = TEST + "".join(
    f"\n    def test_{name}(self):  # The task says that it adds.\n"
    f"        self.assertEqual(add({a}, {b}), {a + b})\n"
    for name, a, b in (("negative", -1, -2), ("zero", 4, 0), ("fractions", 0.5, 0.25), ("order", 2, 1))
)
CASES = (
    ("A small task", {}, 0.8),
    ("The same with review", {"review": True}, 1.1),
    ("The same with a Verifier", {"verify": True}, 1.5),
)


def read_app(turn):
    return tool("Read", file_path=f"{turn.folder}/app.py")


def fix_app(turn):
    return tool("Edit", file_path=f"{turn.folder}/app.py", old_string="a - b", new_string="a + b")


def work():
    steps = [bash("ls && git log --oneline -3"), read_app, fix_app, write("test_app.py", TEST)]
    return [*steps, bash(CHECK), bash("git diff")]


def bytes_sent(run):
    """The size of every request that `run` makes Claude Code send."""
    with scratch_project() as project:
        api = MessagesApi()
        trusted = {str(project.root): {"hasTrustDialogAccepted": True}}
        state = {"hasCompletedOnboarding": True, "projects": trusted}
        (project.root.parent / ".claude.json").write_text(json.dumps(state))
        os.environ |= {
            "PATH": f"{AGENT_PROGRAMS}{os.pathsep}{os.environ['PATH']}",
            "TERM": "xterm-256color",
            "ANTHROPIC_BASE_URL": api.url,
            "ANTHROPIC_AUTH_TOKEN": "dummy",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }
        project.commit(FILES)
        run(project, api)
        api.close()
        assert "a + b" in (project.root / "app.py").read_text()
        assert not any(api.scripts.values())
        return api.bytes_received


def alone(project, api):
    api.scripts["master"] = [*work(), "Done."]
    command = ["claude", "-p", "--permission-mode=acceptEdits", "--allowedTools=Bash", "--", BODY]
    subprocess.run(command, cwd=project.root, stdin=subprocess.DEVNULL, capture_output=True, check=True)


def as_a_task(**settings):
    def run(project, api):
        api.scripts["conductor"] = [*work(), report("conductor"), "Done."]
        if settings.get("review"):
            verdict = write(".team/output/reviewer.md", "## Verdict\nApproved\n")
            api.scripts["reviewer"] = [read_app, verdict, "Done."]
        if settings.get("verify"):
            tests = write("test_add_sums.py", VERIFIERS_TESTS)
            steps = [bash("ls && git log --oneline -3"), read_app, tests, bash(CHECK)]
            api.scripts["verifier"] = [*steps, report("verifier"), "Done."]
        project.start(agent="claude", trace={}, check=CHECK, **settings)
        project.run("create-task", "--title", TITLE, "--body", BODY, "--wait")
        assert (project.root / "test_add_sums.py").exists() == bool(settings.get("verify"))

    return run


def rows():
    baseline = bytes_sent(alone)
    for permissions in ("sandboxed", "ask"):
        for name, settings, target in CASES:
            sent = bytes_sent(as_a_task(permissions=permissions, **settings))
            yield (
                f"{name}, `{permissions}`: sent to the model",
                f"{sent / 1000:.0f} KB, {sent / baseline:.2f} times",
                f"`claude -p`: {baseline / 1000:.0f} KB",
                f"{target} times",
            )


def measure():
    command = [ROOT / "tests/isolated", sys.executable, "-m", "benchmarks.tokens"]
    return json.loads(subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout)


if __name__ == "__main__":
    can_run = [name for _, name in socket.if_nameindex()] == ["lo"] and (AGENT_PROGRAMS / "claude").exists()
    skipped = [("Sent to the model", "needs `make test` first, on Linux with namespaces", "", "")]
    print(json.dumps(list(rows()) if can_run else skipped))
