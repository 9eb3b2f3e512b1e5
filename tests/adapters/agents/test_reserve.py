"""The reserve, through the real agent programs. Each must read the same figures from the headers as we do."""

import json
import subprocess
import threading
import time

import pytest

from tests.support.messages_api import write
from tests.support.protocol import report
from tests.support.responses_api import patch

pytestmark = pytest.mark.slow


def claude_headers(five_hours, reset):
    values = {
        "status": "allowed",
        "5h-utilization": five_hours,
        "5h-reset": reset,
        "7d-utilization": 0.25,
        "7d-reset": reset + 86400,
    }
    return {f"anthropic-ratelimit-unified-{name}": value for name, value in values.items()}


def shown(project):
    return {each["window"]: each["used_percent"] for each in project.json("status")["quota"]}


@pytest.fixture
def subscription(claude, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_AUTH_TOKEN")
    monkeypatch.setenv("CLAUDE_CODE_OAUTH_TOKEN", "dummy")


def test_claude_code_finishes_its_task_in_the_reserve_and_the_next_waits_for_the_reset(
    project, claude, subscription
):
    was_seen, times = threading.Event(), {}

    def finish_just_before_the_reset(turn):
        was_seen.wait(60)
        times["reset"] = int(time.time()) + 15
        claude.headers = claude_headers(0.96, times["reset"])
        return "Done."

    def begin(turn):
        times["start"] = time.time()
        return write("second", "2")

    claude.headers = claude_headers(0.95, int(time.time()) + 3600)
    claude.scripts["implementer"] = [write("first", "1"), report(), finish_just_before_the_reset]
    claude.scripts["tester"] = [begin, report("tester"), "Done."]
    first = project.start(budget={"reserve_percent": 10}).task()
    assert project.until(lambda: shown(project)) == {"5-hour": 95, "weekly": 25}
    second = project.task(role="tester")
    assert "the 5-hour usage window to reset" in project.json("status")["waiting"][0]["reason"]
    was_seen.set()
    project.wait(second)
    assert times["start"] >= times["reset"]
    assert project.landed() == [first, second]


def test_claude_code_reads_the_same_windows_from_those_headers(project, claude, subscription):
    claude.headers = claude_headers(0.95, reset := int(time.time()) + 3600)
    command = ["claude", "-p", "Hello", "--output-format", "stream-json", "--verbose"]
    output = subprocess.run(command, cwd=project.root, input="", capture_output=True, text=True, check=True)
    events = [json.loads(line) for line in output.stdout.splitlines()]
    info = next(event["rate_limit_info"] for event in events if event["type"] == "rate_limit_event")
    assert info["unifiedWindows"] == {
        "five_hour": {"utilization": 0.95, "resetsAt": reset},
        "seven_day": {"utilization": 0.25, "resetsAt": reset + 86400},
    }


def test_codex_reads_the_same_window_and_its_next_task_waits(project, codex, home):
    reset = int(time.time()) + 3600
    values = {"used-percent": 92.5, "window-minutes": 10080, "reset-at": reset}
    codex.headers = {f"x-codex-primary-{name}": value for name, value in values.items()}
    done = patch(".team/output/implementer.md", "## Outcome\nDone")
    codex.scripts["implementer"] = [patch("work", "1"), done, "Done."]
    project.start(max_conductors=1, budget={"reserve_percent": 10})
    first, second = project.task(), project.task()
    project.wait(first)
    assert shown(project) == {"weekly": 92.5}
    assert [each["task_id"] for each in project.json("status")["waiting"]] == [second]
    its_own_record = "".join(path.read_text() for path in home.glob(".codex/sessions/**/*.jsonl"))
    assert f'"used_percent":92.5,"window_minutes":10080,"resets_at":{reset}' in its_own_record
