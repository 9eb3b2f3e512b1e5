"""One task in a large repository. `python -m benchmarks.repository 5000` tries a smaller one."""

import statistics
import subprocess
import sys
from functools import partial

from benchmarks.scratch import scratch_project
from benchmarks.timing import seconds, use_stamping_agent
from cmux_team.adapters.workspace.spares import SPARES
from cmux_team.store.runs import worktrees_folder
from cmux_team.store.settings import load_settings

FILES = 50_000
RUNS = 3
BARE_GIT = """
git worktree add -q -b plain-$1 "$0/$1" main
touch "$0/$1/plain-$1"
git -C "$0/$1" add -A && git -C "$0/$1" commit -qm Plain
git merge -q --no-ff -m Plain plain-$1
"""


def measure(files=FILES):
    with scratch_project() as project:
        project.write({f"src/{n // 2500}/{n // 50}/{n}.txt": f"File {n}\n" * 40 for n in range(files)})
        project.git("add", "src")
        project.git("-c", "gc.auto=0", "commit", "-qm", "Many files")
        project.git("gc", "--quiet")
        bare = statistics.median(seconds(partial(_bare_git, project, run)) for run in range(RUNS))
        use_stamping_agent(project)
        project.start()
        first, *later = (_one_task(project) for _ in range(RUNS + 1))
        assert len(project.landed()) == RUNS + 1
    baseline = f"bare git's worktree, commit and merge: {bare:.2f} s"
    rows = (("One task", statistics.median(later), "under 1 time"), ("The first task", first, ""))
    return [
        (f"{name} among {files:,} files", f"{took:.2f} s, {took / bare:.1f} times", baseline, target)
        for name, took, target in rows
    ]


def _bare_git(project, run):
    subprocess.run(["sh", "-ec", BARE_GIT, project.scratch, str(run)], cwd=project.root, check=True)


def _one_task(project):
    """From filing it until it is closed. Like bare git's, the clean-up afterwards is not timed."""

    def run():
        task = project.task(": > file-$CMUX_TEAM_TASK_ID")
        project.until(lambda: project.state(task)["status"] == "closed", timeout=600)

    took = seconds(run)
    spares = worktrees_folder(project.team, load_settings(project.team)) / SPARES
    project.until(lambda: any(path.is_dir() for path in spares.iterdir()))
    return took


if __name__ == "__main__":
    print(*measure(*map(int, sys.argv[1:])), sep="\n")
