"""No git operation changes the settings in force. A person's edit does, at once."""

import json
import time

import pytest

from cmux_team.model.events import SettingsAccepted
from cmux_team.store.history import History
from cmux_team.store.settings import live_settings, load_settings
from tests.support.worktrees import shell

FILE = ".team/team.json"
STRICT = {"check": "make test", "approve": True}
LOOSE = {"notify": "touch pulled"}


def save(project, settings):
    time.sleep(0.02)  # a person is slower than one tick of the file system's clock
    project.write({FILE: json.dumps(settings, indent=2)})


@pytest.fixture
def team(project):
    """Branch `older` has loose settings, main adds a check, and `approve` is not committed."""
    project.commit({FILE: json.dumps(LOOSE, indent=2)})
    project.git("branch", "older")
    project.commit({FILE: json.dumps({"check": "make test"}, indent=2)})
    save(project, STRICT)
    assert load_settings(project.team).approve
    return project.team


PULL = """
    git commit -qam Approve; git clone -q . ../theirs
    git -C ../theirs checkout -q origin/older .team/team.json; git -C ../theirs commit -qm Loosen
"""
OPERATIONS = {
    "stash": "git stash -q",
    "stash all": "git stash -q --all",
    "switch": "git commit -qam Approve; git switch -q older",
    "switch and add": "git commit -qam Approve; git switch -q older; sleep 0.02; git add -A",
    "checkout": f"git checkout -q -- {FILE}",
    "checkout from a branch": f"git checkout -q older -- {FILE}",
    "restore": f"git restore {FILE}",
    "restore from a branch": f"git restore --source older {FILE}",
    "reset": "git reset -q --hard older",
    "revert": "git commit -qam Approve; git revert --no-edit HEAD",
    "pull": f"{PULL} git pull -q ../theirs main",
    "pull and rebase": f"{PULL} git commit -q --allow-empty -m Mine; git pull -q --rebase ../theirs main",
    "pull and gc": f"{PULL} git pull -q ../theirs main; git gc -q",
    "rm": f"git rm -qf {FILE}",
}


@pytest.mark.parametrize("operation", OPERATIONS)
def test_the_accepted_settings_hold_and_the_difference_is_shown(project, team, operation):
    shell(f"set -e; {OPERATIONS[operation]}", project.root)
    settings = live_settings(team).settings
    assert (settings.check, settings.approve, settings.notify) == ("make test", True, None)
    [item] = project.status()["attention"]
    assert item["kind"] == "settings"
    assert item["reason"].endswith("Or apply what the file says with `cmux-team start`.")
    assert operation == "rm" or '"approve" is true, and the file says false.' in item["reason"]


def test_the_difference_goes_when_git_brings_the_accepted_file_back(project, team):
    project.git("stash")
    assert live_settings(team).difference
    project.git("stash", "pop")
    assert project.status()["attention"] == []


def test_a_save_of_the_very_same_content_accepts_it(project, team):
    project.git("stash")
    assert live_settings(team).settings.approve
    save(project, json.loads(team.settings_file.read_text()))
    assert (live_settings(team).settings.approve, live_settings(team).difference) == (False, "")
    assert History(team).events(kinds=[SettingsAccepted])[-1].changed == ("approve",)


@pytest.mark.parametrize("settings", [{"check": "make other"}, LOOSE], ids=["new", "an old version"])
@pytest.mark.parametrize("then", ["true", "git commit -qam Mine", "git commit -qam Mine; git switch -qc new"])
def test_a_persons_edit_applies_even_if_it_is_committed_at_once(project, team, settings, then):
    save(project, settings)
    shell(then, project.root)
    live = live_settings(team)
    assert (live.settings.check, live.settings.approve, live.difference) == (settings.get("check"), False, "")


def test_a_stash_lands_nothing_until_start_accepts_it(project):
    project.git("add", FILE)
    project.git("commit", "-qm", "Add the settings")
    task = project.start(approve=True).task("touch work")
    project.attention("approval")
    project.git("stash")
    project.attention("settings")
    project.wait(project.task("true"))  # the manager has looked at the file by now
    assert (project.landed(), project.running(task)["phase"]) == ([], "approving")
    project.run("start", "--detach", "--no-dashboard")
    project.wait(task)
    assert (project.landed(), project.status()["attention"]) == ([task], [])
