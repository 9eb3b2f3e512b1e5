import json
import os

import pytest

from cmux_team.errors import TeamError
from cmux_team.prompts.registry import describe, list_commands, registry_file, write_registry
from tests.support.skill_files import write

PROMPT = """---
title: Create
description: Use when: a branch is needed
options:
  adaptation: [default, short]
  stdin: true
uv:
  - name: What to call it
---
Text
"""


def descriptions(library, agent="climpt"):
    return {command.name: command.description for command in list_commands(library, agent).commands}


def test_the_registry_has_climpts_shape(library, add_prompt):
    add_prompt(PROMPT)
    add_prompt("Other", file="f_bug_long.md")
    add_prompt("# Write a page\n{input_text_file}", "docs write page")
    write_registry(library)
    tools = json.loads(registry_file(library).read_text())["tools"]
    assert tools["availableConfigs"] == ["docs", "git"]
    page, branch = tools["commands"]
    assert (page["description"], page["options"]["file"], page["uv"]) == ("Write a page", True, "")
    assert branch == {
        "c1": "git",
        "c2": "create",
        "c3": "branch",
        "description": "Use when: a branch is needed",
        "usage": "climpt-git create branch",
        "options": {
            "edition": ["default", "bug"],
            "adaptation": ["default", "short", "long"],
            "file": False,
            "stdin": True,
            "destination": False,
        },
        "uv": [{"name": "What to call it"}],
    }


def test_new_and_edited_prompts_show_without_writing_the_registry_again(library, add_prompt):
    add_prompt(PROMPT)
    write_registry(library)
    add_prompt("# New", "git add file")
    for description in ("Edited", "Edited again"):
        add_prompt(f"---\ndescription: {description}\n---\n")
        assert descriptions(library) == {"git create branch": description, "git add file": "New"}


def test_a_description_written_into_the_registry_is_used_and_kept(library, add_prompt):
    os.utime(add_prompt("Text"), (0, 0))
    entry = {"c1": "git", "c2": "create", "c3": "branch", "description": "By hand"}
    write(registry_file(library), "\ufeff" + json.dumps({"tools": {"commands": [entry]}}))
    assert descriptions(library) == {"git create branch": "By hand"}
    assert write_registry(library).commands[0].description == "By hand"


def test_damage_is_named_and_the_rest_is_listed(library, add_prompt):
    add_prompt(PROMPT)
    broken = add_prompt("---\noptions: [\n---\n", "git add file")
    write(registry_file(library), "{")
    commands, warnings = list_commands(library)
    assert [command.name for command in commands] == ["git create branch"]
    assert "registry.json is damaged" in warnings[0]
    assert str(broken) in warnings[1]
    with pytest.raises(TeamError, match=r"f_default\.md, line"):
        write_registry(library)
    assert registry_file(library).read_text() == "{"


def test_another_agents_commands_are_kept_apart(library):
    settings = "working_dir: .agent/iterator\napp_prompt:\n  base_dir: prompts/steps\n"
    write(library.config / "iterator-steps-app.yml", settings)
    file = write(library.root / ".agent/iterator/prompts/steps/retry/issue/f_failed.md", "# Retry")
    assert descriptions(library) == {}
    assert descriptions(library, "iterator") == {"steps retry issue": "Retry"}
    assert describe(library, "iterator-steps", "retry", "issue").files == [file]
