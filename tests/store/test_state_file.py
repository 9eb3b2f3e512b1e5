"""`task-state.json` is written from the history. An edit of a status there is a request."""

import json

import pytest

from cmux_team.store.history import History
from cmux_team.store.task_sync import read_tasks


def edit(team, task_id, **fields):
    states = json.loads(team.state_file.read_text())
    states[task_id] |= fields
    team.state_file.write_text("\ufeff" + json.dumps(states, indent=2), newline="\r\n")


@pytest.mark.parametrize(("written", "kind"), [("ready", "made_ready"), ("Closed", "closed")])
def test_a_legal_move_is_granted_and_recorded(project, written, kind):
    task = project.task(ready=False)
    edit(project.team, task, status=written, journal="Mine")
    entry = read_tasks(project.team)[task]
    assert (entry.status, entry.journal) == (written.lower(), "Mine")
    event = History(project.team).events(task)[-1]
    assert (event.kind(), event.by) == (kind, "person")


@pytest.mark.parametrize(
    "fields", [{"status": "ready"}, {"status": "assigned"}, {"status": "?"}, {"key": "x"}]
)
def test_any_other_edit_is_undone(project, fields):
    project.arrange("close-task", task := project.task(ready=False))
    before = project.states()
    edit(project.team, task, **fields)
    read_tasks(project.team)
    assert project.states() == before
    assert ("status_edit_refused" in project.log()) == ("status" in fields)


def test_an_older_copy_asks_for_nothing(project):
    task = project.task()
    older = project.team.state_file.read_bytes()
    project.arrange("abort-task", task)
    project.team.state_file.write_bytes(older)
    assert read_tasks(project.team)[task].status == project.state(task)["status"] == "aborted"


def test_a_half_written_file_is_named_and_left_and_a_deleted_one_is_written_again(project):
    task = project.task()
    project.team.state_file.write_text('{"001": {"sta')
    assert "task-state.json cannot be read" in project.attention("file")["reason"]
    assert project.team.state_file.read_text() == '{"001": {"sta'
    project.team.state_file.unlink()
    assert (project.status()["attention"], project.state(task)["status"]) == ([], "ready")
