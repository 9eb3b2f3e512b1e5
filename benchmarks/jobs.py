"""The time that a Kubernetes Job adds to a check: on the stand-in node, and on the real one once built."""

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
RUNS = 7
NAME = f"One task with an empty check as a Job, {FILES:,} files"


def one_task(project):
    return statistics.median(
        seconds(lambda: project.wait(project.task("touch $CMUX_TEAM_TASK_ID"))) for _ in range(RUNS)
    )


def bare_job(cluster):
    """What the cluster itself needs to run `true`."""

    def run():
        job = cluster.kubectl("create", "job", "bare", f"--image={IMAGE}", "--output=name", "--", "true")
        cluster.kubectl("wait", job.strip(), "--for=condition=Complete", "--timeout=120s")
        cluster.kubectl("delete", job.strip(), "--wait=false")

    return statistics.median(seconds(run) for _ in range(RUNS))


def compare(*, real_node):
    with (
        TemporaryDirectory() as folder,
        running_cluster(Path(folder), real_node=real_node) as cluster,
        scratch_project() as project,
    ):
        os.environ |= {
            "KUBECONFIG": f"{folder}/team.json",
            "PATH": f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}",
        }
        project.commit({f"src/{number}.txt": f"File {number}\n" * 400 for number in range(FILES)})
        local = one_task(project.start(check="true"))
        project.configure(
            executor={"kind": "kubernetes", "image": IMAGE, "namespace": cluster.new_namespace()}
        )
        remote = one_task(project)
        baseline = f"locally: {local:.1f} s" + (
            f"; a bare Job: {bare_job(cluster):.1f} s" if real_node else ""
        )
    node = "an emulated real node" if real_node else "the stand-in node"
    return f"{NAME}, on {node}", f"{remote:.1f} s, {remote - local:.1f} s more", baseline, ""


def measure():
    command = [ROOT / "tests/isolated", sys.executable, "-m", "benchmarks.jobs"]
    return json.loads(subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout)


if __name__ == "__main__":
    if [name for _, name in socket.if_nameindex()] == ["lo"] and PROGRAMS.exists():
        rows = [compare(real_node=False), *([compare(real_node=True)] if (GUEST / "disk").exists() else [])]
    else:
        rows = [(NAME, "needs `make test` first, with micromamba", "", "")]
    print(json.dumps(rows))
