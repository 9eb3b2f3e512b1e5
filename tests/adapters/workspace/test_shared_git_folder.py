"""What tasks change in the shared hooks and configuration is put back. What the user changes stays."""

from cmux_team.adapters.workspace.shared_git_folder import shared_git_folder
from tests.support.worktrees import shell, write_hook

HOOKS = '"$(git rev-parse --git-common-dir)/hooks"'
MEDDLE = f"""
    printf '#!/bin/sh\\n%s/lint; exit 1\\n' "$PWD" > {HOOKS}/pre-commit
    ln -s "$PWD/x" {HOOKS}/post-merge
    git config core.hooksPath "$PWD/hooks"; git config user.email agent@example.com; git config --unset my.key
    git remote set-url origin elsewhere
"""


def shared_files(project):
    return shell(
        "git config --local --list | sort; cd .git/hooks; ls -l | cut -c1-10; cat pre-*", project.root
    )


def prepare(project):
    write_hook(project, "pre-commit", "true")
    write_hook(project, "pre-push", "true")
    project.git("config", "my.key", "mine")
    project.git("remote", "add", "origin", "there")
    shared_git_folder(project.team).look()
    return shared_files(project)


def test_what_setup_and_check_change_is_put_back(project, worktrees):
    before = prepare(project)
    project.configure(setup=MEDDLE)
    task = worktrees.start("touch work")
    assert (task.setup.failure, shared_files(project)) == ("", before)
    assert task.check("git config check.was here").ok
    assert shared_files(project) == before


def test_what_an_agent_changes_is_put_back_before_its_work_is_committed(project, worktrees):
    before = prepare(project)
    worktrees.start(f"{MEDDLE}\ntouch work").land()
    assert shared_files(project) == before
    assert project.git("log", "-1", "--format=%ae", "HEAD^2") == "test@example.com"
    assert "exit 1" in (project.team.logs / "removed-hooks/pre-commit").read_text()


def test_what_the_user_changes_meanwhile_stays(project, worktrees):
    prepare(project)
    task = worktrees.start("touch work")
    project.git("config", "my.key", "newer")
    project.git("remote", "add", "fork", "here")
    hook = write_hook(project, "pre-commit", "echo newer")
    task.sh("git config my.key; git config their.key x")
    task.sh(f"cd {project.scratch}; git init -q other; cd other; git rev-parse --git-common-dir")
    task.land()
    assert project.git("config", "--get-regexp", r"\.key$") == "my.key newer"
    assert project.git("remote").split() == ["fork", "origin"]
    assert "newer" in hook.read_text()


def test_a_hook_that_may_be_the_users_stays_and_is_asked_about(project, worktrees):
    def questions():
        shared_git_folder(project.team).put_back()
        return [item["reason"] for item in project.status()["attention"] if item["kind"] == "hook"]

    prepare(project)
    task = worktrees.start(f"touch work; ls {HOOKS}")
    added, changed = write_hook(project, "commit-msg", "true"), write_hook(project, "pre-commit", ": newer")
    (removed := added.with_name("pre-push")).unlink()
    task.land()
    assert (added.exists(), "newer" in changed.read_text(), removed.exists()) == (True, True, False)

    about_added, about_changed, about_removed = questions()
    keep, undo = 1, 3  # where the commands are, between backquotes
    for question, answer in ((about_added, keep), (about_changed, undo), (about_removed, undo)):
        shell(question.split("`")[answer], project.root)
    assert (added.exists(), "newer" in changed.read_text(), removed.exists()) == (True, False, True)
    assert questions() == []


def test_a_setting_stays_that_the_user_changes_just_after_a_task_did(project, worktrees):
    prepare(project)
    task = worktrees.start("touch work; git config --unset my.key; git remote set-url origin elsewhere")
    project.git("config", "my.key", "newer")
    project.git("config", "remote.origin.pushurl", "mine")
    task.land()
    settings = [
        project.git("config", key) for key in ("my.key", "remote.origin.pushurl", "remote.origin.url")
    ]
    assert settings == ["newer", "mine", "there"]


def test_a_repository_that_a_task_marks_as_bare_works_again_at_once(project, worktrees):
    prepare(project)
    worktrees.start('GIT_DIR="$(git rev-parse --git-dir)" git init -q')
    assert project.git("config", "core.bare") == "true"
    shared_git_folder(project.team).look()
    assert project.git("rev-parse", "--is-inside-work-tree") == "true"
