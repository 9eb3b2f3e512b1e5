"""The search for credentials reads every version of every file, whatever its size or encoding."""

import pytest

from cmux_team.adapters.workspace import blobs
from cmux_team.model.candidate import Candidate
from cmux_team.system.git import Git
from tests.engine.gates.shop import KEY


@pytest.fixture
def find(project):
    def since(base, limit=40):
        git = Git(project.root)
        files = tuple(change.path for change in git.changes(base, "HEAD"))
        candidate = Candidate(base, "HEAD", "", files=files)
        found = blobs.new_secrets(git, candidate, blobs.new_blobs(git, candidate), limit)
        return sorted((secret.path, secret.line, secret.is_allowed) for secret in found)

    return since


def test_no_file_is_too_large_or_too_binary_to_be_searched(project, find, monkeypatch):
    monkeypatch.setattr(blobs, "BATCH_BYTES", 1000)
    (project.root / "wide.ps1").write_text(f"# Keys\r\n$key = '{KEY}'", encoding="utf-16")
    project.git("add", "wide.ps1")
    large = "[\n" + "0,\n" * 2_000_000 + f'"{KEY}"]'
    project.commit({"large.json": large, "empty": "", "state.db": f"\0\0{KEY}\0"}, f"Use {KEY}")
    assert find("HEAD~") == [
        ("", 1, False),
        ("large.json", 2_000_002, False),
        ("state.db", 1, False),
        ("wide.ps1", 2, False),
    ]


def test_a_key_that_the_base_has_may_move_but_hides_no_new_one(project, find):
    project.commit({"old.env": f"KEY={KEY}\n"})
    project.commit({"old.env": "", "new.yml": f"key: {KEY}\nother: {KEY}b\n"})
    assert find("HEAD~") == [("new.yml", 2, False)]


def test_allowed_keys_do_not_use_up_the_limit(project, find):
    project.commit({"a": f"{KEY} # gitleaks:allow\n" * 5 + f"{KEY}\n" * 5})
    assert find("HEAD~", limit=1) == [("a", 1, True), ("a", 6, False)]
