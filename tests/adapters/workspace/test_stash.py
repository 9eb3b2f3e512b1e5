"""git has one stash for all worktrees, and the user's entries are not the agents' to take."""

import shutil

import anyio
import pytest

from tests.support.worktrees import Worktrees

REAL_GIT = shutil.which("git")


@pytest.fixture
def stashed(project):
    project.commit({"code": "old\n", "sub/more": "old\n"})
    project.write({"README.md": "The user's idea\n", "notes": "private\n"})
    project.git("stash", "push", "--include-untracked", "-m", "An idea", "README.md", "notes")
    return project.git("stash", "list", "--format=%H %gs")


@pytest.mark.parametrize("git", ["git", "git -C sub -c 'user.name=A $(b)' --no-pager"])
def test_an_agent_with_nothing_to_stash_pops_nothing(project, stashed, git):
    task = Worktrees(project).start(f"{git} stash; ! {git} stash pop; git stash clear; echo new > code")
    assert task.land() == ["code"]
    assert project.git("stash", "list", "--format=%H %gs") == stashed


def test_an_agents_own_stash_works(project, stashed):
    task = Worktrees(project).start("echo new > code; echo new > sub/more; touch added")
    task.sh("cd sub; git stash push -q -m 'a b; $(c)' more; grep -q old more; grep -q new ../code")
    task.sh('git stash -qu; test -z "$(git status --porcelain)"')
    assert task.sh("git stash list --format=%gs").splitlines()[1:] == ["On (no branch): a b; $(c)"]
    task.sh("git stash pop -q; git stash pop -q")
    assert task.land() == ["added", "code", "sub/more"]
    assert project.git("stash", "list", "--format=%H %gs") == stashed


def test_what_an_agent_left_in_its_stash_is_kept_on_a_branch(project):
    task = Worktrees(project).start("echo draft > README.md; git stash -q")
    _, [branch] = anyio.run(task.workspace.keep_uncommitted)
    task.remove()
    assert project.git("show", f"{branch}:README.md") == "draft"


def test_another_repository_has_its_usual_stash(project, tmp_path):
    script = f"git init -q {tmp_path}/other; cd {tmp_path}/other; touch a; git add a; git commit -qm a"
    task = Worktrees(project).start()
    assert task.sh(f"{script}; echo b > a; git stash -q; {REAL_GIT} stash list | wc -l") == "1"


def test_a_stash_that_another_git_took_is_put_back_and_does_not_land(project, stashed):
    task = project.start().task(f"! first || {REAL_GIT} stash pop; echo new > code")
    assert "your stash, in README.md, notes" in project.attention("approval")["reason"]
    assert "from the user's stash" in project.prompts(f"{task}-implementer")[1]
    assert (project.landed(), project.git("stash", "list", "--format=%H %gs")) == ([], stashed)


def test_other_work_in_the_same_files_is_not_taken_for_the_stash(project, stashed):
    assert Worktrees(project).start("echo mine > README.md; echo mine > notes").commit().from_stash == ()
