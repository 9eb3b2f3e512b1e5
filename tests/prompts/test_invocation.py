import pytest

from cmux_team.errors import TeamError
from cmux_team.prompts.invocation import BadArguments, Invocation, parse_arguments, render
from cmux_team.prompts.library import find_library
from tests.support.skill_files import write


def run(line="git create branch", text=""):
    return render(find_library(), parse_arguments(line.split()), text)


@pytest.mark.parametrize(
    "line",
    [
        "git a b -e=bug --uv-x=1=2",
        "--config=git a b --edition bug --uv-x 1=2",
        "-i=old -c git --uv-x=0 a --input=bug b --uv-x=1=2",
    ],
)
def test_options_go_anywhere_with_or_without_an_equals_sign(line):
    assert parse_arguments(line.split()) == Invocation("git", "a", "b", edition="bug", variables={"x": "1=2"})


@pytest.mark.parametrize("line", ["git", "a b c d", "a b c --output=x", "a b c -e", "a b c --uv-x -e=y"])
def test_a_bad_command_line_is_refused(line):
    with pytest.raises(BadArguments):
        parse_arguments(line.split())


def test_the_fallback_has_three_steps(add_prompt):
    files = [add_prompt("x", file=f"f_{stem}.md") for stem in ("bug_detailed", "bug", "default")]
    for file in files:
        assert run("git create branch -e=bug -a=detailed").file == file
        file.unlink()
    with pytest.raises(TeamError) as refusal:
        run("git create branch -e=bug -a=detailed")
    assert str(refusal.value).split("\n  ")[1:] == [str(file) for file in files]


def test_every_variable_is_filled(add_prompt, library):
    add_prompt("{input_text}|{ input_text_file }|{{destination_path}}|${uv-x}|{schema_file}")
    rendered = run("git create branch -f=a.md -o=./out/ --uv-x=a;b", " バグ\n")
    assert rendered.text == f"バグ|{library.root}/a.md|./out/|a;b|schema/git/create/branch/f_branch.json\n"
    assert rendered.unfilled == []


def test_inserted_text_is_neither_read_again_nor_cut(add_prompt):
    add_prompt("{{input_text}}")
    text = "---\na: {uv-x} \\1\n---\nb"
    assert run("git create branch --uv-x=1", text).text == text + "\n"


@pytest.mark.parametrize(
    "text", ["A\n---\nb: c\n---\nD\n", "---\nA rule\n---\nB\n", "# A\n---\nNote: b\n---\n"]
)
def test_rules_in_a_prompt_are_kept(add_prompt, text):
    add_prompt(text)
    assert run().text == text


@pytest.mark.parametrize("start", ["", "\ufeff", "\n\n"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_front_matter_is_stripped_however_it_was_saved(add_prompt, start, newline):
    add_prompt((start + "---\nc1: git\nbroken: [\n---\n\nText").replace("\n", newline))
    assert run().text == "Text\n"


def test_unfilled_variables_stay_and_are_named_but_code_is_not_taken_for_one(add_prompt):
    add_prompt(text := "{input_text} `{uv-x}` {input_txt} ${HOME} `f'{name}'` {{#if a}}\n")
    assert run()[::2] == (text, ["input_text", "uv-x", "input_txt"])


def test_stdin_is_left_alone_unless_the_prompt_takes_it(add_prompt):
    add_prompt("Text")
    assert run(text=pytest.fail).text == "Text\n"


def test_a_file_stands_in_for_stdin_where_the_prompt_has_no_other_use_for_it(add_prompt, library):
    add_prompt("{input_text}")
    write(library.root / "notes.md", "From a file\n")
    assert run("git create branch -f notes.md").text == "From a file\n"


@pytest.mark.parametrize("line", ["git .. branch", "git create branch -e=../x", "../git create branch"])
def test_no_word_leads_out_of_the_prompts(library, line):
    with pytest.raises(TeamError, match="cannot be"):
        run(line)


def test_the_users_settings_override_the_apps(library):
    settings = "working_dir: other\noptions:\n  destination:\n    prefix: out/\n"
    write(library.config / "git-user.yml", "\ufeff" + settings.replace("\n", "\r\n"))
    write(library.root / "other/prompts/git/create/branch/f_default.md", "{destination_path}")
    assert run("git create branch -o=a").text == "out/a\n"


def test_a_pattern_refuses_a_word_with_its_own_message(add_prompt, library):
    add_prompt("Text")
    rule = "params:\n  two:\n    directiveType:\n      pattern: ^(merge)$\n      errorMessage: Only merge.\n"
    write(library.config / "git-user.yml", rule)
    with pytest.raises(TeamError, match=r"Only merge\..*git-user\.yml"):
        run()


@pytest.mark.parametrize(
    "settings", ["params: [", "params: two", "params: {two: {layerType: {pattern: '('}}}", "working_dir: [a]"]
)
def test_broken_settings_are_named(library, settings):
    write(library.config / "git-user.yml", settings)
    with pytest.raises(TeamError, match=r"git-user\.yml"):
        run()


def test_two_words_use_the_default_profile(add_prompt, library):
    add_prompt("Text")
    (library.config / "git-app.yml").rename(library.config / "app.yml")
    assert run("create branch").text == "Text\n"


def test_prompts_need_no_settings_and_are_found_from_a_folder_below(add_prompt, library, monkeypatch):
    add_prompt("Text", "docs write page")
    monkeypatch.chdir(library.config)
    assert run("docs write page").text == "Text\n"
