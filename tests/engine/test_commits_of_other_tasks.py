"""Reverts and dependencies: which commits they bring, and that `git gc` leaves those."""

import pytest

from cmux_team.model.candidate import MergeConflict
from tests.engine.gates.shop import TEST_TOTAL, summary
from tests.support.worktrees import shell

COLLECT_GARBAGE = "git reflog expire --expire=now --all; git gc -q --prune=now"


def held_refs(project):
    return project.git("for-each-ref", "refs/cmux-team").splitlines()


def revert(project, task):
    said = project.arrange("revert-task", task)
    return said.split()[0].removeprefix("TASK_ID=")


def reverted_by(project):
    return [task["reverted_by"] or None for task in project.json("tasks")]


@pytest.mark.slow(forked=True)
def test_reverted_work_reads_so_until_it_is_restored_and_can_then_be_reverted_again(project):
    (project.scratch / "test").write_text(TEST_TOTAL)
    project.start(check="true").wait(task := project.task("cp $SCRATCH/test test_total.py"))
    project.run("stop")
    first = revert(project, task)
    shell(COLLECT_GARBAGE, project.root)
    project.start().wait(first)

    assert reverted_by(project) == [first, None]
    assert "1 landed, 1 reverted" in project.run("status", "--since", "1h").stdout
    assert "weaker" not in summary(project, first)
    project.wait(restoring := revert(project, first))
    assert reverted_by(project) == [None, restoring, None]
    project.wait(second := revert(project, task))
    assert reverted_by(project) == [second, restoring, None, None]
    assert project.git("ls-files") == "README.md"
    project.until(lambda: held_refs(project) == [])


@pytest.mark.slow(forked=True)
def test_the_lead_of_a_revert_answers_only_for_the_tests_that_it_removes_itself(project):
    project.commit({"test_old.py": "def test_old():\n    assert open('README.md')\n"})
    (project.scratch / "test").write_text(TEST_TOTAL)
    project.start(check="true")
    project.wait(task := project.task("cp $SCRATCH/test test_total.py; echo first > README.md"))
    project.commit({"README.md": "first, improved\n"})
    project.script(
        "conductor",
        "echo improved > README.md; if first; then rm test_old.py; else git checkout main test_old.py; fi",
    )
    project.wait(undoing := revert(project, task))

    complaint = project.prompts(f"{undoing}-conductor")[1].rpartition("[cmux-team message")[2]
    assert ("test_old" in complaint, "test_total" in complaint) == (True, False)
    assert project.git("ls-files").split() == ["README.md", "test_old.py"]


def test_the_tasks_side_of_a_conflict_outlives_a_squash_and_git_gc(project, worktrees):
    task = worktrees.start("echo mine > README.md")
    project.commit({"README.md": "theirs\n"})
    with pytest.raises(MergeConflict) as conflict:
        task.commit()
    task.sh("git reset -q --hard main")
    shell(COLLECT_GARBAGE, project.root)
    assert project.git("show", f"{conflict.value.before.head}:README.md") == "mine"


def land_on_release(project, script, **settings):
    project.git("switch", "-qc", "release")
    project.commit({"unreleased": "not for main\n"})
    project.git("switch", "-q", "main")
    project.start(check="true", **settings).wait(task := project.task(script, "--base-branch", "release"))
    return task


@pytest.mark.parametrize("delivery", ["merge", "branch"])
@pytest.mark.slow(forked=True)
def test_a_dependency_on_another_base_brings_only_its_own_change(project, delivery):
    dependency = land_on_release(project, "echo 1 > feature", delivery=delivery)
    task = project.task("echo 2 >> feature", "--depends-on", dependency, ready=False)
    project.until(lambda: held_refs(project))
    project.git("branch", "-D", "release", *project.branches())
    shell(COLLECT_GARBAGE, project.root)
    project.configure(delivery="merge")
    project.run("update-task", task, "--ready")
    project.wait(task)

    assert (project.root / "feature").read_text() == "1\n2\n"
    assert "unreleased" not in project.git("log", "--name-only", "main")
    project.until(lambda: held_refs(project) == [])


@pytest.mark.slow(forked=True)
def test_a_dependency_that_needs_the_rest_of_its_base_is_asked_about(project):
    dependency = land_on_release(project, "echo more >> unreleased")
    task = project.task("touch work", "--depends-on", dependency)

    assert "by itself it conflicts with main in unreleased" in project.attention("aborted")["reason"]
    assert project.git("ls-files") == "README.md"
    project.run("update-task", task, "--depends-on", "")
    project.run("restart-task", task)
    project.wait(task)
    assert project.git("ls-files").split() == ["README.md", "work"]
