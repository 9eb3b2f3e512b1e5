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
    "tasks/conductor-1774711250.md": "A run record\n",
    "tasks/archived/2026-04-01/040-old.md": "---\nstatus: ready\n---\n",
    "tasks/archived/2026-04-01/1774711250-older.md": "---\nstatus: ready\n---\n",
}


@pytest.fixture
def original(project):
    project.write({f".team/{name}": text for name, text in FILES.items()})
    return project


def test_it_reads_with_exact_titles_and_ids_and_nothing_is_written(original):
    def contents():
        return {path: path.is_file() and path.read_bytes() for path in original.team.folder.rglob("*")}

    before = contents()
    assert [(task["id"], task["title"], task["status"]) for task in original.json("tasks")] == [
        ("008", "T08: 認証 #xxx の修正", "closed"),
        ("009", "Flat", "closed"),
        ("010", "Was running", "draft"),
        ("011", "Was ready", "draft"),
        ("012", "Has no state", "closed"),
    ]
    assert original.wait("8,9,12").count("The summary of") == 3
    assert original.json("status")["attention"] == []
    assert load_settings(original.team).role("tester").model == "sonnet"
    assert contents() == before


def test_new_ids_go_on_from_the_archive_and_no_old_task_runs_again(original):
    original.settings |= json.loads(FILES["team.json"])
    original.start()
    assert original.task("touch work") == "041"
    original.wait()
    assert original.log().count("task_assigned") == 1
    assert original.state("009")["sessionId"] == "s"
