"""`cmux-team demo`, as someone with an empty home runs it."""

import os
import re
import signal
import subprocess
from contextlib import suppress

import psutil
import pytest

from cmux_team.demo.model import read_script
from tests.support.project import eventually
from tests.support.terminal import Terminal

BACKLOG = [task.title for task in read_script().tasks if not task.needs_approval]


@pytest.fixture(autouse=True)
def scratch(home, tmp_path, monkeypatch):
    """Where the demo works. Afterwards no process may still know of it."""
    (home / ".gitconfig").unlink()
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    yield tmp_path
    eventually(lambda: not left_running(tmp_path), timeout=10, explain=lambda: left_running(tmp_path))


def left_running(folder):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if f"{folder}/cmux-team-demo-" in " ".join(process.cmdline()):
                found.append(process.cmdline())
    return found


@pytest.mark.slow
def test_it_lands_its_backlog_without_a_key_a_git_identity_or_an_answer(scratch, home):
    done = subprocess.run(["cmux-team", "demo", "--keep"], capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert "agents are scripted" in done.stdout
    assert sorted(re.findall(r"^  [0-9a-f]{7,} (.*)", done.stdout, re.MULTILINE)) == sorted(BACKLOG)
    assert "(approval)" in done.stdout
    assert re.search(r"^http://127.0.0.1:\d+/\?token=\w*", done.stdout, re.MULTILINE)
    assert "cmux-team start" in done.stdout
    assert "002  Caught: a narrow fix passed its own test" in done.stdout
    log = next(scratch.glob("*/tally/.team/output/002/check-1.log")).read_text()
    assert re.findall(r"^FAIL: (\w+)", log, re.MULTILINE) == ["test_two_cents_are_left_over"]
    assert "008  Caught: its agent skipped a test" in done.stdout
    assert '004  Asked: "Round a tip up, or to the nearest cent?" Answered: "Round it up."' in done.stdout
    assert "The test `Money::test_shows_dollars_and_cents` is now skipped." in done.stderr
    assert "skip" not in next(scratch.glob("*/tally/tests/test_money.py")).read_text()
    for message in ("002  Sent back to the lead", "005  The conductor spawned its tester", "Needs you"):
        assert message in done.stderr
    assert "b pays a $3.00" in next(scratch.glob("*/tally/README.md")).read_text()
    assert os.listdir(home) == []


@pytest.mark.slow
def test_ctrl_c_stops_its_team_and_removes_its_folder(scratch):
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(["cmux-team", "demo"], **options) as demo:
        assert "Started" in demo.stderr.readline()
        demo.send_signal(signal.SIGINT)
        assert "Traceback" not in demo.stderr.read()
    assert demo.returncode == 130
    assert os.listdir(scratch) == []


@pytest.mark.slow
def test_a_backlog_that_does_not_land_is_an_error(monkeypatch):
    from cmux_team.errors import TeamError
    from cmux_team.ui.cli.demo import demo

    script = read_script()
    script.tasks = script.tasks[:1]
    script.tasks[0].steps = []  # its agent has no lines, so it changes nothing
    monkeypatch.setattr("cmux_team.demo.runner.read_script", lambda: script)
    monkeypatch.setenv("no_proxy", "")  # so that the demo's own is undone
    with pytest.raises(TeamError, match=r"did not land \(task 001\)"):
        demo.main([], standalone_mode=False)


@pytest.mark.slow
def test_on_a_terminal_it_shows_the_dashboard_and_finishes_after_a_detach(scratch):
    with Terminal("cmux-team demo", scratch, size=(100, 60)) as terminal:
        assert "scripted" in terminal.shows("NEEDS YOU")
        terminal.press("q")
        assert all(title in terminal.shows("[exit 0]") for title in BACKLOG)
    assert os.listdir(scratch) == []


@pytest.mark.slow
def test_closing_its_terminal_stops_its_team(scratch):
    with Terminal("cmux-team demo", scratch) as terminal:
        terminal.shows("RUNNING")
    eventually(lambda: os.listdir(scratch) == [])
