"""`init`, `doctor` and `gc`, and what `start` refuses."""

import json
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from cmux_team.store.team import OWNER_FILE

EXAMPLE = Path(__file__).parents[3] / ".team.example"


def install(folder, name, script=""):
    folder.mkdir(exist_ok=True)
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)
    return {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}


def doctor(project, *flags, code=0):
    done = project.run("doctor", "--json", *flags, code=code)
    return {each["subject"]: each for each in json.loads(done.stdout)}


@pytest.mark.skipif(sys.platform != "linux", reason="bubblewrap is Linux's")
def test_init_writes_a_cap_and_the_sandbox_and_is_safe_to_repeat(project):
    shutil.rmtree(project.team.folder)
    project.commit({"Cargo.toml": ""})
    for name in ("cargo", "gemini"):
        env = install(project.scratch, name)
    said = project.run("init", env=env | {"LANG": "ja_JP.UTF-8"}).stderr
    assert "60% more to the model" in said
    assert json.loads(project.team.settings_file.read_text()) == {
        "base_branch": "main",
        "language": "ja",
        "agent": "gemini",
        "setup": "cargo fetch",
        "check": "cargo test",
        "verify": True,
        "budget": {"day_usd": 50, "task_usd": 10, "reserve_percent": 10},
        "permissions": "sandboxed",
    }
    before = project.git("add", ".team")
    project.run("init")
    assert project.git("diff") == before


@pytest.mark.skipif(sys.platform != "linux", reason="macOS always has a sandbox")
def test_without_a_sandbox_init_says_what_to_install_and_allows_the_projects_tools(project):
    shutil.rmtree(project.team.folder)
    project.commit({"Cargo.toml": ""})
    for name in ("cargo", "claude", "bwrap"):
        env = install(project.scratch, name, f"test {name} != bwrap")
    said = project.run("init", env=env).stderr
    settings = json.loads(project.team.settings_file.read_text())
    assert "user namespaces" in said
    assert "permissions" not in settings
    assert "cargo clippy" in settings["allow"]


@pytest.mark.slow
def test_the_check_for_a_monorepos_package_runs_its_tests_and_writes_the_report(project):
    shutil.rmtree(project.team.folder)
    project.commit({"libs/a/pyproject.toml": "", "libs/a/test_a.py": "def test_a(): pass\n"})
    project.commit({"libs/b/pyproject.toml": "", "libs/b/test_b.py": "def test_b(): assert False\n"})
    project.run("init", cwd=project.root / "libs/a")
    proposed = json.loads(project.team.settings_file.read_text())
    # The proposed `setup` needs a package index, so this environment stands in for the one that it makes.
    setup = f"ln -s {shlex.quote(sys.prefix)} libs/a/.venv"
    project.configure(setup=setup, check=proposed["check"], check_report=proposed["check_report"])
    found = doctor(project)
    assert found["setup"]["ok"]
    assert "passed" in found["check"]["detail"]
    assert "check_report" not in found


@pytest.mark.slow(forked=True)
def test_doctor_runs_setup_and_check_without_the_users_untracked_files_and_leaves_nothing(project, home):
    project.write({".env": "A=1"})
    project.git("branch", "team")  # it rules out every `team/...`
    project.configure(setup="sleep 0.5; no-such-installer", check="cat .env")
    done = project.run("doctor", code=1)
    assert "Running `setup`" in done.stderr
    assert re.search(r"FAIL +setup .* exited with 127.*\n.*not found", done.stdout)
    assert doctor(project, "--quick").keys().isdisjoint({"worktree", "setup"})
    project.configure(setup="true")
    assert '"copy"' in doctor(project, code=1)["check"]["detail"]
    project.configure(copy=[".env"], check="cat .env >> README.md", check_report="junit.xml")
    found = doctor(project)
    assert "changes tracked files (README.md)" in found["check"]["detail"]
    assert "wrote no file" in found["check_report"]["detail"]
    assert project.git("branch", "--format=%(refname:short)").split() == ["main", "team"]
    assert len(project.git("worktree", "list").splitlines()) == 1
    assert list(home.glob("cmux-team-worktrees/*/*")) == []


def test_doctor_counts_the_tests_and_warns_when_most_are_skipped(project):
    tests = "import unittest\nclass A(unittest.TestCase):\n    def test_a(self): pass\n"
    project.commit({"test_a.py": tests})
    project.configure(check="python3 -B -m unittest")
    assert doctor(project)["tests"]["detail"] == "1 ran, 0 skipped"
    project.commit({"test_a.py": f"{tests}    def test_b(self): self.skipTest('needs an extra')\n"})
    found = doctor(project)["tests"]
    assert found["warning"]
    assert found["detail"].startswith("1 ran, 1 skipped.")


def test_doctor_fails_where_a_message_does_not_arrive_though_tmux_is_recent(project):
    assert doctor(project, "--quick")["messages"]["ok"]
    tmux = shutil.which("tmux")
    script = f'case "$*" in *load-buffer*) tr "\\033" E | {tmux} "$@";; *) exec {tmux} "$@";; esac'
    said = project.run("doctor", "--quick", env=install(project.scratch, "tmux", script), code=1).stdout
    assert "arrived as b'E[200~" in said


def test_doctor_leaves_a_running_check_alone(project):
    waiting = 'touch "$S/check.reached"; until [ -e "$S/go" ]; do sleep 0.1; done'
    project.start(check=f"S='{project.scratch}'; if [ -e work ]; then {waiting}; fi", max_attempts=1)
    task = project.task("touch work")
    project.reached("check")
    assert doctor(project)["check"]["ok"]
    project.open_gate("go")
    project.wait(task)


def test_doctor_fails_where_no_worktree_can_be_made(project):
    project.commit({".gitattributes": "secret filter=crypt\n", "secret": "x"})
    for key, value in {"clean": "cat", "smudge": "echo no key >&2; false", "required": "true"}.items():
        project.git("config", f"filter.crypt.{key}", value)
    assert "no key" in doctor(project, code=1)["worktree"]["detail"]
    assert project.branches() == []


def test_doctor_suggests_the_settings_that_an_older_team_lacks_but_not_those_turned_off(project):
    project.commit({"test_a.py": ""})
    project.configure(check=".venv/bin/python -m pytest", trace={}, guard_secrets=False, min_proof="reached")
    notes = {name: each["detail"] for name, each in doctor(project, "--quick").items() if each["warning"]}
    assert notes.keys() == {"check_report", "verify", "budget"}
    for note in notes.values():
        project.configure(**json.loads("{" + note.partition("team.json: ")[2] + "}"))
    assert not any(each["warning"] or not each["ok"] for each in doctor(project, "--quick").values())


@pytest.mark.parametrize("choice", [{"check": "true"}, {"min_proof": "none"}, {"verify": False}])
def test_doctor_suggests_no_verifier_to_a_team_that_has_chosen_to_do_without(project, choice):
    project.configure(**{"check": "make test", "min_proof": "reached"} | choice)
    assert "verify" not in doctor(project, "--quick")


def test_doctor_and_start_warn_of_a_base_behind_its_fetched_upstream(project):
    project.git("remote", "add", "origin", str(project.scratch / "nowhere"))
    newer = project.git("commit-tree", "-p", "HEAD", "-m", "Newer", "HEAD^{tree}")
    project.git("update-ref", "refs/remotes/origin/main", newer)
    project.git("branch", "--set-upstream-to", "origin/main")
    assert "main is 1 commit behind origin/main" in doctor(project, "--quick")["base branch"]["detail"]
    assert "git pull" in project.run("start", "--detach", "--no-dashboard").stderr


def test_doctor_and_start_name_an_agent_that_is_too_old(project):
    env = install(project.scratch, "codex", "echo codex-cli 0.150.0")
    project.configure(agent="codex")
    assert "0.177" in project.run("doctor", "--quick", env=env, code=1).stdout
    assert "0.177" in project.run("start", env=env, code=1).stderr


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
    project.write({".team/format": "99\n"})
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
