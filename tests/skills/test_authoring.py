import subprocess

import pytest
import skills_ref

from cmux_team.skills.authoring import validate
from cmux_team.skills.discovery import BUILT_IN
from tests.support.knowledge_cli import cmux_team
from tests.support.skill_files import AS_SAVED, SOUND, write_skill

# The reference validator passes `hash`, with its description cut short.
FORMS = {name: text for name, text in AS_SAVED.items() if name != "hash"} | {
    "日本語": SOUND,
    "two--hyphens": SOUND,
    "Upper": SOUND,
    "x" * 65: SOUND,
    "extra": SOUND.replace("name:", "model: opus\nname:"),
    "full": SOUND.replace("name:", "license: MIT\nmetadata:\n  v: 1.0\nallowed-tools: Read Grep\nname:"),
}


@pytest.mark.parametrize("name", FORMS)
def test_we_agree_with_the_reference_validator(team, name):
    folder = write_skill(team.skills / name, FORMS[name])
    [verdict] = validate(team, [str(folder)])
    assert bool(verdict.errors) == bool(skills_ref.validate(folder)), verdict


def test_a_fault_is_named_with_exit_1(team):
    write_skill(team.skills / "long", AS_SAVED["long"])
    assert "Shorten it to 1,024" in cmux_team("skills", "validate", "long", code=1).stdout
    assert "no SKILL.md" in cmux_team("skills", "validate", ".", code=1).stdout


def test_a_new_skill_is_valid_and_replaces_nothing(team):
    cmux_team("skills", "new", "notes", "--description", "Use when: #1 is released")
    cmux_team("skills", "validate", "notes")
    subprocess.run(["agentskills", "validate", team.skills / "notes"], check=True, capture_output=True)
    assert "exists" in cmux_team("skills", "new", "notes", code=1).stderr
    assert "Try 'my-notes'" in cmux_team("skills", "new", "../My Notes", code=1).stderr


@pytest.mark.parametrize("folder", sorted(BUILT_IN.glob("[!.]*/")), ids=lambda folder: folder.name)
def test_a_built_in_role_passes_the_reference_validator_and_ours(folder):
    reference = subprocess.run(["agentskills", "validate", folder], capture_output=True, text=True)
    assert reference.returncode == 0, reference.stderr
    assert validate(None, [str(folder)]) == [(folder, [])]
