"""`events`."""

import json
import subprocess
import time

import pytest

from cmux_team.model.events import Advised
from cmux_team.store.history import History


def events(project, *flags):
    return [json.loads(line) for line in project.arrange("events", "--json", *flags).splitlines()]


def test_a_tasks_whole_life_is_there_in_order(project):
    project.task(ready=False)
    task = project.start(approve=True, check="test -e work").task("touch work")
    project.attention("approval")
    project.run("approve-task", task)
    project.wait(task)
    own = events(project, "--task", "2")
    kinds = [each["kind"] for each in own if each["kind"] != "judged"]
    assert kinds == ["filed", "made_ready", "started", "attempt_started", "approved", "landed", "summarized"]
    assert {each["gate"]: each["result"] for each in own if "gate" in each}["check"] == "pass"
    assert own[-2]["commit"] == project.git("rev-parse", "HEAD")
    everything = events(project)
    assert [each["number"] for each in everything] == list(range(1, len(everything) + 1))
    assert {each["task_id"] for each in everything} == {None, "001", task}


def test_each_event_is_one_line_that_cannot_steer_the_terminal(project):
    project.arrange("abort-task", project.task(title="Mend it"), "--journal", "Two\nlines \x1b[2J")
    filed, _, aborted = project.run("events", "--task", "1").stdout.splitlines()
    assert filed.endswith("  001   filed (person)  Mend it")
    assert "aborted (person)  Two lines" in aborted
    assert "\x1b" not in aborted
    assert events(project)[-1]["journal"] == "Two\nlines \x1b[2J"


def test_since_leaves_out_what_is_older(project):
    History(project.team).append(Advised("Old", task_id=project.task(), time=time.time() - 9 * 3600))
    assert ["Old" in project.arrange("events", "--since", each) for each in ("8h", "2d")] == [False, True]


def test_follow_prints_each_new_event_at_once(project):
    first, second = project.task(ready=False), project.task(ready=False)
    command = ["cmux-team", "events", "--follow", "--task", first]
    with subprocess.Popen(command, cwd=project.root, stdout=subprocess.PIPE, text=True) as follower:
        try:
            assert "filed" in follower.stdout.readline()
            project.arrange("abort-task", second)
            project.arrange("close-task", first)
            assert "closed" in follower.stdout.readline()
        finally:
            follower.terminate()


@pytest.mark.parametrize(("flag", "words"), [("--task=9", "no task 009"), ("--since=x", "not a duration")])
def test_bad_input_is_named(project, flag, words):
    assert words in project.run("events", flag, code=1).stderr
