"""What is the task's work, what is not, and what happens around it meanwhile."""

import pytest


def test_the_check_runs_without_an_ignored_file_that_would_not_land(project):
    project.commit({".gitignore": "lib/\n"})
    project.start(check="test ! -e main || test -e lib/part")
    project.wait(project.task("if first; then mkdir lib; touch main lib/part; else git add -f lib/part; fi"))
    assert "which git ignores: lib/" in project.prompts("001-implementer")[1]
    assert project.git("ls-files").split() == [".gitignore", "README.md", "lib/part", "main"]


def test_neither_caches_nor_what_setup_did_land_but_a_file_beside_them_does(project):
    project.start(setup="mkdir data; touch data/cache; echo rewritten > README.md")
    script = (
        "mkdir -p target/debug src/__pycache__\ntouch target/CACHEDIR.TAG target/debug/a src/__pycache__/b"
    )
    project.wait(project.task(f"{script}\ntouch data/schema src/code"))
    assert project.git("diff", "--name-only", "HEAD^", "HEAD").split() == ["data/schema", "src/code"]


def test_setup_runs_again_when_the_base_has_gained_a_dependency(project):
    project.commit({"needs": "a\n"})
    project.start(setup="cp needs installed", check="cmp needs installed", max_attempts=1)
    task = project.task("touch work\ngate go")
    project.reached("go")
    project.commit({"needs": "a\nb\n"})
    project.open_gate("go")
    project.wait(task)
    assert (project.landed(), len(project.prompts("001-implementer"))) == ([task], 1)


def test_a_commit_that_the_user_dropped_from_the_base_does_not_come_back(project):
    project.commit({"secret": "oops\n"})
    project.start()
    task = project.task("touch work\ngate go")
    project.reached("go")
    project.git("reset", "-q", "--hard", "HEAD^")
    project.open_gate("go")
    project.wait(task)
    assert project.git("ls-files").split() == ["README.md", "work"]
    assert project.git("log", "--format=%h", "--full-history", "--", "secret") == ""


def test_a_conflict_without_markers_is_not_resolved_by_doing_nothing(project):
    project.commit({"image": "\0old"})
    project.start(max_attempts=1)
    task = project.task("! first || { printf '\\0mine' > image; gate go; }")
    project.reached("go")
    project.commit({"image": "\0theirs"})
    project.open_gate("go")
    assert "left unresolved" in project.wait(task, code=1)


def test_a_file_that_is_meant_to_hold_markers_can_land(project):
    project.start(max_attempts=1)
    project.wait(
        project.task("echo '<<<<<<< a' > sample\necho 'sample conflict-marker-size=32' > .gitattributes")
    )
    assert project.landed() == ["001"]


@pytest.mark.parametrize("then", ["true", "git -C library commit -qam edit"])
@pytest.mark.slow(forked=True)
def test_work_in_a_submodule_is_never_thrown_away(make_project, then):
    library, project = make_project("library"), make_project()
    project.git("-c", "protocol.file.allow=always", "submodule", "-q", "add", str(library.root))
    project.git("commit", "-qm", "Add the library")
    project.start(setup="git -c protocol.file.allow=always submodule update --init", max_attempts=1)
    project.wait(project.task("touch work"))
    project.wait(project.task(f"echo edit > library/README.md\n{then}"), code=1)
    kept = project.state("002")["journal"].rpartition(" is in ")[2].removesuffix(".")
    assert (project.root / kept / "library/README.md").read_text() == "edit\n"


@pytest.mark.slow(forked=True)
def test_a_dependant_gets_every_dependency_though_two_conflict(project):
    project.start(delivery="branch")
    for script in ("echo 1 > both", "echo 2 > both", "touch third"):
        project.task(script)
    project.wait(project.task("echo 12 > both", "--depends-on", "1-3", title="Last"))
    assert project.git("ls-tree", "--name-only", "team/004-last").split() == ["README.md", "both", "third"]


def test_a_switch_to_a_branch_without_the_team_turns_no_gate_off(project):
    project.git("branch", "older")
    project.start(approve=True)
    task = project.task("touch work")
    project.attention("approval")
    project.git("add", ".team")
    project.git("commit", "-qm", "Add the team")
    project.git("switch", "-q", "older")
    project.attention("settings")
    project.run("tasks")
    project.git("switch", "-q", "main")
    project.until(lambda: [item["kind"] for item in project.status()["attention"]] == ["approval"])
    project.run("approve-task", task)
    project.wait(task)


def test_a_running_task_outlives_the_loss_of_the_state_file(project):
    project.start()
    task = project.task("touch work\ngate go")
    project.reached("go")
    project.team.state_file.unlink()
    project.open_gate("go")
    project.wait(task)
    assert project.landed() == [task]


def test_one_hung_git_call_holds_up_no_other_task(project):
    hook = project.root / ".git/hooks/pre-commit"
    hook.write_text(f"#!/bin/sh\nwhile test -e slow -a ! -e {project.scratch}/go; do sleep 0.1; done\n")
    hook.chmod(0o755)
    project.start()
    slow = project.task("touch slow")
    project.until(lambda: project.running(slow).get("phase") == "committing")
    project.wait(project.task("touch quick"))
    project.open_gate("go")
    project.wait(slow)
    assert project.landed() == ["002", slow]


@pytest.mark.parametrize("interruption", [["stop"], ["restart-task", "1"]])
def test_what_an_interrupted_setup_left_is_not_taken_for_work(project, interruption):
    project.write({".env": "SECRET=1\n"})
    waits = f"cd {project.scratch}; test -e setup.reached || {{ touch setup.reached; sleep 600; }}"
    project.start(copy=".env", setup=f"touch half-made; {waits}")
    task = project.task("touch work")
    project.reached("setup")
    project.run(*interruption)
    project.start().wait(task)
    assert set(project.git("log", "--all", "--format=", "--name-only").split()) == {"work", "README.md"}


def test_the_users_display_settings_neither_hide_a_secret_nor_garble_a_diff(project):
    signer = project.scratch / "signer"
    signature = "printf -- '-----BEGIN PGP SIGNATURE-----\\nx\\n-----END PGP SIGNATURE-----\\n'"
    signer.write_text(
        f"#!/bin/sh\ncat >/dev/null\nprintf 'gpg: x\\n[GNUPG:] SIG_CREATED \\n' >&2\n{signature}\n"
    )
    signer.chmod(0o755)
    shown = {"log.showSignature": "true", "color.diff": "always", "diff.noprefix": "true"}
    for setting in (shown | {"gpg.program": str(signer), "commit.gpgSign": "true"}).items():
        project.git("config", *setting)
    project.write({".env": "SECRET=1\n"})
    project.start(copy=[".env"])
    task = project.task("""
        git add -f .env && git commit -qm oops
        git rm -q --cached .env && git commit -qm undo && touch work
    """)
    project.wait(task)
    assert project.git("rev-list", "--all", "--full-history", "--", ".env") == ""
    assert project.run("diff", task).stdout.startswith("diff --git a/work b/work\n")
