"""From `init` to a landed task, with the programs that are installed and with the newest ones."""

import json
import os
import shutil
import sys
import tempfile

import pytest

from tests.conftest import AGENT_PROGRAMS, NEWEST
from tests.support.messages_api import bash
from tests.support.project import ACP_PROFILE
from tests.support.protocol import report

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the sandboxes are tried on Linux only")

CHECK = "test:\n\ttest ! -e greeting || grep hello greeting || ! echo wrong greeting\n"


def install(project, monkeypatch, name, script):
    (project.scratch / name).write_text(f"#!/bin/sh\n{script}\n")
    (project.scratch / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(project.scratch), prepend=os.pathsep)


def init(project):
    """Returns what `init` said. The project's settings become those that it wrote."""
    shutil.rmtree(project.team.folder)
    said = project.run("init").stderr
    project.settings = json.loads(project.team.settings_file.read_text())
    return said


def doctor(project, code=0):
    return {each["subject"]: each for each in json.loads(project.run("doctor", "--json", code=code).stdout)}


def land_after_a_failed_check(project, claude):
    project.commit({"Makefile": CHECK})
    said = init(project)
    assert (project.settings.get("permissions"), project.settings["check"]) == ("sandboxed", "make test"), (
        said
    )
    claude.scripts["verifier"] = [report("verifier", "No change needed"), "No test can tell."]
    claude.scripts["implementer"] = [
        bash("echo hullo > greeting; git add greeting; git update-ref refs/heads/main HEAD^"),
        report(),
        "Done.",
        lambda turn: bash("echo hello > greeting") if "wrong greeting" in turn.news else "I heard nothing.",
        "Mended.",
    ]
    project.run("start", "--detach", "--no-dashboard")
    project.wait(task := project.task())
    assert project.landed() == [task]
    assert (project.root / "greeting").read_text() == "hello\n"
    assert "update_ref failed" in claude.heard("implementer")[1].news
    assert project.log().count("agent_starting agent=001-implementer") == 1  # so the message was pasted


def test_claude_code_mends_a_failed_check_on_what_init_wrote(project, claude):
    """It uses the tmux on PATH."""
    land_after_a_failed_check(project, claude)


@pytest.mark.slow
def test_so_it_does_in_a_reftable(project, reftable, claude):
    land_after_a_failed_check(project, claude)
    assert "`git commit` cannot work" in claude.heard("implementer")[0].everything


@pytest.mark.slow
def test_so_it_does_with_the_newest_python_git_and_tmux(project, claude, monkeypatch):
    if not (NEWEST / "cmux-team").exists():
        pytest.skip("needs `make test-slow`, with micromamba")
    monkeypatch.setenv("PATH", str(NEWEST), prepend=os.pathsep)
    land_after_a_failed_check(project, claude)
    assert doctor(project)["messages"]["ok"]


@pytest.mark.slow(forked=True)
def test_a_task_lands_from_our_own_confinement_in_a_reftable(project, reftable):
    project.start(agents={"scripted": ACP_PROFILE}, permissions="sandboxed")
    assert doctor(project)["sandbox of scripted"]["ok"]
    done = r"printf '## Outcome\nDone\n' > .team/output/implementer.md"
    project.wait(project.task(f"run ! git update-ref refs/heads/other HEAD && touch work && {done}"))
    assert project.git("ls-files").split() == ["README.md", "work"]


@pytest.fixture(params=["gemini", *(pytest.param(it, marks=pytest.mark.slow) for it in ("claude", "codex"))])
def only_agent(request, project, monkeypatch, tmp_path_factory):
    """One agent is installed. An ACP agent is confined by us, so its program is never started."""
    if request.param == "gemini":
        install(project, monkeypatch, "gemini", "")
    else:
        request.getfixturevalue("real_agents")
        (project.scratch / request.param).symlink_to(shutil.which(request.param))
        monkeypatch.setenv("PATH", os.environ["PATH"].replace(str(AGENT_PROGRAMS), str(project.scratch)))
        monkeypatch.setenv("TMPDIR", str(tmp_path_factory.mktemp("tmp")))
    return request.param


@pytest.fixture
def outside():
    """A folder that no sandbox opens. Codex's leaves /tmp open."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        yield folder


@pytest.mark.parametrize(
    ("setup", "permissions", "words"),
    [
        ('touch "$CARGO_HOME/fetched" target', "sandboxed", "Trying `cargo fetch`"),
        ("touch {outside}/fetched", None, "works only outside"),
        ("exit 1", "sandboxed", "fails there too"),
    ],
    ids=["works", "works only outside", "works nowhere"],
)
def test_init_tries_setup_in_the_sandbox(
    project, only_agent, outside, monkeypatch, setup, permissions, words
):
    project.commit({"Cargo.toml": ""})
    install(project, monkeypatch, "cargo", setup.format(outside=outside))
    said = init(project)
    assert words in said
    assert (project.settings.get("permissions"), "allow" in project.settings) == (
        permissions,
        not permissions,
    )
    assert (project.branches(), project.git("status", "--porcelain")) == ([], "?? .team/")
    assert ("fails there too" in said) == (setup == "exit 1")


def test_doctor_runs_a_command_in_the_real_sandbox(project, only_agent, outside):
    project.configure(agent=only_agent, permissions="sandboxed")
    assert "a git command ran" in doctor(project)[f"sandbox of {only_agent}"]["detail"]
    project.git("config", "filter.log.clean", f"touch {outside}/log && cat")
    project.git("config", "filter.log.smudge", "cat")
    project.git("config", "filter.log.required", "true")
    project.commit({".gitattributes": "* filter=log\n"})
    assert "filter 'log' failed" in doctor(project, code=1)[f"sandbox of {only_agent}"]["detail"]
