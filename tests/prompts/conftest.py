import pytest

from cmux_team.prompts.library import Library
from tests.support.skill_files import write


@pytest.fixture
def library(tmp_path, monkeypatch):
    (tmp_path / ".git").mkdir()
    monkeypatch.chdir(tmp_path)
    made = Library(tmp_path)
    write(
        made.config / "git-app.yml", 'working_dir: ".agent/climpt"\napp_prompt:\n  base_dir: "prompts/git"\n'
    )
    return made


@pytest.fixture
def add_prompt(library):
    def add(text, command="git create branch", file="f_default.md"):
        return write(library.prompts.joinpath(*command.split(), file), text)

    return add
