"""A night alone: ten tasks through the real Claude Code, on the settings that `init` writes."""

import json
import os
import shutil
import threading
import time
from http.server import ThreadingHTTPServer

import pytest

from cmux_team.adapters.agents.registry import sandboxed_permissions_problem
from cmux_team.model.settings import Settings
from tests.adapters.agents.test_sandboxed_permissions import REGISTRY, CompanyProxy
from tests.support.messages_api import Refusal, bash, write
from tests.support.protocol import report

PROJECT = {
    "package.json": '{"name": "shop", "scripts": {"test": "node --test"}}\n',
    "test/shop.test.js": "require('node:test')('it adds', () => require('node:assert').equal(1 + 1, 2))\n",
    ".gitignore": "node_modules\n",
}
NPMRC = f"registry={REGISTRY}/\nfetch-retries=0\naudit=false\nfund=false\nupdate-notifier=false\n"
USES_TINY = "require('node:test')('it has tiny', () => require('node:assert').ok(require('tiny')))\n"
ADD_PART = "mkdir -p src && echo {0} | tee src/{0}.js && echo \"require('../src/{0}.js')\" > test/{0}.test.js"
QUESTION = "Which currency should prices be in?"
OUTAGE = Refusal(529, "overloaded_error")


class Model:
    """Plays each task's lead. One task meets an outage, and a later one the account's usage limit."""

    def __init__(self):
        done = [report("conductor"), "Done."]
        self.steps = {f"Part {number}": [bash(ADD_PART.format(number)), *done] for number in range(1, 9)}
        self.steps["Part 2"][1:1] = [OUTAGE, OUTAGE]
        self.steps["Use tiny"] = [bash("npm install tiny"), write("test/tiny.test.js", USES_TINY), *done]
        blocked = report("conductor", f"Blocked\n\n{QUESTION}")
        self.steps["Show prices"] = [write("prices.js", "// half done\n"), blocked, "I need an answer."]
        self.limit_resets_at, self.limit_was_shown = 0, False

    def __call__(self, turn):
        # The limit is renewed until the test has seen it, however slow the machine is.
        if (self.limit_resets_at or turn.title == "Part 6") and not self.limit_was_shown:
            self.limit_resets_at = int(time.time()) + 6
        if time.time() < self.limit_resets_at:
            window = {
                "status": "rejected",
                "representative-claim": "five_hour",
                "reset": self.limit_resets_at,
            }
            headers = [(f"anthropic-ratelimit-unified-{name}", value) for name, value in window.items()]
            return Refusal(429, "rate_limit_error", headers)
        return self.steps[turn.title].pop(0)


@pytest.fixture
def registry(home, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), CompanyProxy) as server:
        server.urls = []
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        for name in ("HTTP_PROXY", "HTTPS_PROXY"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("NO_PROXY", "localhost,127.0.0.1")
        (home / ".npmrc").write_text(NPMRC)
        yield
        server.shutdown()


@pytest.mark.usefixtures("registry")
@pytest.mark.slow
@pytest.mark.timeout(600)
def test_ten_tasks_end_with_nine_landed_one_question_and_no_wait_at_a_prompt(project, claude):
    if problem := sandboxed_permissions_problem(Settings()):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(problem)
    shutil.rmtree(project.team.folder)
    project.commit(PROJECT)
    project.run("init")
    written = project.team.settings_file.read_text()
    assert json.loads(written)["permissions"] == "sandboxed"

    model = Model()
    claude.scripts["conductor"] = [model] * 200
    titles = ["Use tiny", "Show prices", *(f"Part {number}" for number in range(1, 9))]
    tasks = {title: project.task("", "--no-verify", title=title, role=None) for title in titles}
    project.run("start", "--detach", "--no-dashboard")
    kinds = set()

    def look():
        attention = {item["kind"]: item["reason"] for item in project.status()["attention"]}
        kinds.update(attention)
        model.limit_was_shown |= "the five-hour limit, which resets at" in attention.get("limit", "")
        return sum(entry["status"] == "closed" for entry in project.states().values()) == 9

    project.until(look, timeout=400)

    assert sorted(project.landed()) == [task for title, task in tasks.items() if title != "Show prices"]
    [item] = project.status()["attention"]
    assert (item["kind"], item["task_id"]) == ("blocker", tasks["Show prices"])
    assert QUESTION in item["reason"]
    assert "tiny" in json.loads((project.root / "package.json").read_text())["dependencies"]
    assert not (project.root / "prices.js").exists()
    assert {529, 429} < {request["status"] for request in project.json("trace", "--limit", 500)}
    assert kinds - {"dialog"} == {"blocker", "limit"}  # a slow start can look like a dialog for a moment
    assert "agent_waiting" not in project.log()
    assert "Sent back" not in project.log()
    assert project.team.settings_file.read_text() == written
