"""Every test gets a scratch home, and none of the user's settings, keys or tmux."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.fork_server import running_server
from tests.support.messages_api import MessagesApi
from tests.support.project import Project
from tests.support.simulation import Simulation
from tests.support.worktrees import Worktrees

ROOT = Path(__file__).parent.parent
AGENT_PROGRAMS = ROOT / ".tools/node_modules/.bin"
NEWEST = ROOT / ".tools/newest/bin"
KEPT_VARIABLES = {"PATH", "CI", "TMPDIR", "PYTEST_CURRENT_TEST"}
RULE_CACHE = str(ROOT / ".pytest_cache/kingfisher")  # compiling takes 10 s
COSTLY_FIXTURES = {"real_agents", "open_page"}
GIT_CONFIG = "[user]\nname = Test\nemail = test@example.com\n[init]\ndefaultBranch = main\n"


def pytest_addoption(parser):
    parser.addoption(
        "--node", action="store_true", help="let the tests marked `node` start a virtual machine"
    )


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in items:
        if COSTLY_FIXTURES & set(item.fixturenames) and not item.get_closest_marker("end_to_end"):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("home")
    (folder / ".gitconfig").write_text(GIT_CONFIG)
    for name in os.environ.keys() - KEPT_VARIABLES:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("LANG", "C.UTF-8")
    monkeypatch.setenv("TERM", "xterm-256color")
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("KF_RULE_CACHE_DIR", RULE_CACHE)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def fork_server(tmp_path_factory):
    env = {"HOME": str(tmp_path_factory.mktemp("home")), "LANG": "C.UTF-8", "KF_RULE_CACHE_DIR": RULE_CACHE}
    with running_server(env) as address:
        yield address


@pytest.fixture
def make_project(tmp_path, request):
    made = []
    marks = [mark for mark in request.node.iter_markers() if mark.name in ("end_to_end", "slow", "node")]
    is_plain = any(not mark.kwargs.get("forked") for mark in marks)
    server = None if is_plain else request.getfixturevalue("fork_server")

    def make(name="project", **options):
        made.append(Project(tmp_path / name, fork_server=server, **options))
        return made[-1]

    yield make
    for each in made:
        each.close()


@pytest.fixture
def project(make_project):
    """A repository with settings for scripted agents. Its team is not started."""
    return make_project()


@pytest.fixture
def new_git(tmp_path_factory, monkeypatch):
    """Puts a git on PATH that has reftables, and hooks in its configuration."""
    if (NEWEST / "git").exists():
        (folder := tmp_path_factory.mktemp("git")).joinpath("git").symlink_to(NEWEST / "git")
        monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    if b"git hook list" not in subprocess.run(["git", "hook", "-h"], capture_output=True).stdout:
        pytest.skip("needs git 2.54, which `make test` installs with micromamba")


@pytest.fixture
def reftable(new_git, project):
    project.git("refs", "migrate", "--ref-format=reftable")


@pytest.fixture
def real_agents(monkeypatch):
    """Puts the pinned agent CLIs on PATH, where they can reach nothing but loopback."""
    is_isolated = [name for _, name in socket.if_nameindex()] == ["lo"]
    if not (is_isolated and (AGENT_PROGRAMS / "claude").exists()):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs `make test`, on Linux with namespaces")
    monkeypatch.setenv("PATH", str(AGENT_PROGRAMS), prepend=os.pathsep)


@pytest.fixture
def claude(project, real_agents, home, tmp_path_factory, monkeypatch):
    """Makes the real Claude Code the project's agent, and returns the scripted API that it talks to."""
    api = MessagesApi()
    trusted = {str(project.root): {"hasTrustDialogAccepted": True}}
    (home / ".claude.json").write_text(json.dumps({"hasCompletedOnboarding": True, "projects": trusted}))
    env = {
        "ANTHROPIC_BASE_URL": api.url,
        "ANTHROPIC_AUTH_TOKEN": "dummy",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_MAX_RETRIES": "0",
        "DISABLE_AUTOUPDATER": "1",
        "TMPDIR": str(tmp_path_factory.mktemp("tmp")),
    }
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("CI", raising=False)  # it would draw without colours, unlike at a user's desk
    project.configure(agent="claude", trace={})
    yield api
    project.close()
    api.close()


@pytest.fixture
def worktrees(project):
    return Worktrees(project)


@pytest.fixture
def sim():
    """A team on fake ports and a virtual clock."""
    simulation = Simulation()
    yield simulation
    simulation.close()
