"""A check sees the candidate's commit and what `setup` made from it, and nothing that an agent left."""

import os
from pathlib import Path

import pytest

from cmux_team.model.globs import matching
from cmux_team.store.runs import run_folder
from tests.support.project import is_alive


@pytest.mark.parametrize(
    ("glob", "path", "matches"),
    [
        ("**/migrations/**/*.py", "app/migrations/0001.py", True),
        ("**/migrations/**/*.py", "migrations/old/0001.py", True),
        ("**/migrations/**/*.py", "app/migrations.py", False),
        ("*.lock", "web/yarn.lock", True),
        ("deploy/", "deploy/a/b.yml", True),
        ("./Makefile", "Makefile", True),
    ],
)
def test_a_glob_means_what_it_does_in_gitignore(glob, path, matches):
    assert bool(matching([path], (glob,))) is matches


def test_a_double_star_in_protected_also_matches_no_folder(project):
    project.start(protected=["**/migrations/**/*.py"])
    project.task("mkdir -p app/migrations; touch app/migrations/0001.py")
    assert "app/migrations/0001.py" in project.attention("approval")["reason"]


def test_an_ignored_file_whose_name_begins_like_a_copied_one_does_not_reach_the_check(project):
    project.commit({".gitignore": ".env*\n"})
    project.write({".env": "A=1\n"})
    project.start(
        copy=[".env"], check="test -e .env && { test ! -e work || test -e .env.test; }", max_attempts=1
    )
    assert "which git ignores: .env.test" in project.wait(project.task("touch work .env.test"), code=1)
    assert project.landed() == []


def test_ignored_files_with_long_or_undecodable_names_block_nothing(project):
    project.commit({".gitignore": "*.tmp\n"})
    project.start(check="exit 0", setup="true")
    project.wait(project.task(f"touch work {'長' * 83}.tmp\ntouch \"$(printf 'caf\\351').tmp\" || true"))
    assert project.landed() == ["001"]


@pytest.mark.slow(forked=True)
def test_a_declared_dependency_lands_and_one_that_is_only_installed_does_not(project, home):
    project.commit({".gitignore": "packages/\n", "requirements.txt": "a\n", "imports": "a\n"})
    setup = "mkdir packages && echo >> $HOME/setups; cd packages; touch $(cat ../requirements.txt)"
    project.start(setup=setup, check="cd packages && ls $(cat ../imports)", max_attempts=1, max_conductors=1)
    declared = project.task("echo b >> requirements.txt; echo b >> imports")
    undeclared = project.task("touch packages/c; echo c >> imports")
    project.wait(declared, undeclared, code=1)
    setups = len((home / "setups").read_text())
    plain = project.task("touch work")
    project.wait(plain)
    assert project.landed() == [declared, plain]
    assert len((home / "setups").read_text()) == setups + 1, (
        "it installs in its worktree, and not for the check"
    )


@pytest.mark.slow(forked=True)
def test_a_persons_edit_during_the_check_is_kept_and_checked(project, home):
    waits = f"touch {project.scratch}/check.reached; until test -e {project.scratch}/go; do sleep 0.05; done"
    project.start(check=f"cat work >> $HOME/checked; {waits}")
    task = project.task("echo agent > work")
    project.reached("check")
    Path(project.running(task)["worktree"], "work").write_text("person\n")
    project.open_gate("go")
    project.wait(task)
    assert (project.git("show", "HEAD:work"), (home / "checked").read_text()) == ("person", "agent\nperson\n")


def test_a_leftover_process_with_wait_among_its_arguments_is_ended(project):
    project.start()
    leftover = (
        "nohup sh -c 'echo $$ > $SCRATCH/pid; while :; do sleep 1; done' server --wait >/dev/null 2>&1 &"
    )
    project.wait(project.task(f"{leftover}\nuntil test -s $SCRATCH/pid; do sleep 0.05; done\ntouch work"))
    assert not is_alive((project.scratch / "pid").read_text())


@pytest.mark.slow(forked=True)
def test_a_damaged_record_never_puts_two_agents_in_one_worktree(project):
    project.start()
    alone = "first || ! ps -o stat= -p $(cat $SCRATCH/pid) | grep -v Z"
    task = project.task(f"{alone}\necho $$ > $SCRATCH/pid\necho $LAUNCH >> work\n! first || gate never")
    project.reached("never")
    project.agent("001-implementer", "working")
    (run_folder(project.team, task) / "implementer/agent.json").write_bytes(os.urandom(20))
    project.kill_manager()
    project.wait(task)
    assert project.git("show", "HEAD:work") == "1\n2"


@pytest.mark.slow(forked=True)
def test_a_slow_disk_does_not_block_the_event_loop(project, sabotage, home):
    sabotage("blocking")
    project.start(check="exit 0", setup="mkdir -p packages/a", review=True)
    project.script("reviewer", "printf '## Verdict\\nApproved\\n' > $OUTPUT")
    project.wait(project.task("touch work"))
    threads = set((home / "blocking").read_text().splitlines())
    assert threads == {"fsync in a worker", "rmtree in a worker"}
