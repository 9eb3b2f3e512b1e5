"""What a release stored opens whole in every later one."""

import json
import shutil
from pathlib import Path

import pytest

from cmux_team.store.history import History
from cmux_team.store.runs import last_ended_run

HERE = Path(__file__).parent


@pytest.mark.parametrize("stored", ["format-1", "format-2"])
def test_a_stored_team_opens_whole(project, stored):
    if stored == "format-1":
        shutil.copytree(HERE / stored, project.team.folder, dirs_exist_ok=True)
    else:
        shutil.copytree(HERE / stored / "team", project.team.folder, dirs_exist_ok=True)
        shutil.copytree(HERE / stored / "git", project.team.run, dirs_exist_ok=True)
    assert [(task["title"], task["status"]) for task in project.json("tasks")] == [
        ("Say hello", "closed"),
        ("No goodbye: 終わり", "draft"),
        ("Break the check", "aborted"),
        ("Say more", "ready"),
    ]
    assert [item["task_id"] for item in project.json("status")["attention"]] == ["003"]
    assert "Said hello." in project.wait("1")
    assert last_ended_run(project.team, "001").unmerged_files == ["hello.txt"]
    assert project.json("artifacts")[0]["title"] == "One greeting"

    [request] = project.json("trace", "--search", "認証")
    assert (request["task_id"], request["input_tokens"]) == ("001", 1000)
    assert "認証を直して" in project.run("trace", "--show", request["id"], "--request").stdout
    assert "001" in project.run("cost").stdout

    project.git("clean", "-fdxq")
    assert "Said hello." in project.wait("1")
    assert (project.team.output("001") / "implementer.md").exists()
    kinds = [event.kind() for event in History(project.team).events("001")]
    assert kinds == ["filed", "started", "reported", "summarized", "landed"]


def test_a_copy_of_only_the_team_folder_keeps_statuses_keys_and_summaries(project):
    shutil.copytree(HERE / "format-2/team", project.team.folder, dirs_exist_ok=True)
    keys = [entry["key"] for entry in project.states().values()]
    assert [task["status"] for task in project.json("tasks")] == ["closed", "draft", "aborted", "ready"]
    assert [entry["key"] for entry in project.states().values()] == keys
    assert "Said hello." in project.wait("1")


@pytest.mark.parametrize("stored", ["format-1", "format-2/team"])
def test_a_fresh_clone_has_only_drafts(project, stored):
    untracked = shutil.ignore_patterns("task-state.json", "output", "traces", "logs")
    shutil.copytree(HERE / stored, project.team.folder, dirs_exist_ok=True, ignore=untracked)
    assert [task["status"] for task in project.json("tasks")] == ["draft"] * 4


@pytest.fixture
def format_1(project):
    shutil.copytree(HERE / "format-1", project.team.folder, dirs_exist_ok=True)
    return project


@pytest.mark.parametrize("has_landed", [True, False])
def test_a_task_whose_run_is_lost_never_lands_twice(format_1, has_landed):
    states = format_1.states()
    states["004"] |= {"status": "assigned", "assignedAt": "2020-01-01T00:00:00Z"}
    format_1.team.state_file.write_text(json.dumps(states))
    format_1.git("branch", "team/004-say-more")
    if has_landed:
        format_1.commit({"more": "more\n"}, "Say more\n\nCmux-Task: 004")
    format_1.run("tasks")
    state = format_1.state("004")
    if has_landed:
        assert (state["status"], state["deliverable"]["sha"]) == ("closed", format_1.git("rev-parse", "HEAD"))
    else:
        assert (state["status"], state["failed"], state["branch"]) == ("aborted", True, "team/004-say-more")


def test_a_task_whose_file_is_gone_does_not_start_without_its_text(format_1):
    for name in ("002-no-goodbye.md", "004-say-more.md"):
        (format_1.team.tasks / name).unlink()
    statuses = {task["id"]: task["status"] for task in format_1.json("tasks")}
    assert statuses == {"001": "closed", "003": "aborted", "004": "draft"}


def test_a_damaged_state_is_named_and_nothing_is_upgraded(format_1):
    good = format_1.team.state_file.read_text()
    format_1.team.state_file.write_text(good[:-20])
    assert "task-state.json is damaged" in format_1.run("tasks", code=1).stderr
    assert format_1.team.format_file.read_text() == "1\n"
    format_1.team.state_file.write_text(good)
    assert format_1.json("tasks")[0]["status"] == "closed"
