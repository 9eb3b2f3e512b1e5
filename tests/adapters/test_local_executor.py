"""The checkouts in which checks run: what they keep, where they are, and how they share the machine."""

import json
import shutil
import sys

import anyio
import anyio.lowlevel
import pytest

from cmux_team.adapters import concurrency
from cmux_team.adapters.executors.local import LocalExecutor
from cmux_team.engine.check_runner import CheckRunner
from cmux_team.model.job import CheckoutFault, Job, Step
from tests.support.worktrees import Worktrees

needs_npm = pytest.mark.skipif(not shutil.which("npm"), reason="needs npm")
NPM_CI = "npm ci --offline --no-audit --no-fund"
INSTALL = "test -d node_modules || { mkdir node_modules; touch node_modules/a; echo >> ~/installs; }"


def lines(path):
    return path.read_text().splitlines()


def check_base(project):
    task = Worktrees(project).start()
    checks = CheckRunner(task.live, LocalExecutor(task.live), task.repository)
    return anyio.run(lambda: checks.check_base(task.run, project.git("rev-parse", "HEAD"), green_since=0))


def check_together(task, *commands):
    executor, head, results = LocalExecutor(task.live), task.commit().head, {}

    async def check(number, command):
        results[number] = await executor.run(Job(task.run, head, (Step("check", command),)))

    async def tick():
        while len(results) < len(commands):
            await anyio.sleep(0.05)
            task.live.changes.notify_all()

    async def run_all():
        async with anyio.create_task_group() as group:
            group.start_soon(tick)
            for each in enumerate(commands):
                group.start_soon(check, *each)

    anyio.run(run_all)
    return [results[number] for number in range(len(commands))]


def test_setup_runs_for_each_tree_and_keeps_only_what_it_installed(project, home):
    project.commit({".gitignore": "node_modules/\ndist/\n", "src/a": "right\n", "src/b": "b\n"})
    project.configure(setup=f"{INSTALL}; mkdir -p dist; cp src/* dist")
    task, check = Worktrees(project).start(), "grep -q right dist/a && test -e dist/b"
    results = []
    for script in ("true", "echo wrong > src/a", "echo right > src/a; mv src/b src/c", "mv src/c src/b"):
        task.sh(script)
        results.append(task.check(check).ok)
    assert results == [True, False, False, True]
    assert len(lines(home / "installs")) == 2, "once in the worktree, and once in the checkout"
    task.sh("touch package.json")
    assert task.check(check).ok
    assert len(lines(home / "installs")) == 3


@pytest.mark.parametrize(
    "setup",
    [
        "test -d node_modules || { mkdir node_modules; touch node_modules/a; cp README.md built; }",
        "mkdir node_modules && touch node_modules/a && cp README.md built",
    ],
)
def test_a_setup_that_skips_its_build_or_refuses_to_run_twice_gets_an_empty_checkout(project, setup):
    project.configure(setup=setup)
    task = Worktrees(project).start()
    assert task.check("cmp README.md built").ok
    task.sh("echo more >> README.md")
    assert task.check("cmp README.md built").ok


@needs_npm
@pytest.mark.slow
def test_npms_prepare_script_builds_the_tree_that_is_checked(project):
    package = {"name": "shop", "scripts": {"prepare": "mkdir -p dist && cp total.js dist"}}
    lock = {"name": "shop", "lockfileVersion": 3, "packages": {"": {"name": "shop"}}}
    files = {"package.json": json.dumps(package), "package-lock.json": json.dumps(lock)}
    project.commit(files | {".gitignore": "dist/\n", "total.js": "exports.total = 3"})
    project.configure(setup=NPM_CI)
    task, check = Worktrees(project).start(), "node -e 'process.exit(require(\"./dist/total\").total - 3)'"
    assert task.check(check).ok
    task.sh("echo 'exports.total = 4' > total.js")
    assert task.check(check).failed.step.name == "check"
    task.sh("echo 'exports.total = 1 + 2' > total.js")
    assert task.check(check).ok


def test_a_checkout_is_installed_while_the_lead_still_works(project, home):
    project.start(setup=INSTALL, check="test -e node_modules/a")
    task = project.task("gate go; touch work")
    project.until(lambda: (home / "installs").exists() and len(lines(home / "installs")) == 2)
    project.open_gate("go")
    project.wait(task)
    assert len(lines(home / "installs")) == 2


def test_each_setup_is_followed_by_teardown_in_the_same_folder(project, home):
    project.configure(
        setup='pwd > name; echo "up $PWD" >> ~/log', teardown='echo "down $(cat name)" >> ~/log'
    )
    task = Worktrees(project).start("touch work")
    assert [task.check(command).ok for command in ("false", "exit 0")] == [False, True]
    task.remove()
    checkout = task.path.with_name("checks") / "1"
    twice = [f"up {checkout}", f"down {checkout}"] * 2
    assert lines(home / "log") == [f"up {task.path}", *twice, f"down {task.path}"]


def test_a_cancelled_check_is_torn_down_and_a_failed_teardown_is_noted(project, home):
    project.configure(teardown="echo >> ~/down; exit 3")
    task = Worktrees(project).start("touch work")
    job = Job(task.run, task.commit().head, (Step("check", "touch ~/began; sleep 600"),))

    async def cancel():
        async with anyio.create_task_group() as group:
            group.start_soon(LocalExecutor(task.live).run, job)
            await anyio.to_thread.run_sync(project.until, (home / "began").exists, 20)
            group.cancel_scope.cancel()

    anyio.run(cancel)
    assert len(lines(home / "down")) == 1
    task.remove()
    assert "exited with 3" in task.run.notes[-1]
    assert not task.path.exists()


def test_gc_runs_the_teardown_that_a_killed_manager_owed(project, home):
    project.configure(teardown="echo $CMUX_TEAM_TASK_ID >> ~/down")
    task = Worktrees(project).start("touch work")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "cmux_team.adapters.executors.local._Checkout.tear_down", lambda _: anyio.lowlevel.checkpoint()
        )
        task.check("exit 0")
    project.run("gc")
    assert lines(home / "down") == ["001"]
    assert not task.path.with_name("checks").exists()


def test_checks_that_collide_both_pass_and_take_turns_from_then_on(project, home):
    holds_port = "mkdir ~/port || { touch ~/collided; exit 1; }"
    check = f"echo >> ~/runs; {holds_port}; until test -e ~/collided; do sleep 0.05; done; rmdir ~/port"
    project.configure(check=check)
    task = Worktrees(project).start("touch work")
    results = check_together(task, check, check)
    assert [result.ok for result in results] == [True, True]
    assert sum("so it ran again alone" in result.commands[0].describe() for result in results) == 1
    assert len(lines(home / "runs")) == 3
    assert "exited with 1 beside another check" in "".join(project.status()["notices"])

    slow = check.replace("rmdir", "sleep 0.3; rmdir")
    assert all(result.ok for result in check_together(task, slow, slow, slow))
    assert len(lines(home / "runs")) == 6
    project.configure(check="exit 0")
    assert project.status()["notices"] == []


def test_a_check_that_fails_alone_too_is_a_failure_and_changes_nothing(project, home):
    project.configure(check="exit 0")
    waits = "touch ~/first; until test -e ~/runs; do sleep 0.05; done"
    fails = "until test -e ~/first; do sleep 0.05; done; echo >> ~/runs; false"
    results = check_together(Worktrees(project).start("touch work"), waits, fails)
    assert ([result.ok for result in results], len(lines(home / "runs"))) == ([True, False], 2)
    assert project.status()["notices"] == []


def test_a_rerun_that_waits_for_a_hanging_check_holds_up_no_other(project, monkeypatch):
    monkeypatch.setattr(concurrency, "ASSUMED_SECONDS", 0)
    monkeypatch.setattr(concurrency, "OVERDUE_SECONDS", 0.2)
    project.configure(max_conductors=3)
    hangs = "until test -e ~/last; do sleep 0.05; done"
    rerun_waits = f"until grep -qs runs_again_alone {project.team.logs}/manager.log; do sleep 0.05; done"
    results = check_together(Worktrees(project).start(), hangs, "false", rerun_waits, "touch ~/last")
    assert [result.ok for result in results] == [True, False, True, True]


@pytest.mark.parametrize("state", ["", ".local/state"])
def test_no_checkout_is_below_a_folder_that_begins_with_a_dot(project, home, monkeypatch, state):
    monkeypatch.setenv("XDG_STATE_HOME", state and str(home / state))
    refuses = "case $PWD in */.*) exit 1;; esac"
    assert Worktrees(project).start(refuses).check(refuses).ok


def test_a_folder_beside_the_users_checkout_is_linked_but_never_the_checkout_itself(project):
    (project.root.with_name("money")).mkdir()
    (project.root.with_name("money") / "index.js").touch()
    wanted = {"money": "file:../../money", "self": f"file:../../{project.root.name}"}
    project.commit({"web/package.json": json.dumps({"dependencies": wanted})})
    sees = f"test -e ../money/index.js && test ! -e ../{project.root.name}"
    assert Worktrees(project).start(sees).check(sees).ok


@needs_npm
@pytest.mark.slow
def test_npm_installs_a_dependency_that_lies_beside_the_repository(project):
    project.write({"../money/package.json": '{"name": "money", "version": "1.0.0"}', "../money/index.js": ""})
    package = {"name": "shop", "dependencies": {"money": "file:../money"}}
    links = {"../money": {"version": "1.0.0"}, "node_modules/money": {"resolved": "../money", "link": True}}
    lock = {"name": "shop", "lockfileVersion": 3, "packages": {"": package} | links}
    project.commit({"package.json": json.dumps(package), "package-lock.json": json.dumps(lock)})
    project.configure(setup=NPM_CI)
    loads = "node -e 'require(\"money\")'"
    assert Worktrees(project).start(loads).check(loads).ok


def test_a_base_that_fails_only_in_our_folder_is_not_called_broken(project):
    project.write({"../fixtures/prices.py": ""})
    project.commit({"test.py": "import os; open(os.path.join(os.pardir, 'fixtures', 'prices.py'))"})
    project.start(check=f"{sys.executable} test.py")
    project.task("touch work")
    reason = project.attention("red_base")["reason"]
    assert "Our checkout is the cause" in reason
    assert "Commit a fix" not in reason
    assert len(project.prompts("001-implementer")) == 1
    assert (project.root.with_name("fixtures") / "prices.py").exists()


def test_a_base_that_fails_everywhere_is_simply_red(project):
    project.configure(check="false")
    result = check_base(project)
    assert (bool(result.failed), result.checkout_fault) == (True, None)


def test_a_base_that_fails_because_of_what_was_kept_passes_in_an_emptied_checkout(project):
    project.configure(setup=INSTALL, check="test -e node_modules/a")
    assert Worktrees(project).start().check("mv node_modules/a node_modules/b").ok
    result = check_base(project)
    assert (result.ok, result.checkout_fault) == (True, CheckoutFault.KEPT_FILES)
