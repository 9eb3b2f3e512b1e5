"""`status` and `create-task` against the last release, on the same tasks and in turns."""

import json
import resource
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.scratch import scratch_project
from tests.conftest import ROOT

RELEASE = ROOT / ".tools/release-628e531/bin/cmux-team"
OURS = Path(sys.executable).with_name("cmux-team")
TURNS = 41
OPEN_TASKS = 10
BATCH = 2500  # a team may have only 5,000 open tasks


def measure():
    for count in (10, 10_000):
        with scratch_project() as project:
            theirs = _fill(project, count)
            upgrade = _run(OURS, project.root, ["status"])[0]
            yield f"The upgrade of {count:,} tasks", f"{upgrade:.2f} s", "", ""
            for args in (["status"], ["create-task", "--title", "A draft"]):
                turns = [(_run(OURS, project.root, args), _run(RELEASE, theirs, args)) for _ in range(TURNS)]
                wall, cpu = (statistics.median(new[n] / old[n] for new, old in turns) for n in (0, 1))
                baseline = f"the release: {statistics.median(old[0] for _, old in turns) * 1000:.0f} ms"
                result = f"{wall:.2f} times the time, {cpu:.2f} times the CPU"
                yield f"`{args[0]}` with {count:,} tasks", result, baseline, "1.2 times"


def _fill(project, count):
    """The release files the tasks, and all but a few are closed. Returns a copy for it to go on with."""
    del project.settings["min_proof"]  # the release does not know it
    project.configure()
    for first in range(1, count + 1, BATCH):
        numbers = range(first, min(first + BATCH, count + 1))
        header = "---\nid: {0:03}\ntitle: Task {0}\ncreated_at: 2026-01-01T00:00:00Z\n---\n\nSome words.\n"
        project.write({f".team/tasks/{number:03}-task.md": header.format(number) for number in numbers})
        _run(RELEASE, project.root, ["init"])
        states = project.states()
        for state in list(states.values())[: count - OPEN_TASKS]:
            state |= {"status": "closed", "journal": "Landed on main as 0123456789."}
            state |= {"assignedAt": "2026-01-01T00:00:00Z", "closedAt": "2026-01-01T00:01:00Z"}
            state["deliverable"] = {"kind": "merged", "branch": "main", "sha": "0123456789" * 4}
        project.team.state_file.write_text(json.dumps(states))
    _run(RELEASE, project.root, ["create-task", "--title", "A draft"])
    return shutil.copytree(project.root, project.root.with_name("released"))


def _run(program, folder, args):
    """Seconds on the clock, and seconds of CPU."""
    began, cpu = time.perf_counter(), _cpu_of_children()
    subprocess.run([program, *args], cwd=folder, capture_output=True, check=True)
    return time.perf_counter() - began, _cpu_of_children() - cpu


def _cpu_of_children():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
