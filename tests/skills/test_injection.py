import pytest

from cmux_team.skills.injection import catalog_for, claude_plugin
from tests.support.skill_files import write_awkward_skills, write_skill
from tests.support.skill_loading import ask_claude, ask_codex


@pytest.fixture
def worktree(tmp_path):
    (tmp_path / "worktree").mkdir()
    return tmp_path / "worktree"


def test_with_no_skills_an_agent_is_told_nothing(team, worktree, tmp_path):
    write_skill(team.roles / "auditor")
    assert catalog_for(team, worktree, None) == ""
    assert claude_plugin(team, worktree, tmp_path / "plugin") is None


def test_laying_a_plugin_out_again_follows_the_skills_and_harms_none(team, worktree, tmp_path):
    old = write_skill(team.skills / "old")
    claude_plugin(team, worktree, tmp_path / "plugin")
    write_skill(worktree / ".claude/skills/old")
    write_skill(team.root / ".claude/skills/uncommitted")
    plugin = claude_plugin(team, worktree, tmp_path / "plugin")
    assert [path.name for path in (plugin / "skills").iterdir()] == ["uncommitted"]
    assert (old / "SKILL.md").exists()


def test_claude_code_lists_every_skill_once_and_no_body(real_agents, team, worktree, tmp_path, home):
    names = write_awkward_skills(team.skills, tmp_path / "elsewhere")
    write_skill(team.root / ".claude/skills/committed")
    others = [
        worktree / ".claude/skills/committed",
        worktree / ".agents/skills/shared",
        home / ".claude/skills/own",
    ]
    names += [write_skill(folder).name for folder in others]
    [request] = ask_claude(worktree, "--plugin-dir", claude_plugin(team, worktree, tmp_path / "plugin"))
    assert {name: request.count(f"Handles the {name} reports") for name in names} == dict.fromkeys(names, 1)
    assert "Body of" not in request
    assert catalog_for(team, worktree, "claude") == ""


def test_the_catalog_for_codex_has_just_what_codex_leaves_out(real_agents, team, worktree, tmp_path):
    names = write_awkward_skills(worktree / ".agents/skills", tmp_path / "elsewhere")
    names.append(write_skill(team.skills / "ours").name)
    told = ask_codex(worktree)[0].lower() + catalog_for(team, worktree, "codex").lower()
    assert {name: told.count(f"/{name}/skill.md") for name in names} == dict.fromkeys(names, 1)
