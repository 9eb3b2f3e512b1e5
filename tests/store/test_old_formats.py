"""A `.team/` that the TypeScript cmux-team left."""

import json

import pytest

from cmux_team.store.settings import load_settings

STATE = {
    "008": {
        "status": "closed",
        "journal": "Done",
        "deliverable": {"kind": "merged", "branch": "main", "sha": "abc"},
    },
    "009": {"status": "closed", "taskRunId": "run-17", "sessionId": "s"},
    "010": {
        "status": "assigned",
        "worktreePath": "/elsewhere/.worktrees/task-010-1",
        "conductorSlot": "surface:3",
    },
    "11": {"status": "ready"},
}
FILES = {
    "team.json": '{"project": "p", "phase": "init", "master": {"surface": "surface:1"}, "conductors": []}',
    "config.json": '{"mainBranch": "main", "models": {"conductor": "opus", "agent": "sonnet"}}',
    "task-state.json": json.dumps(STATE),
    "tasks/008-a/task.md": "---\nid: 008\ntitle: T08: 認証 #xxx の修正\n---\n\n## タスク\n",
    "tasks/008-a/runs/task-008-1/summary.md": "The summary of 008\n",
    "tasks/009-flat.md": "---\nid: 9\ntitle: Flat\ndepends_on: 008\n---\n",
    "output/run-17/summary.md": "The summary of 009\n",
    "tasks/010-b/task.md": "---\nid: 010\ntitle: Was running\n---\n",
    "tasks/011-c/task.md": "---\nid: 011\ntitle: Was ready\nstatus: ready\n---\n",
    "tasks/012-d/task.md": "---\nid: 012\ntitle: Has no state\n---\n",
    "tasks/012-d/runs/task-012-1/summary.md": "The summary of 012\n",
    "tasks/013-e/task.md": "---\nid: 013\ntitle: Says ready\nstatus: ready\n---\n",
    "tasks/conductor-1774711250.md": "A run record\n",
    "tasks/archived/2026-04-01/040-old.md": "---\nstatus: ready\n---\n",
    "tasks/archived/2026-04-01/1774711250-older.md": "---\nstatus: ready\n---\n",
}


@pytest.fixture
def original(project):
    project.write({f".team/{name}": text for name, text in FILES.items()})
    return project


def test_it_is_converted_with_exact_titles_and_ids_and_nothing_is_lost(original):
    assert [(task["id"], task["title"], task["status"]) for task in original.json("tasks")] == [
        ("008", "T08: 認証 #xxx の修正", "closed"),
        ("009", "Flat", "closed"),
        ("010", "Was running", "draft"),
        ("011", "Was ready", "draft"),
        ("012", "Has no state", "closed"),
        ("013", "Says ready", "draft"),
    ]
    assert original.wait("8,9,12").count("The summary of") == 3
    assert original.json("status")["attention"] == []
    for name, text in FILES.items():
        is_rewritten = name in ("team.json", "task-state.json")
        folder = original.team.run / "typescript" if is_rewritten else original.team.folder
        assert (folder / name).read_text() == text


def test_its_settings_are_converted_once_even_if_they_are_read_first(original):
    assert load_settings(original.team).role("tester").model == "sonnet"
    assert json.loads(original.team.settings_file.read_text()).keys() == {"base_branch", "roles"}
    original.team.settings_file.write_text("{}")
    assert load_settings(original.team).roles == {}


def test_a_broken_config_is_named_and_converted_once_it_is_fixed(original):
    original.write({".team/config.json": "{"})
    assert "config.json, line 1" in original.run("tasks", code=1).stderr
    original.write({".team/config.json": FILES["config.json"]})
    assert load_settings(original.team).role("conductor").model == "opus"


def test_init_in_a_clone_that_has_only_its_config_keeps_the_models(original):
    original.team.settings_file.unlink()
    original.run("init")
    settings = load_settings(original.team)
    assert (settings.role("conductor").model, settings.budget.day_usd) == ("opus", 50)


def test_new_ids_go_on_from_the_archive_and_no_old_task_runs_again(original):
    original.settings |= json.loads(FILES["team.json"])
    original.start()
    assert original.task("touch work") == "041"
    original.wait()
    assert original.log().count("task_assigned") == 1
