"""What a release stored opens whole in every later one."""

import shutil
from pathlib import Path

from cmux_team.store.runs import read_history


def test_a_team_in_format_1_opens_whole(project):
    shutil.copytree(Path(__file__).with_name("format-1"), project.team.folder, dirs_exist_ok=True)
    assert [(task["title"], task["status"]) for task in project.json("tasks")] == [
        ("Say hello", "closed"),
        ("No goodbye: 終わり", "draft"),
        ("Break the check", "aborted"),
        ("Say more", "ready"),
    ]
    assert [item["task_id"] for item in project.json("status")["attention"]] == ["003"]
    assert "Said hello." in project.wait("1")
    assert read_history(project.team, "001").run.unmerged_files == ["hello.txt"]
    assert project.json("artifacts")[0]["title"] == "One greeting"

    [request] = project.json("trace", "--search", "認証")
    assert (request["task_id"], request["input_tokens"]) == ("001", 1000)
    assert "認証を直して" in project.run("trace", "--show", request["id"], "--request").stdout
    assert "001" in project.run("cost").stdout
