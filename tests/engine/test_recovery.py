"""No work is lost or done twice, whatever is killed and whenever."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from benchmarks import chaos
from cmux_team.model.agent import AgentEvent, EventType
from cmux_team.store.files import write_record
from cmux_team.store.inbox import inbox_folder
from cmux_team.store.team import OWNER_FILE
from cmux_team.system.waiting import Clock
from tests.support.project import is_alive


@pytest.mark.slow
def test_a_task_lands_once_though_the_manager_dies_at_every_boundary(project, sabotage, home):
    sabotage("boundaries")
    project.script("reviewer", "printf '## Verdict\\nApproved\\n' > $OUTPUT")
    project.start(check="test -e README.md", review=True, max_attempts=1)
    task = project.task("echo once >> work")

    def has_ended():
        if any(item["kind"] == "crash_loop" for item in project.status()["attention"]):
            project.run("start", "--no-dashboard", code=None)
        return (home / "deaths/before remove_run_folder").exists()

    project.until(has_ended, timeout=150)
    phases = ["working", "committing", "checking", "reviewing", "landing", "cleaning"]
    points = ["_assign", "move_base", "_record_result", *(f"_record {phase}" for phase in phases)]
    assert {f"{side} {point}" for side in ("before", "after") for point in points} <= set(
        os.listdir(home / "deaths")
    )
    assert (project.landed(), project.state(task)["status"], project.branches()) == ([task], "closed", [])
    assert (project.root / "work").read_text() == "once\n"


@pytest.mark.end_to_end
def test_a_killed_manager_and_proxy_come_back_and_the_agent_is_adopted(project):
    project.start(trace={})
    task = project.task("gate go\ntouch work")
    agent, before = project.agent("001-implementer", "working"), project.status()
    for service in ("manager", "proxy"):
        os.kill(before[service]["pid"], signal.SIGKILL)
    project.until(
        lambda: all(
            project.status()[each]["pid"] not in (None, before[each]["pid"]) for each in ("manager", "proxy")
        )
    )
    assert is_alive(agent["pid"])
    project.open_gate("go")
    project.wait(task)
    assert len(project.prompts("001-implementer")) == 1


@pytest.mark.end_to_end
def test_a_crash_loop_ends_in_a_message_and_start_clears_it(project, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys\nif 'cmux_team.daemon' in sys.orig_argv: print('no luck', flush=True); os._exit(1)"
    )
    assert (
        "no luck" in project.run("start", "--no-dashboard", env={"PYTHONPATH": str(tmp_path)}, code=1).stderr
    )
    assert "no luck" in project.attention("crash_loop")["reason"]
    project.start()
    assert project.status()["attention"] == []


@pytest.mark.end_to_end
def test_after_a_reboot_an_old_pid_fools_nobody_and_each_task_resumes_once(project, monkeypatch):
    monkeypatch.setenv("CHAOS", project.team.key)
    project.start(max_attempts=1)
    task = project.task("echo $LAUNCH >> work\n! first || gate never")
    project.reached("never")
    chaos.kill(project, "everything", None)
    write_record(project.team.run / "manager.json", {"pid": os.getpid(), "tmux_socket": "", "ready": True})
    project.until(lambda: not project.json("status")["manager"]["running"])
    project.start()
    project.wait(task)
    assert (project.root / "work").read_text() == "1\n2\n"


@pytest.mark.end_to_end
def test_a_power_cut_in_the_middle_of_the_fast_forward_is_undone_and_done_again(project, monkeypatch):
    monkeypatch.setenv("CHAOS", project.team.key)
    hook = project.root / ".git/hooks/reference-transaction"
    hook.write_text(
        f"#!/bin/sh\ngrep -q ' refs/heads/main' || exit 0\n"
        f"touch {project.scratch}/moving.reached; sleep 600\n"
    )
    hook.chmod(0o755)
    project.start()
    project.write({"mine": "a person's\n"})
    task = project.task("echo new > README.md\ntouch added")
    project.reached("moving")
    chaos.kill(project, "everything", None)
    hook.unlink()
    project.start()
    project.wait(task)
    assert project.landed() == [task]
    assert project.git("status", "--porcelain", ":!.team") == "?? mine"


@pytest.mark.parametrize("is_relative", [False, True])
def test_a_worktree_that_a_power_cut_left_half_made_is_made_again(project, home, is_relative):
    project.start(setup=f"test -e ~/again || {{ touch {project.scratch}/setup.reached; sleep 600; }}")
    task = project.task("touch work")
    project.reached("setup")
    pointed, record = Path(project.running(task)["worktree"], ".git"), project.root / ".git/worktrees" / task
    project.run("stop")
    (record / OWNER_FILE).unlink()
    (record / "commondir").write_text("")
    (record / "gitdir").write_text(f"{os.path.relpath(pointed, record) if is_relative else pointed}\n")
    (home / "again").touch()
    project.start().wait(task)
    assert project.landed() == [task]


def test_a_late_event_from_an_earlier_launch_is_ignored(project):
    project.start(max_attempts=1)
    task = project.task("gate go")
    project.reached("go")
    late = inbox_folder(project.team) / "1-1.001-implementer.earlier.event"
    write_record(late, AgentEvent(EventType.EXITED, code=1))
    project.until(lambda: not late.exists())
    project.open_gate("go")
    project.wait(task)


@pytest.mark.slow(forked=True)
def test_deleting_the_live_state_loses_no_work(project):
    project.start(setup="true")
    task = project.task("echo $LAUNCH >> work\n! first || gate never")
    project.reached("never")
    project.run("stop")
    shutil.rmtree(project.team.run / "tasks")
    project.start()
    project.wait(task)
    assert (project.root / "work").read_text() == "1\n2\n"


def test_hours_asleep_count_as_seconds(monkeypatch):
    moments = iter([0, 1, 8 * 3600, 8 * 3600 + 1])
    with monkeypatch.context() as patch:
        patch.setattr("anyio.current_time", lambda: next(moments))
        clock = Clock()
        readings = [clock(), clock(), clock()]
    assert readings == [1, 6, 7]


def test_the_machine_is_kept_awake_only_while_tasks_run(project, tmp_path, monkeypatch, home):
    (inhibitor := tmp_path / "caffeinate").write_text('#!/bin/sh\necho $$ > ~/awake; shift; exec "$@"\n')
    inhibitor.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    project.start()
    task = project.task("gate go")
    pid = project.until(lambda: (home / "awake").exists() and (home / "awake").read_text())
    assert is_alive(pid)
    project.open_gate("go")
    project.wait(task)
    project.until(lambda: not is_alive(pid))


@pytest.mark.slow(forked=True)
def test_a_full_disk_leaves_every_file_whole_says_so_and_work_goes_on_after(make_project, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", disk], capture_output=True
    ).returncode:
        pytest.skip("needs the mount namespace of `make test`")
    try:
        project = make_project("disk/project").start(max_attempts=1)
        task = project.task("touch work\ngate go")
        project.reached("go")
        before = project.team.state_file.read_bytes()
        subprocess.run(
            ["dd", "if=/dev/zero", f"of={disk}/filler", "bs=4k", "count=5000"], capture_output=True
        )
        project.open_gate("go")
        assert "disk is full" in project.run("create-task", "--title", "More", code=1).stderr
        assert project.attention("disk")
        assert project.team.state_file.read_bytes() == before
        (disk / "filler").unlink()
        project.wait(task)
        assert project.landed() == [task]
        project.close()
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.slow
def test_a_short_chaos_run_ends_clean(project, monkeypatch):
    monkeypatch.setenv("CHAOS", project.team.key)
    report = chaos.drain(project, seed=7, tasks=10, kills=25)
    assert report.faults == []
    assert report.kills.keys() >= {"manager", "agent"}


def test_the_chaos_run_catches_a_broken_recovery(project, sabotage, monkeypatch):
    monkeypatch.setenv("CHAOS", project.team.key)
    sabotage("recovery")
    assert "the work of 001 (plain) is not on main" in chaos.drain(project, seed=7, tasks=1, kills=0).faults
