"""`delegate`: what it chooses, and how the fresh agent's words come back."""

import json

import pytest

from cmux_team.actions.delegate import prepare
from cmux_team.errors import TeamError
from cmux_team.prompts.invocation import Invocation
from tests.support.knowledge_cli import cmux_team
from tests.support.project import steps

PROMPTS = {
    "code/review/pull-request/f_default.md": "Review a pull request\n\n{input_text}",
    "code/review/pull-request/f_security.md": "Look for holes\n\n{input_text}",
    "code/review/pull-request/f_security_in-depth.md": "Look hard for holes\n\n{input_text}",
    "git/create/branch/f_default.md": "Create a branch",
    "git/create/tag/f_default.md": "Create a tag",
    "test/run/specific/f_default.md": "---\nuv:\n  - target: A test's name\n---\n"
    "Run {uv-target} to {destination_path}",
    "docs/write/greeting/f_default.md": "Write a greeting\n\n"
    + steps("echo {uv-word} > greeting.txt\necho 'I wrote {uv-word}' > $OUTPUT"),
}


@pytest.fixture(autouse=True)
def prompts(add_prompt):
    for path, text in PROMPTS.items():
        *words, file = path.split("/")
        add_prompt(text, " ".join(words), file)


@pytest.fixture
def choose(library):
    return lambda wish, piped="", name="", **given: prepare(
        library, wish, Invocation(**given), lambda: piped, name
    )


@pytest.fixture
def team(project):
    project.commit({f".agent/climpt/prompts/{path}": text for path, text in PROMPTS.items()})
    return project


def test_the_wish_is_the_input_when_nothing_is_piped(choose):
    assert choose("review the pull request").prompt == "Review a pull request\n\nreview the pull request\n"


def test_piped_text_is_the_input_and_the_wish_is_still_told(choose):
    prompt = choose("review my pull request", piped="+ {uv-request}").prompt
    assert prompt.startswith("Review a pull request\n\n+ {uv-request}\n")
    assert prompt.endswith("review my pull request\n")


@pytest.mark.parametrize(
    ("wish", "given", "file"),
    [
        ("review the pull request for Security", {}, "f_security.md"),
        ("review the pull request for security, in depth", {}, "f_security_in-depth.md"),
        ("review the pull request for security", {"edition": "default"}, "f_default.md"),
    ],
)
def test_the_wish_picks_the_edition_and_adaptation_unless_an_option_does(choose, wish, given, file):
    assert choose(wish, **given).file.name == file


def test_an_unfilled_variable_is_warned_of_and_left_to_the_agent(choose):
    chosen = choose("run the specific test test_dates", destination="out")
    assert chosen.warnings == ["{uv-target} was left unfilled. Give --uv-target=VALUE."]
    assert "test_dates" in chosen.prompt
    assert "- `{uv-target}` A test's name" in chosen.prompt


def test_a_command_can_be_named_and_the_search_narrowed(choose):
    assert choose("create something", name="Git  create tag").command.c3 == "tag"
    with pytest.raises(TeamError, match="Did you mean 'git create tag'"):
        choose("create something", name="git create tags")
    with pytest.raises(TeamError, match="No prompt command matches"):
        choose("review the pull request", profile="git")


def test_a_dry_run_shows_the_choice_and_needs_no_team():
    said = cmux_team("delegate", "--uv-target", "a", "run a specific test", "-o=path", "--dry-run", "--json")
    shown = json.loads(said.stdout)
    assert (shown["command"], shown["prompt"].splitlines()[0]) == ("test run specific", "Run a to path")
    assert "Example:" in cmux_team("delegate", "-h").stdout
    assert "no option --dry-rum" in cmux_team("delegate", "run it", "--dry-rum", code=64).stderr


def test_with_no_good_match_candidates_are_listed_and_nothing_runs(team):
    said = team.run("delegate", "create something", code=1).stderr
    assert "git create branch" in said
    assert "git create tag" in said
    team.run("delegate", "write a greeting", "--dry-run")
    assert team.json("tasks") == []


def test_for_a_person_it_is_a_task_whose_summary_comes_back(team):
    said = team.start().run("delegate", "write a greeting", "--uv-word", "hello", "--timeout", 120).stdout
    assert said.startswith("TASK_ID=001 ")
    assert "I wrote hello" in said
    assert (team.root / "greeting.txt").read_text() == "hello\n"
    assert team.landed() == ["001"]


def test_for_a_lead_it_is_a_sub_agent_whose_output_comes_back(team):
    task = team.start().task("cmux-team delegate 'write a greeting' --uv-word hi > $OUTPUT", role=None)
    assert "AGENT_ID=001-implementer\nSTATUS=completed\nI wrote hi" in team.wait(task)
    assert (team.root / "greeting.txt").read_text() == "hi\n"
    assert [each["id"] for each in team.json("tasks")] == [task]


def test_for_a_sub_agent_it_is_a_draft_that_nobody_waits_for(team):
    env = {"CMUX_TEAM_AGENT_ID": "007-tester", "CMUX_TEAM_ROOT": str(team.root)}
    assert "A person starts it" in team.run("delegate", "create a tag", env=env).stderr
    assert [each["status"] for each in team.json("tasks")] == ["draft"]
