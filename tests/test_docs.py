"""The manual, held against the product."""

import dataclasses
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import click
import pytest

from cmux_team.model.settings import Settings
from cmux_team.model.wait import AttentionKind
from cmux_team.store.settings import load_settings
from cmux_team.ui.cli.main import MODULES, cli
from docs import commands

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
INSTRUCTIONS = [*PAGES, *sorted(ROOT.glob("roles/*/SKILL.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def test_the_first_backlog_runs_as_written(project):
    project.configure(check="test -e README.md")
    project.script("conductor", "touch $CMUX_TEAM_AGENT_ID")
    script = "".join(blocks(ROOT / "docs/first-backlog.md", "sh"))
    subprocess.run(["sh", "-ec", script], cwd=project.root, check=True)
    assert project.landed() == ["001", "002"]
    assert (project.root / "TODO.md").read_text().count("- [x]") == 2


def test_the_example_task_reads(project):
    project.write({".team/tasks/retry.md": blocks(ROOT / "docs/concepts.md", "markdown")[0]})
    assert [(task["title"], task["depends_on"]) for task in project.json("tasks")] == [
        ("Retry failed uploads", ["003", "004"])
    ]


def test_every_example_command_has_only_options_that_exist():
    examples = [
        block for page in INSTRUCTIONS for language in ("sh", "text") for block in blocks(page, language)
    ]
    lines = re.findall(r"^ *(cmux-team [^\n|<>&#]*)", "".join(examples), re.MULTILINE)
    assert len(lines) > len(MODULES)
    for line in lines:
        (_, *words), command, context = shlex.split(line.rstrip("\\ ")), cli, click.Context(cli)
        while isinstance(command, click.Group) and words and words[0] in command.list_commands(context):
            command = command.get_command(context, words.pop(0))
        assert command is not cli, line
        if not (isinstance(command, click.Group) and words):  # `prompt C1 C2 C3` takes any words
            command.make_parser(click.Context(command, **command.context_settings)).parse_args(words)


def test_every_example_of_settings_is_valid_and_every_key_is_described(project):
    for name in ("settings", "agents", "traces", "github", "codex", "acp", "web", "kubernetes"):
        for example in blocks(ROOT / f"docs/{name}.md", "json"):
            project.team.settings_file.write_text(example)
            assert load_settings(project.team) != Settings()
    described = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/settings.md").read_text(), re.MULTILINE)
    assert sorted(described) == sorted(field.name for field in dataclasses.fields(Settings))


def test_every_kind_of_attention_is_listed():
    table = (ROOT / "docs/concepts.md").read_text().partition("| About | Kinds |")[2].partition("\n\n")[0]
    assert sorted(re.findall(r"`(\w+)`", table)) == sorted(AttentionKind)


def test_the_page_of_commands_is_current_and_each_has_an_example():
    page = commands.page()
    assert (ROOT / "docs/commands.md").read_text() == page, "run `make docs`"
    assert [text.partition("\n")[0] for text in page.split("Usage: ")[1:] if "Example" not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


@pytest.mark.parametrize(
    ("shell", "script"),
    [
        (
            "bash",
            'eval "$(cmux-team completion bash)"; COMP_WORDS=(cmux-team show-task 0); COMP_CWORD=2; '
            "_cmux_team_completion cmux-team; echo $COMPREPLY",
        ),
        (
            "zsh",
            'compdef() { :; }; _describe() { print -l ${(P)3}; }; eval "$(cmux-team completion zsh)"; '
            "words=(cmux-team show-task 0); CURRENT=3; _cmux_team_completion; :",
        ),
        ("fish", "cmux-team completion fish | source; complete -C 'cmux-team show-task 0'"),
    ],
)
def test_each_shell_completes_task_ids(project, shell, script):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    project.task(title="Mend: it, now")
    done = subprocess.run([shell, "-c", script], cwd=project.root, capture_output=True, text=True)
    assert (done.stdout[:3], done.stderr) == ("001", "")
