"""The memory that the search for credentials takes, for a change and for one ten times its size."""

import random
import resource
import subprocess
import sys
from pathlib import Path

from benchmarks.scratch import scratch_project
from benchmarks.timing import seconds
from cmux_team.adapters.workspace.blobs import new_blobs, new_secrets
from cmux_team.analysis.secrets import redact
from cmux_team.model.candidate import Candidate
from cmux_team.system.git import Git

KEY = "ghp_" + random.Random(0).randbytes(18).hex()
MB = 2**20


def _pictures(scale):
    yield ((f"{n}.jpg", random.Random(n).randbytes(3 * MB)) for n in range(20 * scale))


def _small_files(scale):
    yield ((f"{n // 100}/{n}.txt", _rows(n, 50)) for n in range(1000 * scale))


def _large_file(scale):
    yield [("data.json", _rows(0, 100_000 * scale))]


def _history(scale):
    return ([("data.json", _rows(n, 4000))] for n in range(50 * scale))


def _rows(seed, count):
    return b"".join(b'{"id": "%032x"},\n' % (seed << 32 | n) for n in range(count))


# Each gives the commits of a change, and each commit its files.
CHANGES = {
    "600 MB of pictures": _pictures,
    "10,000 small files": _small_files,
    "one file of 45 MB": _large_file,
    "500 versions of a file": _history,
}


def measure():
    rows = []
    with scratch_project() as project:
        _search_in_new_process(project, "main")  # this compiles the rules, once for each home
        for name, change in CHANGES.items():
            (small, small_took), (large, took) = (_measure(project, change(scale)) for scale in (1, 10))
            result = f"{large:.0f} MB, {large / small:.2f} times; {took:.1f} s"
            baseline = f"a tenth of it: {small:.0f} MB; {small_took:.1f} s"
            rows.append((f"Search for credentials, {name}", result, baseline, "1.2 times"))
    return rows


def _measure(project, commits):
    argv = ["git", "-c", "core.compression=0", "fast-import", "--quiet", "--force"]
    with subprocess.Popen(argv, cwd=project.root, stdin=subprocess.PIPE) as git:
        git.stdin.write(b"reset refs/heads/change\nfrom refs/heads/main\n")
        for files in (*commits, [("key", KEY.encode())]):
            git.stdin.write(b"commit refs/heads/change\ncommitter A <a@example.com> 0 +0000\ndata 0\n")
            for path, content in files:
                git.stdin.write(b"M 644 inline %s\ndata %d\n%s\n" % (path.encode(), len(content), content))
    megabytes, took, found = _search_in_new_process(project, "change")
    assert found == 1
    return megabytes, took


def _search_in_new_process(project, head):
    # A process starts with its parent's peak memory, so a shell stands between the two.
    argv = ["sh", "-c", '"$@"; exit', "sh", sys.executable, "-m", "benchmarks.secrets", project.root, head]
    return [float(word) for word in subprocess.check_output(argv).split()]


def _search(root, head):
    git, candidate, found = Git(Path(root)), Candidate("main", head, ""), []
    redact(KEY)  # loads the rules
    took = seconds(lambda: found.extend(new_secrets(git, candidate, new_blobs(git, candidate), 40)))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(peak / (MB if sys.platform == "darwin" else 1024), took, len(found))


if __name__ == "__main__":
    _search(*sys.argv[1:])
