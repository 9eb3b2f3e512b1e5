"""Ways in which people lay out and configure a repository. In each, two tasks start together and land."""

import pytest

from cmux_team.model.candidate import CheckoutBlocked
from cmux_team.store.team import Team
from tests.support.worktrees import shell

FILE_PROTOCOL = "git config --global protocol.file.allow always"
# Each runs beside `project`, and ends in the folder where the team is.
LAYOUTS = {
    "sparse": "cd project; git sparse-checkout set --cone web",
    "sparse index": "cd project; git sparse-checkout set --cone --sparse-index web",
    "shallow clone": 'git clone -q --depth 1 "file://$PWD/project" clone; cd clone',
    "partial clone": """git -C project config uploadpack.allowFilter true
        git clone -q --filter=blob:none --sparse "file://$PWD/project" clone; cd clone""",
    "bare with worktrees": "git clone -q --bare project .bare; git -C .bare worktree add -q ../main; cd main",
    "bare with worktreeConfig": """git clone -q --bare project .bare; git -C .bare worktree add -q ../main
        cd main; git sparse-checkout set web""",
    "separate git folder": "git clone -q --separate-git-dir store project clone; cd clone",
    "is a submodule": f"""{FILE_PROTOCOL}; git init -q outer; cd outer; git submodule -q add ../project inner
        cd inner""",
    "is a submodule with worktreeConfig": f"""{FILE_PROTOCOL}; git init -q outer; cd outer
        git submodule -q add ../project inner; cd inner; git config extensions.worktreeConfig true""",
    "submodule.recurse": f"""{FILE_PROTOCOL}; git clone -q project library; cd project
        git submodule -q add ../library; git commit -qm library; git config submodule.recurse true""",
    "split index and caches": """cd project; git config core.splitIndex true
        git config core.untrackedCache true; git config core.fsmonitor true; git pack-refs --all""",
    # With a split index too, git 2.56 itself aborts in a new worktree.
    "many files": "cd project; git config feature.manyFiles true",
    "strict merges": """cd project; git config merge.ff only; git config merge.verifySignatures true
        git config branch.autoSetupMerge always; git config branch.main.mergeOptions --no-ff""",
    "autocrlf": "cd project; git config core.autocrlf true; git config core.safecrlf warn",
    "tag named as the base": "cd project; git tag main HEAD^",
    "explicit bare repositories only": "cd project; git config --global safe.bareRepository explicit",
    "sha256": """git init -q --object-format=sha256 new; cd new
        cp -R ../project/* .; git add .; git commit -qm files""",
    "reftable": "git clone -q --ref-format=reftable project clone; cd clone",
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_tasks_see_the_whole_tree_and_land(project, worktrees, layout, request):
    if layout == "reftable":
        request.getfixturevalue("new_git")
    project.commit({"web/page": "web\n", "api/code": "api\n"})
    project.root = project.root.parent / shell(f"{LAYOUTS[layout]}\npwd", project.root.parent).split("\n")[-1]
    project.team = Team(project.root)
    project.configure()
    config = project.git("config", "--local", "--list")
    first = worktrees.start("git checkout -q; grep api api/code; echo new > api/new")
    second = worktrees.start("echo more >> api/code; echo more >> web/page")
    assert first.land() == ["api/new"]
    assert second.check("grep more api/code && grep new api/new").ok
    assert second.land() == ["api/code", "web/page"]
    assert project.landed() == ["001", "002"]
    assert project.git("status", "--porcelain", ":!.team") == ""
    assert project.git("config", "--local", "--list") == config
    assert (project.root / "api").exists() == ("sparse" not in LAYOUTS[layout])


def test_nothing_lands_under_a_persons_revert_in_a_reftable(project, reftable, worktrees):
    project.commit({"mistake": "1"})
    task = worktrees.start("touch work")
    project.git("revert", "--no-commit", "HEAD")
    with pytest.raises(CheckoutBlocked, match="a revert is under way"):
        task.land()
