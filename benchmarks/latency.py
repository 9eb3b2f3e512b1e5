"""How long a person waits for an idle team, and what it costs while idle."""

import os
import signal
import statistics
import sys
import time
from functools import partial
from itertools import pairwise
from pathlib import Path

import psutil

from benchmarks.scratch import scratch_project
from benchmarks.timing import dispatch_time, median_run, moment, seconds, use_stamping_agent
from cmux_team.adapters.agents import hook
from cmux_team.store.routes import proxy_is_up, proxy_pid
from cmux_team.store.services import read_manager
from tests.support.project import eventually

IDLE_SECONDS = 20


def measure():
    with scratch_project() as project:
        use_stamping_agent(project)
        bare = median_run([sys.executable, "-c", "pass"], runs=31)
        rows = [starting(project, bare)]
        project.start()
        rows += [idling(project), *dispatching(project, bare), handing_over(project, bare)]
        return [*rows, *commands(project, bare), reviving(project, bare)]


def starting(project, bare):
    times = []
    for _ in range(5):
        times.append(seconds(lambda: project.run("start")))
        project.run("stop")
    return "`start` until it takes work", f"{statistics.median(times):.2f} s", in_ms(bare), "1 s"


def dispatching(project, bare):
    typed, returned = dispatch_time(project)
    return [
        ("`create-task` to a running agent, from typing it", f"{typed:.2f} s", in_ms(bare), "0.2 s"),
        ("The same, from the command's return", f"{returned:.2f} s", in_ms(bare), ""),
    ]


def handing_over(project, bare):
    project.run("pause")
    chain = [project.task("touch $CMUX_TEAM_TASK_ID")]
    for _ in range(9):
        chain.append(project.task("touch $CMUX_TEAM_TASK_ID", "--depends-on", chain[-1]))
    project.run("resume")
    project.wait()
    gaps = [
        moment(project, after, "began") - moment(project, before, "ended")
        for before, after in pairwise(chain)
    ]
    return (
        "An agent's end to its dependant's start, no check",
        f"{statistics.median(gaps):.2f} s",
        in_ms(bare),
        "0.5 s",
    )


def reviving(project, bare):
    def manager():
        return (record := read_manager(project.team)) and record.ready and record.pid

    def revive(look):
        os.kill(pid := eventually(look), signal.SIGKILL)
        while look() in (None, False, pid):
            time.sleep(0.01)

    looks = (manager, lambda: proxy_is_up(project.team) and proxy_pid(project.team))
    times = [statistics.median(seconds(partial(revive, look)) for _ in range(5)) for look in looks]
    return "A killed manager is back; a killed proxy", "{:.2f} s; {:.2f} s".format(*times), in_ms(bare), "2 s"


def commands(project, bare):
    timed = [
        ("`status`", ["cmux-team", "status"], 7),
        ("`create-task`", ["cmux-team", "create-task", "--title", "A draft"], 6),
        ("An agent's hook", [sys.executable, "-I", "-S", Path(hook.__file__), project.scratch, "a", "b"], 3),
    ]
    return [
        (name, f"{times_bare(argv, project.root):.1f} bare", in_ms(bare), f"{target} bare")
        for name, argv, target in timed
    ]


def times_bare(argv, cwd):
    """In turns with the baseline, since a shared machine's speed drifts."""
    bare = [sys.executable, "-c", "pass"]
    return statistics.median(median_run(argv, cwd, 1) / median_run(bare, cwd, 1) for _ in range(41))


def idling(project):
    manager = psutil.Process(project.status()["manager"]["pid"])
    time.sleep(2)
    share, memory = manager.cpu_percent(IDLE_SECONDS), manager.memory_info().rss / 1e6
    result = f"{memory:.0f} MB, {share:.1f}% of a core, {len(project.json('trace'))} requests"
    return "Idle manager", result, "", "60 MB, 1%, none"


def in_ms(bare):
    return f"bare: {bare * 1000:.0f} ms"


if __name__ == "__main__":
    print(*measure(), sep="\n")
