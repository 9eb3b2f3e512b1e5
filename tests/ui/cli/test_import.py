"""`import`, through the installed command."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from cmux_team.actions import rpc
from cmux_team.actions.backlog import import_backlog
from cmux_team.views.team import agent_caller

# A scripted agent runs the lines that begin with `$ `. Each phase needs the work of the one before.
SPEC_KIT = """# Tasks: Greeting

## Phase 1: Setup
- [x] T001 Already done

## Phase 2: Foundation
- [ ] T002 Start `greeting.txt`

$ echo one > greeting.txt

## Phase 3: User Story 1 (Priority: P3)
- [ ] T003 Go on

$ grep one greeting.txt && echo two >> greeting.txt

## Phase 4: User Story 2 (Priority: P1)
- [ ] T004 Finish

$ grep two greeting.txt && echo three >> greeting.txt
"""


def test_a_spec_kit_file_lands_phase_by_phase(project):
    project.commit({"specs/001-greeting/tasks.md": SPEC_KIT})
    assert "The team is not running" in project.run("import", "specs", "--ready").stderr
    project.start(max_conductors=3)
    project.wait()
    assert project.landed() == ["001", "002", "003"]
    assert project.git("show", "HEAD:greeting.txt") == "one\ntwo\nthree"
    assert project.run("import", "specs").stdout.endswith("0 created, 3 unchanged, 1 left out.\n")


def test_a_dry_run_draws_the_graph_and_makes_nothing(project):
    assert project.run("import", "-", "--dry-run", "--ready", stdin=SPEC_KIT).stdout.splitlines() == [
        "Left out (finished): Phase 1: Setup",
        "○ 001 Phase 2: Foundation",
        "● 002 Phase 3: User Story 1 (Priority: P3)  (after 001)",
        "● 003 Phase 4: User Story 2 (Priority: P1)  (after 002)",
        "Read as speckit: 3 created, 1 left out.",
        "This was a dry run, so nothing was changed.",
    ]
    assert not list(project.team.tasks.glob("*"))


def remove_team(project):
    for folder in (project.team.folder, project.team.run.parent):
        shutil.rmtree(folder, ignore_errors=True)


@pytest.mark.slow(forked=True)
def test_the_readmes_commands_work_in_a_new_repository(project, tmp_path, monkeypatch):
    (agent := tmp_path / "bin/claude").parent.mkdir()
    agent.write_text("#!/bin/sh\n")  # `start` only needs to find it
    agent.chmod(0o755)
    monkeypatch.setenv("PATH", str(agent.parent), prepend=":")
    readme = Path(__file__).parents[3].joinpath("README.md").read_text()
    commands = re.search(r"^cd ~/your-project\n(.*?)^```", readme, re.MULTILINE | re.DOTALL)[1]
    project.commit({"TODO.md": "- [ ] Greet the user\n"})
    remove_team(project)
    subprocess.run(["sh", "-ec", commands], cwd=project.root, check=True, stdin=subprocess.DEVNULL)
    assert project.team.settings_file.exists()
    [task] = project.json("tasks")
    assert (task["title"], task["status"] != "draft") == ("Greet the user", True)


def test_only_an_import_that_makes_tasks_makes_a_team(project):
    remove_team(project)
    assert "1 created" in project.run("import", "-", "--dry-run", stdin="- [ ] One").stdout
    assert "cannot be read" in project.run("import", "missing.md", code=1).stderr
    assert not project.team.folder.exists()
    assert not project.team.run.exists()
    assert (
        json.loads(project.run("import", "-", "--json", stdin="- [ ] One").stdout)["tasks"][0]["id"] == "001"
    )


def test_many_finished_items_are_counted(project):
    text = "".join(f"- [x] Item {number}\n" for number in range(500)) + "- [ ] ~~Old~~\n"
    assert project.run("import", "-", stdin=text).stdout.splitlines()[:-1] == [
        "Left out (finished): 500 items",
        "Left out (dropped): ~~Old~~",
    ]


def test_json_is_alone_on_stdout_and_the_hint_names_the_drafts(project):
    done = project.run("import", "-", "--json", stdin="\ufeff- [ ] One\r\n- [ ] Two\r\n- [x] Three\r\n")
    printed = json.loads(done.stdout)
    assert [(task["id"], task["action"], task["title"]) for task in printed["tasks"]] == [
        ("001", "created", "One"),
        ("002", "created", "Two"),
    ]
    assert printed["left_out"] == [{"title": "Three", "source": "stdin#/three", "reason": "finished"}]
    assert "`cmux-team update-task 1-2 --ready`" in done.stderr


def test_a_phase_of_failing_tests_goes_with_the_phase_that_makes_them_pass(project):
    older = (
        "## Phase 3.1: Setup\n- [ ] T001 Start\n## Phase 3.2: Tests First (TDD)\n- [ ] T002 A failing test\n"
        "## Phase 3.3: Core\n- [ ] T003 Make it pass\n"
    )
    project.run("import", "-", stdin=older)
    assert [task["title"] for task in project.json("tasks")] == [
        "Phase 3.1: Setup",
        "Phase 3.3: Core, with its tests",
    ]
    assert "T002 A failing test\n## Phase 3.3: Core\n- [ ] T003" in project.json("show-task", "2")["body"]


def test_a_master_in_the_sandbox_imports_through_the_manager(project, monkeypatch):
    def serve_at_once(team, agent_id, event):
        rpc.serve(team, master, next(project.scratch.glob("*.call")))

    monkeypatch.setattr(rpc, "publish_event", serve_at_once)
    project.write({"specs/001-greeting/tasks.md": SPEC_KIT})
    master = agent_caller(project.team, "master")
    result = import_backlog(
        project.team, master._replace(rpc_dir=str(project.scratch)), [project.root / "specs"]
    )
    assert [each.entry.task.depends_on for each in result.tasks] == [(), ("001",), ("002",)]
    assert project.run("import", "specs").stdout.endswith("0 created, 3 unchanged, 1 left out.\n")
