import json
import tempfile
from pathlib import Path

import pytest

from tests.support.responses_api import CONFIG, TRUST, ResponsesApi


@pytest.fixture
def tmp_path_outside_tmp():
    """Not in /tmp, all of which Codex's sandbox leaves open."""
    with tempfile.TemporaryDirectory(dir="/var/tmp", prefix="cmux-team [試験] ") as folder:
        yield Path(folder)


@pytest.fixture
def config(home):
    (home / ".codex").mkdir()
    return home / ".codex/config.toml"


@pytest.fixture
def codex(project, real_agents, config, tmp_path, tmp_path_factory, monkeypatch):
    """Makes the real Codex the project's agent, and returns the scripted API that it talks to."""
    api = ResponsesApi()
    api.trust = TRUST.format(root=json.dumps(str(project.root), ensure_ascii=False))
    config.write_text(CONFIG.format(url=api.url) + api.trust)
    monkeypatch.setenv("MY_KEY", "dummy")
    monkeypatch.setenv("TMPDIR", str(tmp_path_factory.mktemp("tmp")))
    project.configure(agent="codex", trace={}, worktrees_dir=str(tmp_path / "worktrees"))
    yield api
    project.close()
    api.close()
