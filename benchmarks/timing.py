"""Stopwatches, and an agent that does nothing but say when it ran."""

import statistics
import subprocess
import time

from tests.support.project import eventually

# Its body is a shell script. A file's modification time is the clock, which costs no process.
STAMPING = (
    ': > "$SCRATCH/$CMUX_TEAM_TASK_ID.began"; '
    'eval "$(sed -n "s/^\\$ //p" "$0")"; : > "$SCRATCH/$CMUX_TEAM_TASK_ID.ended"'
)


def use_stamping_agent(project, **settings):
    profile = project.settings["agents"]["scripted"] | {"command": ["sh", "-c", STAMPING, "{prompt_file}"]}
    project.configure(agents={"scripted": profile}, trace={}, **settings)


def moment(project, task, what):
    path = project.scratch / f"{task}.{what}"
    eventually(path.exists)
    return path.stat().st_mtime


def seconds(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def median_run(argv, cwd=None, runs=15):
    def run():
        subprocess.run(argv, cwd=cwd, input=b"{}", capture_output=True, check=True)

    return statistics.median(seconds(run) for _ in range(runs))


def dispatch_time(project, runs=9):
    """From typing `create-task`, and from its return, to the agent's first instruction. Medians."""
    samples = []
    for _ in range(runs):
        typed = time.time()
        said = project.run("create-task", "--title", "A task", "--ready").stdout
        task = said.split()[0].removeprefix("TASK_ID=")
        returned = time.time()
        began = moment(project, task, "began")
        samples.append((began - typed, began - returned))
        project.wait(task)
    return tuple(map(statistics.median, zip(*samples, strict=True)))
