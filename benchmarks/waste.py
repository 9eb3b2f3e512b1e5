"""Launches, checks and CPU that tasks spend on each other: on one file, on a red base, in a long backlog."""

import time

import psutil

from benchmarks.load import file_tasks
from benchmarks.scratch import scratch_project
from benchmarks.timing import use_stamping_agent

COUNT_LAUNCH = 'echo >> "$SCRATCH/$CMUX_TEAM_TASK_ID.launches"'
# The same line resolves a conflict: it keeps both sides.
APPEND = "{ grep -v '^[<=>]' shared; echo $CMUX_TEAM_TASK_ID; } | sort -u > next; mv next shared"
LANDINGS_TIMED = 60


def measure():
    return [one_file(), red_base(), long_backlog()]


def launches(project):
    return [len(path.read_text()) for path in project.scratch.glob("*.launches")]


def checks(project):
    return len((project.root.parent / "checks").read_text())


def one_file():
    with scratch_project() as project:
        project.commit({"shared": ""})
        use_stamping_agent(project, max_conductors=10, check="echo >> $HOME/checks; sleep 1")
        file_tasks(project, 20, f"{COUNT_LAUNCH}; sleep 1; {APPEND}")
        project.start().run("await-task", "--all")
        assert len(project.git("show", "HEAD:shared").split()) == 20
        counts = launches(project)
        result = f"{sum(counts)} launches, at most {max(counts)} a task; {checks(project)} checks"
    return "20 tasks that all change one file, 10 slots", result, "", "2 launches a task"


def red_base():
    with scratch_project() as project:
        use_stamping_agent(project, max_conductors=4, check="echo >> $HOME/checks; sleep 0.5; false")
        file_tasks(project, 16, f"{COUNT_LAUNCH}; : > file-$CMUX_TEAM_TASK_ID")
        project.start().attention("red_base")
        time.sleep(8)
        before = checks(project)
        project.commit({"unrelated": ""})
        time.sleep(8)
        of_base = len(list(project.team.folder.glob("output/*/base-check-*.log")))
        result = (
            f"{sum(launches(project))} launches, {before} checks, and {checks(project) - before} more after "
            f"a commit; {of_base} of all these on the base"
        )
    return "16 tasks on a red base, 4 slots", result, "", "8 launches; 1 on the base for each commit"


def cpu_per_landing(open_tasks):
    with scratch_project() as project:
        use_stamping_agent(project, max_conductors=8)
        project.start().run("pause")
        file_tasks(project, open_tasks, ": > file-$CMUX_TEAM_TASK_ID")
        time.sleep(5)
        manager = psutil.Process(project.status()["manager"]["pid"])
        before = sum(manager.cpu_times()[:2])
        project.run("resume")
        while (landed := len(project.landed())) < LANDINGS_TIMED:
            time.sleep(0.5)
        return (sum(manager.cpu_times()[:2]) - before) / landed


def long_backlog():
    large, small = cpu_per_landing(2000), cpu_per_landing(200)
    return (
        "The manager's CPU for each landed task, 2,000 open",
        f"{large * 1000:.0f} ms, {large / small:.1f} times",
        f"200 open: {small * 1000:.0f} ms",
        "1.3 times",
    )
