"""The project's own hooks. The slow tests use the real tools, and skip where one is not on PATH."""

import shutil
from functools import partial
from pathlib import Path

import anyio
import pytest

from cmux_team.model.candidate import ReworkRequired
from tests.support.worktrees import shell, write_hook

CONVENTIONAL = """head -1 "$1" | grep -Eq '^(feat|fix|chore): ' || { echo 'start with feat:'; exit 1; }"""
SHORT_LINES = """! grep -q '.\\{101\\}' "$1" """
GIVE_MESSAGE = "printf '## Commit message\\n\\n```\\nfeat: add work\\n```\\n' > .team/output/implementer.md"


@pytest.fixture(params=["file", "configuration"])
def add_hook(request, project):
    """git finds a hook in either place."""
    if request.param == "file":
        return partial(write_hook, project)
    request.getfixturevalue("new_git")
    return partial(configure_hook, project)


def configure_hook(project, event, script):
    (path := project.scratch / event).write_text(script)
    project.git("config", f"hook.My {event}=1.event", event)
    project.git("config", f"hook.My {event}=1.command", f"sh {path}")


def subjects(project):
    return project.git("log", "--format=%s", "HEAD^..HEAD").split("\n")


def refusal(task):
    with pytest.raises(ReworkRequired) as sent_back:
        task.commit()
    task.run.rework_reasons.append(sent_back.value.objection.reason)
    return sent_back.value.objection


def test_post_checkout_runs_after_setup_and_what_it_makes_does_not_land(project, worktrees, add_hook):
    add_hook("post-checkout", f"echo ran >> {project.scratch}/runs; cat installed > generated")
    project.configure(setup="echo tool > installed")
    task = worktrees.start("cp generated work")
    assert task.check("grep tool work").ok
    assert task.land() == ["work"]
    assert (project.scratch / "runs").read_text() == "ran\n"


def test_a_post_checkout_hook_that_fails_stops_no_task(project, worktrees):
    write_hook(project, "post-checkout", "echo no luck; exit 1")
    assert worktrees.start("touch work").land() == ["work"]
    assert "no luck" in project.log()


def test_a_refused_title_costs_no_attempt_and_the_leads_message_lands(project, worktrees, add_hook):
    add_hook("commit-msg", f"{CONVENTIONAL}\n{SHORT_LINES}")
    task = worktrees.start("touch work")
    rework = refusal(task)
    assert (rework.costs_attempt, "start with feat:" in rework.evidence) == (False, True)
    task.sh(GIVE_MESSAGE)
    task.land(summary="long " * 30)
    assert subjects(project) == ["feat: add work"] * 2
    assert "long" not in project.git("log", "-1")
    assert anyio.run(task.repository.find_landing, task.run).commit == project.git("rev-parse", "HEAD")


def test_the_message_of_the_leads_own_commit_is_used_without_asking(project, worktrees):
    write_hook(project, "commit-msg", CONVENTIONAL)
    worktrees.start("touch a; git add a; git commit -qm 'fix: a'; touch b").land(summary="Why.")
    assert subjects(project) == ["fix: a"] * 3
    assert project.git("log", "-1", "--format=%b").startswith("Why.\n")


def test_a_lead_that_gives_no_message_is_asked_only_once(project, worktrees):
    write_hook(project, "commit-msg", CONVENTIONAL)
    task = worktrees.start("touch work", title="Add work.")
    refusal(task)
    task.land()
    assert subjects(project) == ["chore: add work"] * 2


def test_a_hook_that_refuses_everything_costs_attempts_after_that(project, worktrees):
    write_hook(project, "commit-msg", "exit 1")
    task = worktrees.start("touch work")
    assert [refusal(task).costs_attempt for _ in range(2)] == [False, True]


def test_what_a_hook_adds_to_the_message_lands(project, worktrees, add_hook):
    add_hook("commit-msg", 'git interpret-trailers --in-place --trailer "Change-Id: I123" "$1"')
    worktrees.start("touch work").land()
    assert project.git("log", "-1", "--format=%(trailers)").split("\n") == [
        "Cmux-Task-Key: 001-key",
        "Cmux-Task: 001",
        "Change-Id: I123",
    ]


def test_a_generated_hook_that_only_the_users_checkout_has_is_obeyed(project, worktrees):
    (project.root / ".generated").mkdir()
    write_hook(project, "commit-msg", CONVENTIONAL).rename(project.root / ".generated/commit-msg")
    project.git("config", "core.hooksPath", ".generated")
    assert "start with feat:" in refusal(worktrees.start("touch work")).evidence


def test_a_hook_in_the_configuration_does_not_hide_a_generated_one(project, new_git, worktrees):
    configure_hook(project, "commit-msg", "true")
    test_a_generated_hook_that_only_the_users_checkout_has_is_obeyed(project, worktrees)


def test_the_fixes_of_a_formatting_hook_are_committed(project, worktrees, add_hook):
    add_hook("pre-commit", "grep -q neat code || { echo neat > code; exit 1; }")
    worktrees.start("echo ugly > code").land()
    assert (project.root / "code").read_text() == "neat\n"


def find_program(name):
    return Path(shutil.which(name) or pytest.skip(f"needs {name}"))


def assert_the_users_hooks_still_work(project):
    assert "cmux-team/project-" not in shell("cat .git/config .git/hooks/*", project.root)
    shell("! git commit -q --allow-empty -m Wrong; git commit -q --allow-empty -m 'fix: right'", project.root)


def land_with_the_leads_message(project, worktrees):
    task = worktrees.start("echo work > work")
    assert (task.setup.failure, refusal(task).costs_attempt) == ("", False)
    task.sh(GIVE_MESSAGE)
    assert task.check("true").ok
    assert task.land(summary="long " * 30) == ["work"]
    assert subjects(project) == ["feat: add work"] * 2
    assert_the_users_hooks_still_work(project)


@pytest.mark.slow
@pytest.mark.parametrize("setup", ["ln -s $MODULES node_modules && husky", "true"])
def test_husky_with_commitlint(project, worktrees, monkeypatch, setup):
    find_program("husky")
    monkeypatch.setenv("MODULES", str(find_program("commitlint").parent.parent))
    rules = '{"extends": ["@commitlint/config-conventional"]}'
    project.commit({".gitignore": "node_modules/\n", ".commitlintrc.json": rules})
    project.commit({".husky/commit-msg": 'commitlint --edit "$1"\n'})
    shell("ln -s $MODULES node_modules; husky", project.root)
    project.configure(setup=setup)
    land_with_the_leads_message(project, worktrees)


@pytest.mark.slow
def test_lefthook(project, worktrees):
    program = find_program("lefthook").resolve()
    rule = "commit-msg:\n  commands:\n    rule:\n      run: sh rule.sh {1}\n"
    project.commit({"lefthook.yml": rule, "rule.sh": CONVENTIONAL})
    shell("lefthook install", project.root)
    project.configure(setup=f"ln -s {program} lefthook && ./lefthook install --force")
    land_with_the_leads_message(project, worktrees)


@pytest.mark.slow
def test_pre_commit_installed_from_the_worktrees_own_environment(project, worktrees):
    environment = find_program("pre-commit").parent.parent
    config = """
        default_install_hook_types: [pre-commit, commit-msg]
        repos:
        - repo: local
          hooks:
          - {id: rule, name: rule, language: system, entry: sh rule.sh, stages: [commit-msg]}
          - {id: tidy, name: tidy, language: system, entry: sed -i s/work/tidy/, files: ^work}
    """
    project.commit({".pre-commit-config.yaml": config.rstrip(" "), "rule.sh": CONVENTIONAL})
    shell("pre-commit install", project.root)
    project.configure(setup=f"ln -s {environment} venv && $PWD/venv/bin/python -m pre_commit install")
    land_with_the_leads_message(project, worktrees)
    assert (project.root / "work").read_text() == "tidy\n"
