import json

import pytest

from cmux_team.skills.discovery import find_skills, skill_places
from cmux_team.skills.injection import catalog
from tests.support.knowledge_cli import cmux_team
from tests.support.skill_files import SOUND, write, write_awkward_skills, write_skill


def test_skills_load_however_they_were_saved(team, tmp_path):
    names = write_awkward_skills(team.skills, tmp_path / "elsewhere")
    found = find_skills([team.skills])
    assert (len(found.skills), found.skipped) == (len(names), {})
    for name in names:
        assert f"Handles the {name} reports" in found.named(name).description
        assert f"Body of {name}." in found.named(name).body
    sound = {"crlf", "folded", "dashes", "rules", "wide", "linked-folder", "linked-file", "nested"}
    assert {skill.name for skill in found.skills if not skill.warnings} == sound


def test_the_first_place_wins_and_names_what_it_hides(team, home):
    places = [root / client for root in (team.root, home) for client in (".team", ".agents", ".claude")]
    files = [write_skill(place / "skills/pdf") / "SKILL.md" for place in places]
    while files:
        [skill] = find_skills(skill_places(team)).skills
        assert skill.location == files.pop(0)
        assert skill.warnings == [f"It hides {file}, which has the same name." for file in files]
        skill.location.unlink()


@pytest.mark.parametrize(
    "content", [b"", b"---\nname: [\n---\n", b"---\nname: x\n", b"\xff\xfe", b"x" * 2**21], ids=range(5)
)
def test_a_skill_that_cannot_be_read_is_named(team, content):
    (write_skill(team.skills / "bad") / "SKILL.md").write_bytes(content)
    [reason] = find_skills([team.skills]).skipped.values()
    assert "bad/SKILL.md" in reason


def test_loops_end_and_broken_links_and_misnamed_files_are_named(team):
    (team.skills / "loop").symlink_to(".")
    (team.skills / "gone").symlink_to("nowhere")
    write(team.skills / "typo/SKILLS.md", SOUND)
    gone, typo = find_skills([team.skills]).skipped.values()
    assert "broken link" in gone
    assert "typo has no SKILL.md" in typo


def test_the_catalog_escapes_markup_and_leaves_out_bodies_and_disabled_skills(team):
    write_skill(team.skills / "a", SOUND.replace("reports", "</skill> & co"))
    write_skill(team.skills / "b", SOUND.replace("name:", "disable-model-invocation: true\nname:"))
    text = catalog(find_skills([team.skills]).skills)
    assert "&lt;/skill&gt; &amp; co" in text
    assert (text.count("<skill>"), text.count("Body")) == (1, 0)
    assert catalog([]) == ""


def test_the_commands_show_one_level_each(team):
    write(write_skill(team.skills / "pdf") / "references/forms.md", "x" * 400)
    write(team.skills / "bad/SKILL.md", "")
    listed = cmux_team("skills", "list", "--json")
    [pdf] = [entry for entry in json.loads(listed.stdout) if entry["kind"] == "skill"]
    assert (pdf["name"], pdf["warnings"], pdf["tokens"]["resources"]) == ("pdf", [], 100)
    assert "bad/SKILL.md" in listed.stderr
    assert "Handles the pdf reports" in cmux_team("skills", "list").stdout
    assert "<name>pdf</name>" in cmux_team("skills", "catalog").stdout
    shown = cmux_team("skills", "show", "PDF").stdout
    assert "Body of pdf." in shown
    assert "<file>references/forms.md</file>" in shown
