import pytest

from cmux_team.store.team import Team


@pytest.fixture
def team(tmp_path, monkeypatch):
    made = Team(tmp_path / "project")
    made.skills.mkdir(parents=True)
    monkeypatch.chdir(made.root)
    return made
