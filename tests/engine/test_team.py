"""Starting, stopping and steering a team, on machines that are not ours."""

import os
import signal
import subprocess

import pytest

from cmux_team.system.tmux import Tmux
from tests.support.project import is_alive


@pytest.mark.end_to_end
def test_stop_ends_every_process_and_start_carries_on(project):
    project.start(max_attempts=1, trace={})
    task = project.task("echo $LAUNCH >> work\n! first || gate never")
    project.reached("never")
    status = project.status()
    pids = [
        status["manager"]["pid"],
        status["proxy"]["pid"],
        project.agent("001-implementer", "working")["pid"],
    ]

    assert "team/001-a-task-stopped" in project.run("stop").stdout
    assert project.git("show", "team/001-a-task-stopped:work") == "1"
    assert not any(map(is_alive, pids))
    assert not project.tmux.socket.exists()
    assert project.json("status")["manager"]["running"] is False

    project.start()
    project.wait(task)
    assert project.git("show", "HEAD:work") == "1\n2"
    assert project.branches() == []


@pytest.mark.slow(forked=True)
def test_ten_racing_starts_give_one_manager(project):
    command = ["cmux-team", "start", "--no-dashboard"]
    starts = [subprocess.Popen(command, cwd=project.root, stdout=subprocess.DEVNULL) for _ in range(10)]
    assert [start.wait() for start in starts] == [0] * 10
    assert project.log().count("manager_started") == 1


@pytest.mark.slow
def test_fifteen_tasks_start_at_once(project):
    project.run("init")
    project.write(
        {
            f".team/tasks/{n:03}-t.md": f"---\nstatus: ready\n---\n$ touch {n}; reach {n}; gate go\n"
            for n in range(1, 16)
        }
    )
    project.start(max_conductors=15)
    for number in range(1, 16):
        project.reached(number)
    project.open_gate("go")
    project.wait()
    assert len(set(project.landed())) == 15


@pytest.mark.slow(forked=True)
def test_order_follows_priority_dependencies_and_those_that_go_last(project):
    project.start(max_conductors=1)
    project.run("pause")
    flags = [["--exclusive"], ["--run-after-all", "--priority", "high"], ["--priority", "low"], []]
    flags += [["--priority", "high", "--depends-on", "3"], ["--priority", "HIGH"]]
    for each in flags:
        project.task("touch $CMUX_TEAM_TASK_ID", *each)
    assert "resume" in project.run("await-task", "1", "--timeout", "0", code=2).stderr
    project.run("resume")
    project.wait()
    assert project.landed() == ["006", "004", "003", "005", "002", "001"]


def test_edits_to_team_json_count_and_a_broken_one_leaves_the_last_good(project):
    project.start(delivery="branch")
    project.configure(delivery="squash")
    project.until(lambda: "settings_reloaded" in project.log())
    project.team.settings_file.write_text('{"max_conducters": 2}')
    assert "max_conductors" in project.attention("settings")["reason"]
    project.wait(project.task("touch work"))
    assert project.landed() == ["001"]


def test_a_dropped_in_file_runs_and_a_bad_one_stops_no_other(project):
    project.start()
    project.write(
        {
            ".team/tasks/bad.md": "---\npriority: urgent\nstatus: ready\n---\n",
            ".team/tasks/no-role.md": "---\nrole: wizard\nstatus: ready\n---\n",
            ".team/tasks/idea.md": "---\nstatus: ready\n---\n# An idea\n\n$ touch work\n",
        }
    )
    project.until(project.landed)
    assert project.git("log", "-1", "--format=%s") == "An idea"
    assert "bad.md, line 2" in project.attention("file")["reason"]
    assert "wizard" in project.attention("task")["reason"]


@pytest.mark.end_to_end
def test_new_agents_get_the_environment_of_the_latest_start_and_no_file_does(project):
    project.run("start", "--no-dashboard", env={"COLOUR": "red", "GONE": "1"})
    project.run("start", "--no-dashboard", env={"COLOUR": "bl'ue; #{x}\nsecret-value"})
    project.configure(check='test -z "$GONE" && test "$COLOUR" != red')
    task = project.task('printf %s "$COLOUR$GONE" > colour\ngate go')
    project.reached("go")
    assert not [
        path
        for path in project.team.folder.rglob("*")
        if path.is_file() and b"secret-value" in path.read_bytes()
    ]
    project.open_gate("go")
    project.wait(task)
    assert (project.root / "colour").read_text() == "bl'ue; #{x}\nsecret-value"


@pytest.mark.end_to_end
def test_the_users_tmux_settings_keep_their_keys_and_break_nothing(project, home):
    settings = [
        "set -g base-index 1",
        "setw -g pane-base-index 1",
        "set -g prefix C-a",
        "set -g default-shell /bin/false",
    ]
    settings += ["set -g destroy-unattached on", "set -s exit-unattached on", "setw -g remain-on-exit on"]
    settings += ["set -g default-command 'sleep 600'", "setw -g synchronize-panes on"]
    (home / ".tmux.conf").write_text("\n".join(settings) + "\n")
    project.start()
    project.wait(
        project.task("cmux-team spawn-agent --role tester --prompt '$ touch work' --wait", role=None)
    )
    assert project.landed() == ["001"]
    assert project.tmux("show-options", "-gv", "prefix") == "C-a"


@pytest.mark.end_to_end
def test_repositories_with_awkward_paths_and_one_name_each_run_their_own_team(make_project):
    projects = [make_project(f"{parent}/my app.v2") for parent in ("d" * 120 + "/日本語", "it's #{x} $y;")]
    for project in projects:
        project.start(worktrees_dir="work trees")
    for project in projects:
        project.wait(project.task("cmux-team status\ntouch work"))
        assert project.landed() == ["001"]
        assert project.git("status", "--porcelain", ":!.team") == ""


@pytest.mark.end_to_end
def test_start_inside_another_tmux_attaches(project):
    outer = Tmux(f"outer-{project.team.key}")
    outer.boot(
        "shell", ["sh", "-c", 'cd "$0" && cmux-team start --no-dashboard', str(project.root)], os.environ
    )
    try:
        project.until(lambda: project.tmux.is_up() and project.tmux("list-clients"))
    finally:
        outer.kill_server()


@pytest.mark.end_to_end
def test_ctrl_z_wedges_nothing_and_ctrl_c_reaches_only_the_agent(project):
    project.start()
    task = project.task(
        "kill -TSTP $$\ntrap 'reach suspended' TSTP\n"  # as a full-screen program does at Ctrl-Z
        "if first; then reach continued; read -r keys </dev/tty; gate never; fi\ntouch work"
    )
    project.reached("continued")
    pane = project.agent("001-implementer", "working")["pane"]
    project.tmux("send-keys", "-t", pane, "C-z", "Enter")
    project.reached("never")
    assert not (project.scratch / "suspended.reached").exists()
    project.tmux("send-keys", "-t", pane, "C-c")
    assert "its lead crashed" in project.wait(task)


@pytest.mark.end_to_end
def test_in_the_foreground_it_is_the_manager_and_a_signal_stops_the_team(project):
    command = ["cmux-team", "start", "--foreground", "--no-dashboard"]
    with subprocess.Popen(command, cwd=project.root, stdout=subprocess.DEVNULL) as manager:
        project.until(lambda: project.status()["manager"]["pid"] == manager.pid)
        task = project.task("! first || gate never\ntouch work")
        project.reached("never")
        project.tmux.kill_server()
        project.wait(task)
        manager.send_signal(signal.SIGTERM)
    assert manager.returncode == 0
    assert not project.tmux.socket.exists()


@pytest.mark.slow
def test_a_hung_tmux_declares_nobody_dead(project):
    project.start(max_attempts=1)
    task = project.task("gate go\ntouch work")
    project.reached("go")
    server = int(project.tmux("display-message", "-p", "#{pid}"))
    os.kill(server, signal.SIGSTOP)
    try:
        other = project.task("touch other")
        assert "did not answer" in project.attention("error")["reason"]
    finally:
        os.kill(server, signal.SIGCONT)
    project.open_gate("go")
    project.wait()
    assert sorted(project.landed()) == [task, other]
    assert len(project.prompts("001-implementer")) == 1
