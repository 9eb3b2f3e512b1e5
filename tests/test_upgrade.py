"""A released version, installed from git, leaves a team in mid-flight. This version carries on."""

import json
import os
import shutil
import subprocess
from contextlib import suppress
from functools import partial
from itertools import count

import pytest
from msgspec.structs import replace

from cmux_team.model.events import Answered, Judged
from cmux_team.store.github import read_sync_state
from cmux_team.store.history import History
from tests.conftest import ROOT
from tests.support.project import eventually, is_alive, steps

FIRST, LATEST = "a907375", "628e531"
APPROVE = "printf '## Verdict\\nApproved\\n' > $OUTPUT"


@pytest.fixture
def release():
    return LATEST


@pytest.fixture
def released(project, release):
    """Runs a command of the released version."""
    programs = ROOT / f".tools/release-{release}/bin"
    if not (programs / "cmux-team").exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs `make test`")
    del project.settings["min_proof"]  # no release knows it
    project.configure()
    env = os.environ | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}

    def run(*args):
        done = subprocess.run([programs / "cmux-team", *args], cwd=project.root, env=env, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode()

    return run


def file_task(released, title, script, *flags):
    released("create-task", "--title", title, "--body", steps(script), "--role", "impl", "--ready", *flags)


def wait_for_attention(released, *kinds):
    def is_reached():
        return sorted(item["kind"] for item in json.loads(released("status", "--json"))["attention"]) == [
            *kinds
        ]

    eventually(is_reached, explain=lambda: released("status", "--log", "40"))


def pause_if(project, condition):
    """A shell command that waits for the upgrade."""
    return f"while {condition} && test ! -e {project.scratch}/upgraded; do sleep 0.2; done"


def keys(value, path=""):
    """Every key of some JSON, with its path."""
    if isinstance(value, list):
        return {key for item in value for key in keys(item, path)}
    items = value.items() if isinstance(value, dict) else ()
    return {key for name, item in items for key in {f"{path}.{name}", *keys(item, f"{path}.{name}")}}


@pytest.mark.slow
@pytest.mark.parametrize("release", [FIRST, LATEST])
@pytest.mark.parametrize("stopped_by", ["the release", "this version"])
@pytest.mark.end_to_end
def test_a_team_with_tasks_in_every_phase_carries_on(project, released, stopped_by):
    hooks = project.root / ".git/hooks"
    (hooks / "pre-commit").write_text(f"#!/bin/sh\n{pause_if(project, 'test -e committing')}\n")
    (hooks / "pre-commit").chmod(0o755)
    project.script("reviewer", f"{pause_if(project, 'test -e reviewing')}; {APPROVE}")
    project.script("reviewer-2", APPROVE)
    project.commit({".gitignore": "*.local\n"})
    project.write({"README.md": "half an edit\n"})
    project.configure(
        max_conductors=12,
        max_attempts=1,
        review=True,
        protected=["approving"],
        setup=pause_if(project, 'test "$CMUX_TEAM_TASK_ID" = 003'),
        check=pause_if(project, "test -e checking"),
    )
    scripts = {
        "closed": "touch closed",
        "aborted": "touch aborted; ! first",
        "preparing": "touch preparing",
        "working": "echo $LAUNCH >> working; ! first || gate never",
        "committing": "touch committing",
        "checking": "touch checking notes.local",
        "reviewing": "touch reviewing",
        "approving": "touch approving",
        "landing": "echo landing > README.md",
        "blocked": "touch blocked; ! first || cmux-team create-task --type blocker --title Which",
    }
    for title, script in scripts.items():
        file_task(released, title, script)
    released("create-task", "--title", "ready", "--body", "$ cp working copy", "--depends-on", "4", "--ready")
    released("start", "--detach", "--no-dashboard")

    def is_in_every_phase():
        status = json.loads(released("status", "--json"))
        phases = {each["title"]: each["phase"] for each in status["conductors"]}
        kinds = sorted(item["kind"] for item in status["attention"])
        expected = {title: title for title in scripts if title.endswith("ing")} | {"blocked": "working"}
        return phases == expected and kinds == ["aborted", "approval", "blocker", "checkout"]

    eventually(is_in_every_phase, 120, lambda: released("status", "--log", "40"))
    eventually((project.scratch / "never.reached").exists)
    commands = (["status"], ["tasks"], ["show-task", "1"], ["diff", "8"], ["agents"])
    if stopped_by == "the release":
        released("stop")
        promised = [keys(json.loads(released(*command, "--json"))) for command in commands]
        released("approve-task", "8")
        for command, its_keys in zip(commands, promised, strict=True):
            assert its_keys - keys(project.json(*command)) <= {".spend_today.unpriced"}
    else:
        project.run("stop")
        project.run("approve-task", "8")

    project.open_gate("upgraded")
    project.git("restore", "README.md")
    project.start()
    project.run("close-task", "12", "--journal", "That one")
    project.run("restart-task", "2")
    project.wait()
    assert sorted(project.landed()) == [f"{number:03}" for number in range(1, 12)]
    assert project.git("show", "HEAD:copy") == "1\n2"
    for title in ("committing", "checking", "reviewing", "approving", "landing"):
        assert len(project.prompts(f"{list(scripts).index(title) + 1:03}-implementer")) == 1
    assert project.prompts("009-reviewer-2") == []
    assert project.git("ls-files", "*.local") == ""
    assert (project.branches(), project.status()["attention"]) == ([], [])


@pytest.fixture
def waiting(project, released):
    """The release is running. Task 001 waits for approval, and the lead of 002 is at work."""
    project.configure(check="true", protected=["approving"])
    file_task(released, "approving", "touch approving")
    file_task(released, "working", "first && gate never; heard Hurry; touch working")
    released("start", "--detach", "--no-dashboard")
    wait_for_attention(released, "approval")
    eventually((project.scratch / "never.reached").exists)
    released("send-agent", "002-implementer", "Hurry")
    return project


def test_a_running_release_is_not_upgraded_until_stop_has_ended_it(waiting, released):
    pid = json.loads(released("status", "--json"))["manager"]["pid"]
    for command in ("status", "start", "cost"):
        assert "Run `cmux-team stop`" in waiting.run(command, code=1).stderr
    assert waiting.team.format_file.read_text() == "1\n"

    assert "Task 002 continues" in waiting.run("stop").stdout
    assert not is_alive(pid)
    assert not (waiting.team.folder / "run").exists()
    assert os.listdir(waiting.team.run.parent) == [waiting.team.run.name]
    assert [item["kind"] for item in waiting.status()["attention"]] == ["approval"]
    waiting.start().wait("2")
    waiting.attention("approval")
    assert waiting.landed() == ["002"]
    waiting.run("approve-task", "1")
    waiting.wait("1")
    assert len(waiting.prompts("001-implementer")) == 1


class Killed(BaseException):
    pass


def kill_at_change(patch, number):
    changes = count(1)

    def call(original, *args, **options):
        if next(changes) == number:
            raise Killed
        return original(*args, **options)

    for name in ("replace", "rename", "link", "unlink", "rmdir"):
        patch.setattr(os, name, partial(call, getattr(os, name)))


@pytest.mark.slow
@pytest.mark.parametrize("release", [FIRST, LATEST])
def test_a_kill_at_any_step_of_the_upgrade_changes_nothing(waiting, released, monkeypatch):
    released("stop")
    team = waiting.team
    shutil.copytree(ROOT / "tests/store/format-1/traces", team.folder / "traces", dirs_exist_ok=True)
    waiting.write({".team/config.json": '{"models": {"master": "opus"}}'})
    stored = shutil.copytree(team.folder, waiting.scratch / "stored", symlinks=True)

    def upgrade(killed_at):
        """True if it was killed, just before that change to a file."""
        for folder in (team.folder, team.run):
            shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(stored, team.folder, symlinks=True)
        with monkeypatch.context() as patch, suppress(Killed):
            kill_at_change(patch, killed_at)
            team.ensure_history()
        return not team.history_file.exists()

    def result():
        history = History(team)
        events = [replace(event, time=0) for event in history.events()]
        paths = [*team.folder.rglob("[!.]*"), *team.run.rglob("[!.]*")]
        files = {path: path.is_file() and path.read_bytes() for path in paths if path != team.history_file}
        return events, history.entries(), history.open_runs(), files

    upgrade(killed_at=0)
    expected = result()
    for step in count(1):
        if not upgrade(step):
            break
        assert result() == expected, step
    assert step > 20


@pytest.mark.slow
@pytest.mark.parametrize("release", [FIRST, LATEST])
def test_a_landing_that_was_cut_short_is_not_repeated(waiting, released):
    released("stop")
    record = waiting.team.folder / "run/tasks/001/run.json"
    run = json.loads(record.read_text())
    waiting.git("merge", "--no-ff", "-m", "approving\n\nCmux-Task: 001", run["snapshot"]["head"])
    landed = waiting.git("rev-parse", "HEAD")
    record.write_text(json.dumps(run | {"phase": "landing", "landing": landed, "waiting": None}))
    waiting.start().wait()
    assert (waiting.landed(), waiting.state("001")["deliverable"]["sha"]) == (["001", "002"], landed)


@pytest.mark.slow
@pytest.mark.parametrize("release", [FIRST, LATEST])
def test_a_rejection_a_message_and_the_pause_from_a_stopped_release_hold(waiting, released):
    released("pause")
    released("stop")
    released("approve-task", "1", "--reject", "Not like that")
    released("send-agent", "002-implementer", "And tidy up")
    file_task(released, "paused", "touch paused")
    waiting.start().wait("2")
    assert waiting.prompts("002-implementer")[-1].count("And tidy up") == 1
    waiting.until(lambda: "Not like that" in waiting.prompts("001-implementer")[-1])
    waiting.attention("approval")
    assert (waiting.landed(), waiting.state("003")["status"]) == (["002"], "ready")


@pytest.mark.slow
def test_holds_stay_holds(project, released):
    project.commit({"shared": "first\n", "test_a.py": "def test_a():\n    assert f() == 1\n"})
    project.configure(check="true", guard_tests=True)
    file_task(released, "drops a line", "! first || gate landed; echo 'my own words' > shared")
    file_task(released, "has its line dropped", "echo 'the line of another task' > shared")
    file_task(released, "drops a test", "rm -f test_a.py")
    file_task(released, "is unclear", "touch unclear; printf '## Outcome\\nGave up\\n' > $OUTPUT")
    released("start", "--detach", "--no-dashboard")
    eventually((project.scratch / "landed.reached").exists)
    released("await-task", "2")
    project.open_gate("landed")
    wait_for_attention(released, "approval", "approval", "approval")
    released("stop")

    project.start()
    for task_id in ("001", "003", "004"):
        judged = partial(History(project.team).events, task_id, kinds=[Judged])
        project.until(lambda: any(event.result != "pass" for event in judged()))  # noqa: B023
    wait_for_attention(lambda *args: project.run(*args).stdout, "approval", "approval", "approval")
    assert project.landed() == ["002"]
    project.run("approve-task", "1", "3", "4")
    project.wait()


@pytest.mark.slow
def test_reverts_answers_advice_and_the_text_that_a_task_started_with_are_kept(project, released):
    project.configure(check="true", base_branch=None, max_attempts=1)
    file_task(released, "reverted", "touch reverted")
    file_task(released, "asks", "! first || cmux-team create-task --type blocker --title Which; touch asks")
    released("start", "--detach", "--no-dashboard")
    wait_for_attention(released, "blocker")
    released("answer", "3", "That one")
    released("await-task", "1,2")
    released("revert-task", "1")
    released("await-task", "4")
    file_task(released, "advised", "! first || exit 1; touch advised")
    file_task(released, "edited", "! first || gate never; touch edited")
    wait_for_attention(released, "aborted")
    eventually((project.scratch / "never.reached").exists)
    released("stop")
    released("restart-task", "5", "--message", "Try the other way")
    with (project.team.tasks / "006-edited.md").open("a") as file:
        file.write("$ touch too-late\n")
    (project.team.folder / "run/github.json").write_text('{"settled": ["001"], "tasks": {"node": "001"}}')

    assert "was edited after task 006 started" in project.run("status").stdout
    assert project.state("001")["revertedBy"] == "004"
    assert [event.text for event in History(project.team).events("002", kinds=[Answered])] == ["That one"]
    assert read_sync_state(project.team).reported == {"001"}
    project.git("switch", "-c", "elsewhere")
    project.start().wait("5,6")
    assert "Try the other way" in project.prompts("005-implementer")[-1]
    assert project.git("ls-tree", "--name-only", "main").split() == ["README.md", "advised", "asks", "edited"]
