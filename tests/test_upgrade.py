"""The released version, installed from git, leaves a team in mid-flight. This version carries on."""

import json
import os
import subprocess

import pytest

from tests.conftest import ROOT
from tests.support.project import steps

RELEASE = ROOT / ".tools/release/bin"
APPROVE = "printf '## Verdict\\nApproved\\n' > $OUTPUT"


@pytest.fixture
def released(project):
    """Runs a command of the released version."""
    if not (RELEASE / "cmux-team").exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs `make test`")
    env = os.environ | {"PATH": f"{RELEASE}{os.pathsep}{os.environ['PATH']}"}

    def run(*args):
        done = subprocess.run([RELEASE / "cmux-team", *args], cwd=project.root, env=env, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode()

    assert run("--version") != project.run("--version").stdout
    return run


def pause_if(project, condition):
    """A shell command that waits for the upgrade."""
    return f"while {condition} && test ! -e {project.scratch}/upgraded; do sleep 0.2; done"


def keys(value, path=""):
    """Every key of some JSON, with its path."""
    if isinstance(value, list):
        return {key for item in value for key in keys(item, path)}
    items = value.items() if isinstance(value, dict) else ()
    return {key for name, item in items for key in {f"{path}.{name}", *keys(item, f"{path}.{name}")}}


@pytest.mark.parametrize("stopped_by", ["the release", pytest.param("this version", marks=pytest.mark.slow)])
def test_a_team_with_tasks_in_every_phase_carries_on(project, released, stopped_by):
    hooks = project.root / ".git/hooks"
    (hooks / "pre-commit").write_text(f"#!/bin/sh\n{pause_if(project, 'test -e committing')}\n")
    (hooks / "pre-commit").chmod(0o755)
    project.script("reviewer", f"{pause_if(project, 'test -e reviewing')}; {APPROVE}")
    project.script("reviewer-2", APPROVE)
    project.commit({".gitignore": "*.local\n"})
    project.write({"README.md": "half an edit\n"})
    project.configure(
        max_conductors=12,
        max_attempts=1,
        review=True,
        protected=["approving"],
        setup=pause_if(project, 'test "$CMUX_TEAM_TASK_ID" = 003'),
        check=pause_if(project, "test -e checking"),
    )
    scripts = {
        "closed": "touch closed",
        "aborted": "touch aborted; ! first",
        "preparing": "touch preparing",
        "working": "echo $LAUNCH >> working; ! first || gate never",
        "committing": "touch committing",
        "checking": "touch checking notes.local",
        "reviewing": "touch reviewing",
        "approving": "touch approving",
        "landing": "echo landing > README.md",
        "blocked": "touch blocked; ! first || cmux-team create-task --type blocker --title Which",
    }
    for title, script in scripts.items():
        released("create-task", "--title", title, "--body", steps(script), "--role", "impl", "--ready")
    released("create-task", "--title", "ready", "--body", "$ cp working copy", "--depends-on", "4", "--ready")
    released("start", "--detach", "--no-dashboard")

    def is_in_every_phase():
        status = json.loads(released("status", "--json"))
        phases = {each["title"]: each["phase"] for each in status["conductors"]}
        kinds = sorted(item["kind"] for item in status["attention"])
        expected = {title: title for title in scripts if title.endswith("ing")} | {"blocked": "working"}
        return phases == expected and kinds == ["aborted", "approval", "blocker", "checkout"]

    project.until(is_in_every_phase, timeout=120)
    project.reached("never")
    (released if stopped_by == "the release" else project.run)("stop")
    for command in (["status"], ["tasks"], ["show-task", "1"], ["diff", "8"], ["agents"]):
        assert keys(json.loads(released(*command, "--json"))) <= keys(project.json(*command))

    released("approve-task", "8")
    project.open_gate("upgraded")
    project.git("restore", "README.md")
    project.start()
    project.run("close-task", "12", "--journal", "That one")
    project.run("restart-task", "2")
    project.wait()
    assert sorted(project.landed()) == [f"{number:03}" for number in range(1, 12)]
    assert project.git("show", "HEAD:copy") == "1\n2"
    for title in ("committing", "checking", "reviewing", "approving", "landing"):
        assert len(project.prompts(f"{list(scripts).index(title) + 1:03}-implementer")) == 1
    assert project.prompts("009-reviewer-2") == []
    assert (project.branches(), project.status()["attention"]) == ([], [])
