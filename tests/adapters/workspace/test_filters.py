"""Files that git converts on their way in and out: line endings, git-crypt and LFS."""

import shutil

import anyio
import pytest

from cmux_team.errors import ToolError
from tests.support.worktrees import shell


def commit_crlf_before_the_attribute(project):
    project.commit({"old.txt": "one\r\ntwo\r\n"})
    project.commit({".gitattributes": "*.txt text\n"})
    (project.root / "old.txt").touch()
    assert "M old.txt" in project.git("status", "--porcelain")


@pytest.mark.slow(forked=True)
def test_a_false_edit_is_not_committed_nor_blamed_on_the_check(project, worktrees):
    commit_crlf_before_the_attribute(project)
    task = worktrees.start("touch work; git add -A; git commit -qm work; touch old.txt more")
    assert task.check("touch old.txt").ok
    assert task.land() == ["more", "work"]


@pytest.mark.slow(forked=True)
def test_a_false_edit_holds_up_no_merge_and_no_landing(project, worktrees):
    commit_crlf_before_the_attribute(project)
    first, second = worktrees.start("echo three >> old.txt"), worktrees.start("touch work")
    second.commit()
    assert first.land() == ["old.txt"]
    second.sh("touch old.txt")
    assert anyio.run(second.workspace.merge_base_branch).files == ("work",)


def use_filter(project, name, program):
    for direction in ("clean", "smudge"):
        project.git("config", f"filter.{name}.{direction}", program)
    project.git("config", f"filter.{name}.required", "true")
    project.commit({".gitattributes": f"secret* filter={name}\n", "secret": "hidden\n"})


def assert_secrets_are_usable_and_stay_encrypted(project, worktrees):
    task = worktrees.start("grep hidden secret; echo also hidden > secret2")
    assert task.check("grep hidden secret && grep hidden secret2").ok
    assert task.land() == ["secret2"]
    assert (project.root / "secret2").read_text() == "also hidden\n"
    shell("! git cat-file blob HEAD:secret2 | grep -q hidden", project.root)


def test_a_filter_finds_its_key_in_the_git_folder_as_git_crypt_does(project, worktrees):
    project.write({".git/git-crypt/keys/default": "n-za-m"})
    key = '"$(git rev-parse --git-dir)/git-crypt/keys/default"'
    use_filter(project, "crypt", f'key=$(cat {key}) && tr a-z "$key"')
    assert_secrets_are_usable_and_stay_encrypted(project, worktrees)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("git-crypt"), reason="needs git-crypt")
def test_git_crypt(project, worktrees):
    project.git("crypt", "init")
    project.commit({".gitattributes": "secret* filter=git-crypt diff=git-crypt\n", "secret": "hidden\n"})
    assert_secrets_are_usable_and_stay_encrypted(project, worktrees)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs git-lfs")
def test_git_lfs_with_a_file_that_was_committed_before_it(project, worktrees):
    project.commit({"secret-before": "plain\n"})
    project.git("lfs", "install", "--local")
    project.commit({".gitattributes": "secret* filter=lfs diff=lfs merge=lfs -text\n", "secret": "hidden\n"})
    assert_secrets_are_usable_and_stay_encrypted(project, worktrees)


def test_a_filter_whose_program_is_missing_is_named(project, worktrees):
    use_filter(project, "lfs", "cat")
    project.git("config", "filter.lfs.smudge", "no-such-program")
    with pytest.raises(ToolError, match="smudge filter lfs failed"):
        worktrees.start()
