"""Every test gets a scratch home, and none of the user's settings, keys or tmux."""

import os
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
AGENT_PROGRAMS = ROOT / ".tools/node_modules/.bin"
KEPT_VARIABLES = {"PATH", "CI", "TMPDIR", "PYTEST_CURRENT_TEST"}
GIT_CONFIG = "[user]\nname = Test\nemail = test@example.com\n[init]\ndefaultBranch = main\n"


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
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def anyio_backend():
    return "asyncio"
