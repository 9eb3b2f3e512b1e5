"""`revert-task`, `take-task` and `submit-task`."""

from pathlib import Path

import pytest

from tests.support.project import is_alive


def task_id(done):
    return done.stdout.split()[0].removeprefix("TASK_ID=")


def take(project, task):
    return Path(project.run("take-task", task).stdout.strip())


@pytest.mark.slow(forked=True)
def test_a_revert_is_one_checked_commit_with_no_agent_though_the_manager_is_killed(project):
    waits = f"touch {project.scratch}/check.reached; until test -e {project.scratch}/go; do sleep 0.05; done"
    project.start(check=f"test -e feature || {{ {waits}; }}")
    first = project.task(
        "touch feature\nprintf 'def test_it():\\n    assert 1\\n' > test_it.py", title="Add it"
    )
    later = project.task("touch later", "--depends-on", first)
    project.wait()
    before = project.git("rev-parse", "HEAD")
    project.configure(review=True, guard_tests=True)

    done = project.run("revert-task", first)
    assert f"depend on task {first}, and stay: {later}" in done.stderr
    project.reached("check")
    assert task_id(project.run("revert-task", first)) == task_id(done)
    project.kill_manager()
    project.open_gate("go")
    project.wait(task_id(done))

    assert project.git("log", "--format=%s", f"{before}..") == 'Revert "Add it"'
    assert project.git("ls-files").split() == ["README.md", "later"]
    assert list(project.scratch.glob("003-*")) == []
    assert "reverted already" in project.run("revert-task", first, code=1).stderr
    draft = project.task(ready=False)
    assert "has not landed" in project.run("revert-task", draft, code=1).stderr
    assert (
        "a person may"
        in project.run("revert-task", later, env={"CMUX_TEAM_AGENT_ID": "master"}, code=1).stderr
    )


@pytest.mark.slow(forked=True)
def test_a_revert_that_conflicts_gets_a_lead(project):
    project.start(max_attempts=1)
    first = project.task("echo first > README.md")
    project.wait(first)
    project.commit({"README.md": "first, improved\n"})
    project.script("conductor", "heard conflicts; echo improved > README.md")
    project.run("revert-task", first, "--wait")
    assert project.git("show", "HEAD:README.md") == "improved"


@pytest.mark.slow(forked=True)
def test_a_person_finishes_a_stuck_task_and_a_failed_check_comes_back_to_them(project):
    project.start(check="! grep -s bad work", max_attempts=1)
    task = project.task("echo half > work\ncmux-team create-task --type blocker --title Which\ngate never")
    project.reached("never")
    pid = project.agent("001-implementer", "working")["pid"]
    worktree = take(project, task)
    assert ((worktree / "work").read_text(), is_alive(pid)) == ("half\n", False)

    (worktree / "work").write_text("bad\n")
    project.run("submit-task", task, cwd=worktree)
    assert "the check exited with 1" in project.run("await-task", task, "--until-attention", code=3).stdout
    project.kill_manager()
    (worktree / "work").write_text("whole\n")
    project.run("submit-task", task)
    assert "A person submitted it" in project.wait(task)
    assert (project.git("show", "HEAD:work"), len(project.prompts("001-implementer"))) == ("whole", 1)
    assert project.status()["attention"] == []


@pytest.mark.slow(forked=True)
def test_an_aborted_task_is_taken_while_the_team_is_stopped(project):
    project.start(setup="touch set-up", max_attempts=1)
    task = project.task("echo half > work; exit 1")
    project.wait(task, code=1)
    project.run("stop")
    assert "take-task" in project.run("submit-task", task, code=1).stderr
    worktree = take(project, task)
    assert (worktree / "set-up").exists()
    with (worktree / "work").open("a") as file:
        file.write("the rest\n")
    assert "not running" in project.run("submit-task", task).stderr
    project.start().wait(task)
    assert (project.git("show", "HEAD:work"), len(project.prompts("001-implementer"))) == (
        "half\nthe rest",
        1,
    )


def test_a_taken_task_needs_no_slot_and_a_restart_gives_it_back_to_the_agents(project):
    project.start(max_conductors=1)
    busy, queued = project.task("gate go"), project.task("cat mine > work")
    project.reached("go")
    (take(project, queued) / "mine").write_text("by hand\n")
    project.run("restart-task", queued)
    project.open_gate("go")
    project.wait(busy, queued)
    assert project.git("show", "HEAD:work") == "by hand"
