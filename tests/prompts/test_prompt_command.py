import json
import os
import subprocess

from tests.support.knowledge_cli import cmux_team
from tests.support.skill_files import write


def test_a_prompt_goes_to_a_pipe_exactly_and_warnings_go_to_stderr(add_prompt):
    add_prompt("{input_text} {uv-x}")
    done = cmux_team("prompt", "-c=git", "create", "branch", stdin="\ufeff認\x1b[1m\r\nb\n")
    assert done.stdout == "認\x1b[1m\r\nb {uv-x}\n"
    assert "--uv-x=VALUE" in done.stderr


def test_a_missing_prompt_and_a_bad_command_line_have_their_exit_codes(library):
    assert "git/a/b/f_default.md" in cmux_team("prompt", "git", "a", "b", code=1).stderr
    assert "Did you mean 'list'" in cmux_team("prompt", "lst", code=64).stderr


def test_after_init_and_link_commands_run_as_in_climpt(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cmux_team("prompt", "init")
    assert "left as it is" in cmux_team("prompt", "init").stderr
    cmux_team("prompt", "link", "--dir", tmp_path / "my bin")
    monkeypatch.setenv("PATH", str(tmp_path / "my bin"), prepend=os.pathsep)
    line = 'echo "バグ修正" | climpt-git decide-branch working-branch -o=./output/'
    done = subprocess.run(line, shell=True, capture_output=True, text=True, check=True)
    assert (done.stdout.splitlines()[-1], done.stderr) == ("バグ修正", "")


def test_link_leaves_another_program_alone(library, home):
    theirs = write(home / ".local/bin/climpt-git", "theirs")
    assert "--force" in cmux_team("prompt", "link", code=1).stderr
    assert theirs.read_text() == "theirs"


def test_commands_are_listed_searched_and_described(add_prompt):
    file = add_prompt("# Make a branch\n{uv-name}")
    assert cmux_team("prompt", "list").stdout == "git create branch  Make a branch\n"
    assert json.loads(cmux_team("prompt", "search", "make", "it", "--json").stdout)[0]["c2"] == "create"
    assert "Nothing matches" in cmux_team("prompt", "search", "cake").stderr
    assert str(file) in cmux_team("prompt", "describe", "git", "create", "branch").stdout


def test_the_managers_messages_are_the_profile_team(library):
    write(library.root / ".team/templates/greet/agent/f_default.md", "Hello {uv-name}")
    assert "team greet agent" in cmux_team("prompt", "list", "team").stdout
    assert cmux_team("prompt", "team", "greet", "agent", "--uv-name", "you").stdout == "Hello you\n"
