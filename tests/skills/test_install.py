import json
import shutil

import pytest

from cmux_team.errors import TeamError
from cmux_team.skills import install, sources
from cmux_team.skills.install import SkillOrigin, lock_file, read_pins
from cmux_team.system.git import Git
from tests.support.knowledge_cli import cmux_team
from tests.support.skill_files import SOUND, write, write_skill


def commit(folder):
    git = Git(folder)
    git("init")
    git("add", "-A")
    git("commit", "-m", "Change")
    return git.resolve("HEAD")


def list_plugins(folder, **plugins):
    entries = [{"name": name, **entry} for name, entry in plugins.items()]
    write(folder / ".claude-plugin/marketplace.json", json.dumps({"name": "market", "plugins": entries}))


def installed(team):
    return sorted(path.name for path in team.skills.iterdir())


@pytest.fixture
def source(tmp_path):
    write_skill(tmp_path / "source/skills/pdf")
    write_skill(tmp_path / "source/skills/xlsx")
    return tmp_path / "source"


def test_a_skill_is_added_pinned_updated_and_removed(team, source):
    first = commit(source)
    cmux_team("skills", "add", source.as_uri(), "--skill", "pdf")
    write_skill(source / "skills/pdf", body="Second")
    second = commit(source)
    assert (installed(team), read_pins(team)["pdf"].commit) == (["pdf"], first)
    assert cmux_team("skills", "update").stdout == f"updated  pdf  {second[:12]}\n"
    assert "Second" in (team.skills / "pdf/SKILL.md").read_text()
    cmux_team("skills", "remove", "pdf")
    assert (installed(team), read_pins(team)) == ([], {})


def test_update_keeps_to_the_ref(team, source):
    first = commit(source)
    write_skill(source / "skills/pdf", body="Second")
    commit(source)
    install.add(team, SkillOrigin(str(source), ref=first[:8]))
    assert install.update(team, ["pdf"]).changes == [("pdf", "unchanged", first)]


def test_a_folder_has_a_commit_only_for_what_is_committed(team, source):
    head = commit(source)
    write(source / "skills/pdf/new.md", "")
    assert [change.commit for change in install.add(team, SkillOrigin(str(source))).changes] == [None, head]


def test_nothing_of_a_source_is_run(team, source, tmp_path):
    write(source / ".gitattributes", "* filter=own")
    head = commit(source)
    write(source / ".git/hooks/post-checkout", f"#!/bin/sh\ntouch {tmp_path}/ran").chmod(0o755)
    for kind in ("clean", "smudge"):
        Git(source)("config", f"filter.own.{kind}", f"touch {tmp_path}/ran; cat")
    write_skill(source / "skills/pdf")  # the same text, which git would have to look at again
    for origin in (SkillOrigin(str(source)), SkillOrigin(source.as_uri())):
        assert install.add(team, origin).changes[0].commit == head
    assert not (tmp_path / "ran").exists()


def test_edits_and_the_projects_own_skills_are_never_lost(team, source):
    write_skill(team.skills / "xlsx", body="Ours")
    with pytest.raises(TeamError, match="project's own"):
        install.add(team, SkillOrigin(str(source)))
    assert installed(team) == ["xlsx"]
    install.add(team, SkillOrigin(str(source)), ["pdf"])
    edit = write(team.skills / "pdf/notes.md", "Mine")
    for change in (install.update, install.remove):
        with pytest.raises(TeamError, match="was edited"):
            change(team, ["pdf"])
    assert edit.exists()
    install.update(team, force=True)
    assert not edit.exists()


def test_a_marketplace_gives_the_skills_of_one_plugin(team, source, tmp_path):
    write_skill(tmp_path / "other/tools/skills/far")
    write_skill(source / "plugins/near/skills/near")
    pinned = commit(tmp_path / "other")
    write_skill(tmp_path / "other/tools/skills/later")
    commit(tmp_path / "other")
    far = {"source": "git-subdir", "url": (tmp_path / "other").as_uri(), "path": "tools", "sha": pinned}
    top = {"source": "./", "strict": False, "skills": ["./skills/pdf"]}
    list_plugins(source, top=top, near={"source": "./plugins/near"}, far={"source": far})
    with pytest.raises(TeamError, match="--plugin with one of: top, near, far"):
        install.add(team, SkillOrigin(str(source)))
    for plugin in ("top", "near", "far"):
        install.add(team, SkillOrigin(str(source), plugin=plugin))
    assert installed(team) == ["far", "near", "pdf"]
    assert read_pins(team)["far"].commit == pinned


@pytest.mark.parametrize("kind", ["npm", "archive", "command"])
def test_an_unsupported_plugin_source_is_named_and_not_run(team, source, kind):
    list_plugins(source, one={"source": {"source": kind, "command": f"touch {source}/ran"}})
    with pytest.raises(TeamError, match=f"`{kind}`, which is not supported"):
        install.add(team, SkillOrigin(str(source)))
    assert not (source / "ran").exists()


@pytest.mark.parametrize("text", ["npm:skills", "skills.zip", "ext::true", "oci://image"])
def test_an_unsupported_source_is_named(team, text):
    with pytest.raises(TeamError, match="not a supported kind of source"):
        install.add(team, SkillOrigin(text))


@pytest.mark.parametrize("target", ["../../../outside", "../../.git/config", "..", "nowhere"])
def test_a_link_that_leaves_the_source_or_loops_installs_nothing(team, source, target):
    write(source.parent / "outside", "Private")
    (source / "skills/xlsx/link").symlink_to(target)
    commit(source)
    with pytest.raises(TeamError, match=r"leads out of|is a loop"):
        install.add(team, SkillOrigin(str(source)))
    assert installed(team) == list(team.run.glob("skills-*")) == []


def test_a_link_within_the_source_is_copied_as_its_file(team, source):
    write(source / "shared.sh", "true").chmod(0o4755)
    (source / "skills/pdf/run.sh").symlink_to("../../shared.sh")
    install.add(team, SkillOrigin(str(source)))
    assert (team.skills / "pdf/run.sh").lstat().st_mode == 0o100755


def test_neither_a_name_nor_a_plugins_path_nor_the_lock_leads_outside(team, source):
    write_skill(source / "skills/pdf", SOUND.replace("name: NAME", "name: ../../up"))
    install.add(team, SkillOrigin(str(source)))
    assert installed(team) == ["up", "xlsx"]
    list_plugins(source, one={"source": "./../project"})
    with pytest.raises(TeamError, match="leads out of"):
        install.add(team, SkillOrigin(str(source)))
    lock_file(team).write_text(lock_file(team).read_text().replace('"up"', '"../tasks"'))
    with pytest.raises(TeamError, match="not a skill's name"):
        install.update(team)


def test_a_remote_marketplace_may_not_point_at_this_machine(source, tmp_path):
    list_plugins(source, one={"source": {"source": "url", "url": source.as_uri()}})
    with pytest.raises(TeamError, match="on this machine"):
        sources.skills_in(sources.SourceFolder(source, "0" * 40, is_remote=True), None, tmp_path)


def test_a_failed_update_keeps_what_is_installed(team, source):
    commit(source)
    install.add(team, SkillOrigin(source.as_uri()))
    shutil.rmtree(source)
    with pytest.raises(TeamError, match="Cannot fetch"):
        install.update(team)
    assert installed(team) == ["pdf", "xlsx"]


def test_a_token_in_a_url_is_not_recorded():
    assert sources.without_password("https://me:token@example.com/a.git") == "https://example.com/a.git"


@pytest.mark.parametrize("command", ["add", "update", "remove"])
def test_an_agent_may_not_change_the_skills(team, source, monkeypatch, command):
    monkeypatch.setenv("CMUX_TEAM_AGENT_ID", "001-conductor")
    monkeypatch.setenv("CMUX_TEAM_ROOT", str(team.root))
    assert "person" in cmux_team("skills", command, source, code=1).stderr
    assert installed(team) == []
