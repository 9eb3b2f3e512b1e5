"""The time that a Kubernetes Job adds to a check, with a real control plane and the tests' emulated node."""

import json
import os
import socket
import statistics
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.scratch import scratch_project
from benchmarks.timing import seconds
from tests.support.cluster import GUEST, IMAGE, PROGRAMS, ROOT, running_cluster

FILES = 1000
NAME = f"One task with an empty check as a Job, {FILES:,} files"


def one_task(project):
    return statistics.median(
        seconds(lambda: project.wait(project.task("touch $CMUX_TEAM_TASK_ID"))) for _ in range(7)
    )


def compare():
    with (
        TemporaryDirectory() as folder,
        running_cluster(Path(folder), has_node=True) as cluster,
        scratch_project() as project,
    ):
        os.environ |= {
            "KUBECONFIG": f"{folder}/team.json",
            "PATH": f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}",
        }
        project.commit({f"src/{number}.txt": f"File {number}\n" * 400 for number in range(FILES)})
        local = one_task(project.start(check="exit 0"))
        project.configure(
            executor={"kind": "kubernetes", "image": IMAGE, "namespace": cluster.new_namespace()}
        )
        remote = one_task(project)
    return [(NAME, f"{remote:.1f} s, {remote - local:.1f} s more", f"locally: {local:.1f} s", "")]


def measure():
    command = [ROOT / "tests/isolated", sys.executable, "-m", "benchmarks.jobs"]
    return json.loads(subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout)


if __name__ == "__main__":
    can_run = [name for _, name in socket.if_nameindex()] == ["lo"] and (GUEST / "disk").exists()
    print(json.dumps(compare() if can_run else [(NAME, "needs `make .tools/guest/disk` first", "", "")]))
