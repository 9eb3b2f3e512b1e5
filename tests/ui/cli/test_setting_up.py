"""`init`, `doctor` and `gc`, and what `start` refuses."""

import json
import shutil
from pathlib import Path

import pytest

from cmux_team.api.detect_project import detect_commands
from cmux_team.store.team import OWNER_FILE

EXAMPLE = Path(__file__).parents[3] / ".team.example"


def test_init_writes_the_branch_language_and_check_and_is_safe_to_repeat(project):
    shutil.rmtree(project.team.folder)
    project.commit({"Cargo.toml": ""})
    project.run("init", env={"LANG": "ja_JP.UTF-8"})
    written = {"base_branch": "main", "language": "ja", "setup": "cargo fetch", "check": "cargo test"}
    assert json.loads(project.team.settings_file.read_text()) == written
    before = project.git("add", ".team")
    project.run("init")
    assert project.git("diff") == before


@pytest.mark.parametrize(
    ("files", "setup", "check"),
    [
        ({"package.json": '{"scripts": {"test": "vitest"}}', "package-lock.json": ""}, "npm ci", "npm test"),
        ({"package.json": '{"scripts": {"test": "echo no test specified"}}'}, None, None),
        (
            {"pyproject.toml": "[project]", "uv.lock": "", "tests/test_a.py": ""},
            "uv sync --frozen",
            "uv run --frozen pytest",
        ),
        ({"Makefile": "all:\ntest: all\n"}, None, "make test"),
    ],
)
def test_setup_and_check_are_proposed_from_the_projects_files(project, files, setup, check):
    project.write(files)
    assert detect_commands(project.root) == (setup, check)


def test_no_repository_commit_or_name_gets_one_instruction_and_nothing_half_made(project, tmp_path, home):
    (folder := tmp_path / "new").mkdir()
    assert "git init" in project.run("start", cwd=folder, code=1).stderr
    project.git("init", "-q", cwd=folder)
    assert "no commit yet" in project.run("start", cwd=folder, code=1).stderr
    project.git("commit", "-qm", "First", "--allow-empty", cwd=folder)
    (home / ".gitconfig").unlink()
    assert "user.name" in project.run("start", cwd=folder, code=1).stderr
    assert [path.name for path in folder.iterdir()] == [".git"]


def test_doctor_names_every_missing_or_old_program_and_start_the_first(project, tmp_path):
    (programs := tmp_path / "bin").mkdir()
    for name in ("git", "cmux-team"):
        (programs / name).symlink_to(shutil.which(name))
    project.configure(agent="claude")
    assert "apt install tmux" in project.run("start", env={"PATH": str(programs)}, code=1).stderr
    (programs / "tmux").write_text("#!/bin/sh\necho tmux 2.9a\n")
    (programs / "tmux").chmod(0o755)
    said = project.run("doctor", env={"PATH": str(programs)}, code=1).stdout
    assert "tmux 2.9a is too old" in said
    assert "npm install -g @anthropic-ai/claude-code" in said


def test_doctor_live_lands_a_task_with_the_users_agent(project):
    project.script("implementer", "echo hello > hello.txt")
    project.run("skills", "new", "auditor", "--role", "--description", "Audits a change.")
    project.configure(roles={"auditor": {"model": "large"}})
    assert project.json("doctor", "--live")[-1]["subject"] == "live task"
    assert project.json("tasks") == []


def test_a_newer_format_is_refused(project):
    project.write({".team/format": "2\n"})
    assert "Upgrade cmux-team" in project.run("status", code=1).stderr


def test_gc_removes_what_is_merged_and_never_the_only_copy(project):
    project.start(delivery="branch")
    for name in "ab":
        project.task(f"touch {name}", title=name)
    project.wait()
    project.git("merge", "-q", "team/001-a")
    assert "Would remove branch team/001-a" in project.run("gc", "--dry-run").stdout
    assert len(project.branches()) == 2
    assert "Kept branch team/002-b" in project.run("gc").stdout
    assert project.branches() == ["team/002-b"]


def test_gc_keeps_a_stray_worktree_with_a_file_that_git_is_set_not_to_show(project):
    project.configure(worktrees_dir=str(project.scratch))
    project.git("config", "status.showUntrackedFiles", "no")
    for task in (project.task(ready=False), project.task(ready=False)):
        project.git("worktree", "add", "-qb", f"team/{task}-stray", str(project.scratch / task))
        (project.root / ".git/worktrees" / task / OWNER_FILE).write_text(str(project.root))
        project.arrange("abort-task", task)
    (project.scratch / "002/work").touch()
    project.run("gc")
    assert [path.name for path in project.scratch.glob("00?")] == ["002"]


def test_the_example_team_loads_without_a_fault(project):
    shutil.rmtree(project.team.folder)
    shutil.copytree(EXAMPLE, project.team.folder)
    assert project.json("status")["attention"] == []
    assert [task["depends_on"] for task in project.json("tasks")] == [[], ["001"]]
    project.run("artifacts", "validate")
    project.run("create-task", "--title", "Audit", "--role", "security-auditor")
