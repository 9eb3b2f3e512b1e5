"""What the kubelet and the container runtime do to a pod: limits, evictions and a lost node."""

import hashlib
import random
from collections import Counter

import pytest

from cmux_team.model.job import MAX_LOST_JOBS
from tests.support.cluster import ACP_AGENT, HELD_CHECK, QEMU, REPORT, SHELL_AGENT

pytestmark = pytest.mark.node
USE_200_MB = "head -c 200M /dev/zero | tail"


def test_a_check_that_runs_out_of_memory_is_the_works_fault(project, namespace):
    project.start(check=f"if [ -e work ]; then {USE_200_MB}; fi", check_memory_mb=64, max_attempts=1)
    project.task("touch work")
    assert "OOMKilled" in project.attention("aborted")["reason"]
    assert "executor" not in project.log()


def test_an_agent_that_runs_out_of_memory_has_crashed(project, namespace):
    namespace.executor(agents=True)
    project.start(agents={"shell": SHELL_AGENT}, agent="shell", check_memory_mb=64, max_attempts=1)
    project.task(USE_200_MB)
    assert "OOMKilled" in project.attention("aborted")["reason"]


def test_what_a_command_leaves_running_is_ended_before_the_next(project, namespace):
    lock = "flock -n /work/lock"
    setup = f"if [ -d /work/repo ]; then setsid {lock} sleep 600 & sleep 1; fi"
    check = f"if [ -e /work/hung ]; then {lock} true; else {lock} sh -c ': > /work/hung; sleep 600'; fi"
    project.start(setup=setup, check=check, check_timeout=5, check_retries=1, max_attempts=1)
    project.wait(project.task("touch work"))
    assert "timed out after 5 s" in project.log()


def test_a_pod_that_its_node_evicts_costs_no_attempt(project, namespace):
    namespace.template("spec: {containers: [{resources: {limits: {ephemeral-storage: 5Mi}}}]}")
    project.start(check=f"head -c 9M /dev/zero > /work/large; {HELD_CHECK}", max_attempts=1).task(
        "touch work"
    )
    assert namespace.shows("ephemeral local storage")
    assert project.landed() == []

    namespace.executor()
    project.configure(check="exit 0")
    project.wait()
    assert (project.landed(), len(project.prompts("001-implementer"))) == (["001"], 1)


def test_an_agent_and_a_check_that_are_always_evicted_end_by_asking_a_person(project, namespace):
    namespace.executor(agents=True)
    check = f"if [ -e checked ]; then {HELD_CHECK}; fi"
    project.start(agents={"shell": SHELL_AGENT}, agent="shell", check=check, max_attempts=1)
    tasks = [project.task(f"{HELD_CHECK}; touch worked; {REPORT}"), project.task(f"touch checked; {REPORT}")]
    evictions = Counter()

    def both_ask():
        for pod in namespace.pods_with("runs"):
            namespace.evict(pod)
            evictions[pod.split("-")[2]] += 1
        asking = [each for each in project.status()["attention"] if "no more are started" in each["reason"]]
        return sorted(each["task_id"] for each in asking) == tasks

    project.until(both_ask, timeout=750)
    assert (evictions, project.landed()) == (dict.fromkeys(tasks, MAX_LOST_JOBS), [])
    assert namespace.pods_with("runs") == []

    project.configure(check_timeout=999)  # Any change ends the wait.
    namespace.let_land(tasks)


def test_a_secret_reaches_a_pod_and_a_missing_one_is_named(project, namespace):
    namespace.template("spec: {containers: [{envFrom: [{secretRef: {name: keys}}]}]}")
    project.start(check='test "$KEY" = value', max_attempts=1).task("touch work")
    assert namespace.shows('secret "keys" not found')
    namespace.kubectl("create", "secret", "generic", "keys", "--from-literal=KEY=value")
    project.wait()
    assert project.landed() == ["001"]


def test_large_files_arrive_whole_in_both_directions(project, namespace):
    data = random.Random(1).randbytes(12 * 2**20)
    (project.root / "large").write_bytes(data)
    project.git("add", "large")
    project.git("commit", "-qm", "A large file")
    namespace.executor(agents=True)
    check = f"sha256sum large | grep {hashlib.sha256(data).hexdigest()} && seq 100000"
    project.start(agents={"shell": SHELL_AGENT}, agent="shell", check=check, max_attempts=1)
    project.wait(project.task("tr a b < large > changed"))
    assert (project.root / "changed").read_bytes() == data.replace(b"a", b"b")
    [log] = project.team.folder.glob("output/001/check*.log")
    assert log.read_text().split()[-100000:] == [str(number) for number in range(1, 100001)]


def test_a_pod_has_no_privileges_and_no_token(project, namespace):
    check = """set -ex; test "$(id -u)" = 1000 -a ! -e /var/run/secrets/kubernetes.io
        grep 'CapEff:.0*$' /proc/self/status; grep 'Seccomp:.2' /proc/self/status"""
    project.start(check=check, max_attempts=1).wait(project.task("touch work"))
    assert project.landed() == ["001"]


def test_an_agent_whose_stream_is_cut_goes_on_and_never_runs_twice(project, namespace, cluster):
    def turns_at_work(count):
        project.until(lambda: len(namespace.run_in(pod, "cat turns").split()) == count)
        return namespace.run_in(
            pod, "for pid in $(cat turns); do grep -ls . /proc/$pid/environ; done"
        ).split()

    namespace.executor(agents=True)
    project.start(agents={"acp": ACP_AGENT}, agent="acp", permissions="full", max_attempts=1)
    project.task(f"run echo $$ >> /work/turns; {HELD_CHECK}; touch work; {REPORT}")
    pod = namespace.pod_with("turns")
    cluster.stop("kube-apiserver")
    try:
        assert namespace.shows("refused")
    finally:
        cluster.start_api_server()
    assert len(turns_at_work(2)) == 1

    # Nobody is left to end the agent, as when its node does not notice the cut.
    namespace.run_in(pod, "kill -9 $(grep -ls '^class Rela[y]' /proc/[0-9]*/cmdline | cut -d/ -f3)")
    assert len(turns_at_work(3)) == 1
    namespace.run_in(pod, "touch go")
    project.wait()
    assert project.git("ls-files").split() == ["README.md", "work"]


def test_a_lost_node_lands_nothing_and_costs_no_attempt(project, namespace, cluster):
    project.start(check=HELD_CHECK, max_attempts=1).task("touch work")
    namespace.pod_with("runs")
    cluster.stop(QEMU)
    try:
        assert namespace.shows("Node is not ready")
        assert (project.landed(), "pod.sh" in project.log()) == ([], False)
    finally:
        cluster.start_guest()
    namespace.run_in(namespace.pod_with("runs"), "touch go")
    project.wait()
    assert (project.landed(), len(project.prompts("001-implementer"))) == (["001"], 1)
