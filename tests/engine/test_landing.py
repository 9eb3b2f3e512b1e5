"""The queue that fails closed."""

import subprocess

import pytest

from tests.support.project import eventually

NO_BAD_FILE = "! grep -r 'is bad' --include='*.txt' ."


def gate_check(project, name, then="true"):
    """A check that says that it has begun, and waits to be let go."""
    return (
        f"touch '{project.scratch}/{name}.reached'; "
        f"until test -e '{project.scratch}/{name}'; do sleep 0.05; done; {then}"
    )


def test_a_failed_check_goes_back_to_the_lead_with_its_output(project):
    project.start(check=NO_BAD_FILE)
    task = project.task("if first; then echo 'this is bad' > a.txt; else echo good > a.txt; fi")
    assert "exited with 1" in project.wait(task)
    assert "./a.txt:this is bad" in project.prompts("001-implementer")[1]
    assert (project.root / "a.txt").read_text() == "good\n"


def test_work_that_never_passes_is_aborted_after_max_attempts_and_kept(project):
    project.start(check=NO_BAD_FILE, max_attempts=2)
    project.wait(project.task("echo 'this is bad' > a.txt"), code=1)
    assert len(project.prompts("001-implementer")) == 2
    assert project.landed() == []
    assert project.git("show", "team/001-a-task:a.txt") == "this is bad"


def test_two_tasks_that_pass_alone_and_fail_together_never_both_land(project):
    project.start(check="! (test -e a && test -e b)", max_attempts=1)
    for name in "ab":
        project.task(f"touch {name}\nreach {name}\ngate go")
        project.reached(name)
    project.open_gate("go")
    project.wait("1,2", code=1)
    assert len(project.landed()) == 1


def test_a_conflict_goes_back_for_free_and_no_marker_ever_lands(project):
    project.start(max_attempts=3)
    script = (
        "case $LAUNCH in 1) echo mine > README.md; gate go;; "
        "2) heard conflicts;; 3) git add -A;; 4) echo both > README.md;; esac"
    )
    task = project.task(script)
    project.reached("go")
    project.commit({"README.md": "theirs\n"})
    project.open_gate("go")
    project.wait(task)
    assert "conflicts are left unresolved" in project.prompts("001-implementer")[2]
    assert "conflict markers are left" in project.prompts("001-implementer")[3]
    assert (project.root / "README.md").read_text() == "both\n"
    assert project.git("log", "-G<<<<<<<", "--format=%h") == ""


@pytest.mark.slow(forked=True)
def test_a_red_base_is_one_attention_item_and_burns_no_attempts(project):
    project.commit({"old.txt": "this is bad\n"})
    project.start(check=NO_BAD_FILE, max_attempts=1, max_conductors=2)
    tasks = [project.task(f"touch file{number}") for number in range(4)]
    project.until(
        lambda: (
            [
                len(item["reason"].rpartition("Waiting")[2].split(","))
                for item in project.status()["attention"]
            ]
            == [4]
        )
    )
    assert project.attention("red_base")
    assert len({log.parent for log in project.team.outputs.glob("*/base-check-*.log")}) == 1
    project.commit({"old.txt": "mended\n"})
    project.wait()
    assert sorted(project.landed()) == tasks
    assert sorted(len(project.prompts(f"{task}-implementer")) for task in tasks) == [1, 1, 1, 2]


@pytest.mark.parametrize("check", ["no-such-program", "test ! -e work || sleep 600"])
def test_a_check_that_cannot_run_or_hangs_lands_nothing(project, check):
    project.start(check=check, check_timeout=1, max_attempts=1)
    project.task("touch work")
    reason = project.until(lambda: project.status()["attention"])[0]["reason"]
    assert "not found" in reason or "timed out" in reason
    assert project.landed() == []


def test_a_killed_check_sends_the_work_back_and_the_summary_names_the_signal(project):
    project.start(check="test -e $HOME/again || { touch $HOME/again; kill -9 $$; }")
    assert "the check was killed by signal 9" in project.wait(project.task("touch work"))


def test_a_flaky_check_is_rerun_and_the_summary_says_so(project):
    project.start(check="test -e $HOME/again || ! touch $HOME/again", check_retries=1)
    assert "rerun 1" in project.wait(project.task("touch work"))
    assert len(project.prompts("001-implementer")) == 1


def test_a_check_that_rewrites_files_sends_the_task_back_and_its_litter_never_lands(project):
    project.start(check="touch litter; sed s/ugly/neat/ code > new && cat new > code")
    project.wait(project.task("! first || echo ugly > code"))
    assert "changed these tracked files" in project.prompts("001-implementer")[1]
    assert project.git("show", "HEAD:code") == "neat"
    assert project.git("ls-files").split() == ["README.md", "code"]


@pytest.mark.parametrize("make", ["git init -q unfit", "dd if=/dev/null of=unfit bs=1 seek=60000000"])
def test_a_nested_repository_or_huge_file_goes_back_to_the_lead(project, make):
    project.start()
    project.wait(project.task(f"touch work\nif first; then {make}; else rm -rf unfit; fi"))
    assert "unfit" in project.prompts("001-implementer")[1].partition("[cmux-team message 1]")[2]
    assert project.git("ls-files").split() == ["README.md", "work"]


def test_a_commit_to_the_base_during_the_check_is_checked_too(project):
    project.start(check=gate_check(project, "check", "ls >> $HOME/seen"))
    task = project.task("touch work")
    project.reached("check")
    project.commit({"theirs": ""})
    project.open_gate("check")
    project.wait(task)
    assert (project.team.output(task) / "check-2.log").exists()
    assert project.git("ls-files").split() == ["README.md", "theirs", "work"]


def test_a_task_aborted_while_it_is_checked_does_not_land(project):
    project.start(check=gate_check(project, "check"))
    task = project.task("touch work")
    project.reached("check")
    project.run("abort-task", task)
    project.open_gate("check")
    assert (project.landed(), project.state(task)["status"]) == ([], "aborted")


def test_a_task_aborted_while_it_queues_does_not_land(project):
    hook = project.root / ".git/hooks/post-merge"
    hook.write_text(f"#!/bin/sh\n{gate_check(project, 'hook')}\n")
    hook.chmod(0o755)
    project.start()
    queued = project.task("touch second\ngate go")
    first = project.task("touch first")
    project.reached("hook")
    project.git("config", "core.hooksPath", "/nowhere")
    project.open_gate("go")
    project.until(lambda: project.running(queued).get("phase") == "landing")
    project.run("abort-task", queued)
    project.open_gate("hook")
    project.wait(first)
    assert project.landed() == [first]


@pytest.mark.slow(forked=True)
def test_tasks_that_finish_together_are_checked_side_by_side_and_once_each(project, home):
    barrier = "echo run >> $HOME/runs; until test $(wc -l < $HOME/runs) -ge 3; do sleep 0.05; done; sleep 1"
    project.start(check=barrier)
    for name in "abc":
        project.task(f"touch {name}\nreach {name}\ngate go")
        project.reached(name)
    project.open_gate("go")
    project.wait()
    assert len(project.landed()) == 3
    assert (home / "runs").read_text().count("run") == 3


@pytest.mark.slow
def test_a_hung_check_does_not_hold_up_the_task_behind_it(project):
    project.start(check=f"test ! -e slow || {{ {gate_check(project, 'check')}; }}")
    project.task("touch slow")
    project.reached("check")
    quick = project.task("touch quick")
    project.wait(quick)
    assert project.git("ls-files").split() == ["README.md", "quick"]


@pytest.mark.parametrize(("delivery", "parents"), [("merge", 2), ("squash", 1)])
def test_each_task_adds_one_first_parent_commit_on_trunk(make_project, delivery, parents):
    project = make_project(branch="trunk").start(delivery=delivery, base_branch=None)
    project.wait(project.task("for n in 1 2; do touch $n; git add $n; git commit -qm $n; done"))
    assert project.git("rev-list", "--first-parent", "--count", "trunk") == "2"
    assert len(project.git("log", "-1", "--format=%p").split()) == parents


def test_the_users_own_changes_are_untouched_by_a_landing(project):
    project.commit({"staged": "0\n", "unstaged": "0\n"})
    project.write({"staged": "1\n", "unstaged": "1\n", "untracked": "1\n"})
    project.git("add", "staged")
    project.git("config", "merge.autostash", "true")
    project.git("config", "merge.ff", "false")
    project.start()
    project.wait(project.task("touch work"))
    assert project.git("status", "--porcelain", ":!.team").splitlines() == [
        "M  staged",
        " M unstaged",
        "?? untracked",
    ]


def test_work_lands_on_the_base_while_the_user_is_on_another_branch(project):
    project.git("switch", "-qc", "mine")
    project.start()
    task = project.task("touch work")
    project.wait(task)
    assert (project.landed("main"), project.landed("mine")) == ([task], [])


@pytest.mark.slow(forked=True)
def test_a_dirty_file_in_the_way_makes_it_wait_without_a_slot(project):
    project.write({"README.md": "half an edit\n"})
    project.start(max_conductors=1)
    blocked = project.task("echo new > README.md")
    assert "README.md" in project.attention("checkout")["reason"]
    project.wait(project.task("touch other"))
    assert (project.root / "README.md").read_text() == "half an edit\n"
    project.git("restore", "README.md")
    project.wait(blocked)


@pytest.mark.slow(forked=True)
def test_nothing_lands_under_a_rebase_of_the_base(project):
    project.commit({"a": ""})
    subprocess.run(["git", "rebase", "--exec", "false", "HEAD^"], cwd=project.root, capture_output=True)
    project.start()
    task = project.task("touch work")
    assert "rebase" in project.attention("checkout")["reason"]
    project.git("rebase", "--continue")
    project.wait(task)
    assert (project.root / "work").exists()


def test_a_commit_hook_that_rejects_is_quoted_to_the_lead(project):
    hook = project.root / ".git/hooks/pre-commit"
    hook.write_text("#!/bin/sh\ntest ! -e ugly || { echo 'lint: ugly file'; exit 1; }\n")
    hook.chmod(0o755)
    project.start()
    project.wait(project.task("if first; then touch ugly; else mv ugly neat; fi"))
    assert "lint: ugly file" in project.prompts("001-implementer")[1]


@pytest.mark.slow
def test_landed_commits_are_signed_and_a_waiting_signer_is_named(project):
    signer = project.scratch / "signer"
    signature = "printf -- '-----BEGIN PGP SIGNATURE-----\\nx\\n-----END PGP SIGNATURE-----\\n'"
    signer.write_text(
        f"#!/bin/sh\n{gate_check(project, 'pin')}\ncat >/dev/null\n"
        f"printf '\\n[GNUPG:] SIG_CREATED \\n' >&2\n{signature}\n"
    )
    signer.chmod(0o755)
    project.git("config", "gpg.program", str(signer))
    project.git("config", "commit.gpgsign", "true")
    project.start(check_timeout=1)
    task = project.task("touch work")
    assert "passphrase" in project.attention("error")["reason"]
    project.open_gate("pin")
    project.wait(task)
    assert "gpgsig" in project.git("cat-file", "commit", "HEAD")


def test_the_check_does_not_see_the_checkouts_virtual_environment(project, monkeypatch, home):
    monkeypatch.setenv("VIRTUAL_ENV", str(project.root / ".venv"))
    monkeypatch.setenv("PYTHONPATH", f"{project.root}:/elsewhere")
    monkeypatch.setenv("PATH", str(project.root / ".venv/bin"), prepend=":")
    project.start(check="env > $HOME/env")
    project.wait(project.task("touch work"))
    env = dict(line.partition("=")[::2] for line in eventually((home / "env").read_text).splitlines())
    assert "VIRTUAL_ENV" not in env
    assert env["PYTHONPATH"] == "/elsewhere"
    assert str(project.root / ".venv") not in env["PATH"]
