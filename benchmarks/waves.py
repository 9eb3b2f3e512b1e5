"""Eight tasks in four slots, against two waves that each take one `setup`, one turn and one check."""

import time

from benchmarks.load import file_tasks
from benchmarks.scratch import scratch_project
from benchmarks.timing import seconds, use_stamping_agent

TASKS, SLOTS = 8, 4
SETUP, TURN, CHECK = 2, 8, 3  # seconds
IDEAL = TASKS // SLOTS * (SETUP + TURN + CHECK)
INSTALLS = f"test -d node_modules || {{ sleep {SETUP}; mkdir node_modules; touch node_modules/package; }}"


def measure():
    return [
        waves(
            "8 tasks in 4 slots; `setup` installs for 2 s, a turn takes 8 s and a check 3 s",
            INSTALLS,
            "1.15 times",
        ),
        waves("The same, with a `setup` that takes its 2 s whatever is installed", f"sleep {SETUP}", ""),
    ]


def waves(name, setup, target):
    with scratch_project() as project:
        use_stamping_agent(project, max_conductors=SLOTS, setup=setup, check=f"sleep {CHECK}")
        project.start().run("pause")
        file_tasks(project, TASKS, f"sleep {TURN}; : > file-$CMUX_TEAM_TASK_ID")
        time.sleep(1)
        ours = seconds(lambda: (project.run("resume"), project.run("await-task", "--all")))
        assert len(project.landed()) == TASKS
    return name, f"{ours:.1f} s, {ours / IDEAL:.2f} times", f"two waves: {IDEAL} s", target
