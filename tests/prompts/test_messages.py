import pytest

from cmux_team.prompts import messages
from cmux_team.store.team import Team
from tests.support.skill_files import write


@pytest.fixture
def team(tmp_path, monkeypatch):
    monkeypatch.setattr(messages, "BUILT_IN", tmp_path / "built-in")
    write(messages.BUILT_IN / "retry/task/f_default.md", "[{input_text}|{uv-task-id}|{uv-why}]")
    write(messages.BUILT_IN / "retry/task/f_conflict.md", "A conflict")
    return Team(tmp_path)


def test_keywords_fill_user_variables_and_empty_ones_fill_as_empty(team):
    assert messages.render_message(team, "retry", "task", edition="other", task_id=12, why=None) == "[|12|]\n"


def test_a_project_replaces_one_edition_and_keeps_the_others(team):
    write(team.templates / "retry/task/f_default.md", "Ours")
    assert messages.render_message(team, "retry", "task") == "Ours\n"
    assert messages.render_message(team, "retry", "task", edition="conflict") == "A conflict\n"
