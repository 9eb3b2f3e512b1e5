"""Many tasks, many agents, a long history and a slow check."""

import subprocess
import sys
import time

from benchmarks.scratch import scratch_project
from benchmarks.timing import dispatch_time, median_run, seconds, use_stamping_agent
from cmux_team.model.task import Status
from cmux_team.model.times import epoch
from cmux_team.store.task_sync import edit_tasks

# The same git work, one task after another: a worktree, a commit, a merge each way, the clean-up.
PLAIN_SCRIPT = """
for n in $(seq 200); do
  git worktree add -q -b task-$n "$0/$n" main
  touch "$0/$n/file-$n"
  git -C "$0/$n" add -A && git -C "$0/$n" commit -qm "Task $n" && git -C "$0/$n" merge -q main
  git merge -q --no-ff -m "Task $n" task-$n
  git worktree remove "$0/$n" && git branch -qD task-$n
done
"""


def measure():
    return [throughput(), crowd(), *long_history(), slow_check()]


def file_tasks(project, count, script, status="ready"):
    project.run("init")
    text = f"---\nstatus: {status}\n---\n$ {script}\n"
    project.write({f".team/tasks/{number:03}-task.md": text for number in range(1, count + 1)})


def throughput():
    with scratch_project() as project:
        plain = seconds(
            lambda: subprocess.run(["sh", "-ec", PLAIN_SCRIPT, project.scratch], cwd=project.root, check=True)
        )
    with scratch_project() as project:
        use_stamping_agent(project, max_conductors=8)
        project.start().run("pause")
        file_tasks(project, 200, ": > file-$CMUX_TEAM_TASK_ID")
        time.sleep(1)
        ours = seconds(lambda: (project.run("resume"), project.run("await-task", "--all")))
        assert len(project.landed()) == 200
    return (
        "200 trivial tasks, 8 at once",
        f"{ours:.0f} s, {ours / plain:.1f} times",
        f"a plain script: {plain:.0f} s",
        "2 times",
    )


def crowd():
    with scratch_project() as project:
        use_stamping_agent(project, max_conductors=60)
        file_tasks(project, 50, "exec sleep 600", "draft")
        idle, _ = dispatch_time(project.start())
        project.run("update-task", "1-50", "--ready")
        project.until(lambda: len(list(project.scratch.glob("0[0-5]?.began"))) == 59)
        project.agent("050-conductor", "working")  # the manager hears of a pane after the agent has begun
        panes = set(project.tmux("list-panes", "-a", "-F", "#{pane_id}").split())
        in_panes = sum(agent["pane"] in panes for agent in project.json("agents"))
        busy, _ = dispatch_time(project)
    return (
        "50 agents at once",
        f"{in_panes} in panes; dispatch {busy:.2f} s",
        f"idle: {idle:.2f} s",
        "all; 3 times",
    )


def long_history():
    with scratch_project() as project:
        use_stamping_agent(project)
        for first in range(1, 10_000, 2500):
            project.run("init")
            project.write(
                {f".team/tasks/{n:03}-task.md": f"# Task {n}\n" for n in range(first, first + 2500)}
            )
            with edit_tasks(project.team) as store:
                for entry in store.entries.values():
                    if entry.is_open:
                        store.move(entry, Status.CLOSED, "Landed on main as 0123456789.")
        project.git("add", ".team")
        project.git("commit", "-qm", "Track the team")
        bare = f"bare: {median_run([sys.executable, '-c', 'pass']) * 1000:.0f} ms"
        status = median_run(["cmux-team", "status"], project.start().root)
        dispatch, _ = dispatch_time(project, 5)
    return [
        ("10,000 closed tasks, tracked in git: `status`", f"{status:.2f} s", bare, "0.3 s"),
        ("The same: `create-task` to a running agent", f"{dispatch:.2f} s", bare, "0.75 s"),
    ]


def slow_check():
    with scratch_project() as project:
        use_stamping_agent(project, max_conductors=8, check="echo >> $HOME/runs; sleep 5")
        file_tasks(project, 8, ': > file-$CMUX_TEAM_TASK_ID; until [ -e "$SCRATCH/go" ]; do sleep 0.05; done')
        project.start().until(lambda: len(list(project.scratch.glob("*.began"))) == 8)
        project.open_gate("go")
        finished = time.time()
        project.wait()
        ends = sorted(epoch(state["closedAt"]) for state in project.states().values())
        runs = len((project.root.parent / "runs").read_text())
    result = (
        f"{runs} runs; first to last landing {ends[-1] - ends[0]:.1f} s; all in {ends[-1] - finished:.1f} s"
    )
    return "8 tasks that finish together", result, "one check: 5 s", "no needless run"


if __name__ == "__main__":
    print(*measure(), sep="\n")
