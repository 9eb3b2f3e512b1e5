"""What only a real kubelet and container runtime can show."""

import hashlib
import random

import pytest

from tests.support.cluster import ACP_AGENT, HELD_CHECK, QEMU, REPORT, SHELL_AGENT
from tests.support.messages_api import MessagesApi

pytestmark = pytest.mark.real_node


def test_a_check_that_runs_out_of_memory_is_the_works_fault(project, namespace):
    project.start(check="if [ -e work ]; then tail /dev/zero; fi", check_memory_mb=64, max_attempts=1)
    project.task("touch work")
    assert "OOMKilled" in project.attention("aborted")["reason"]
    assert "executor" not in project.log()


def test_a_pod_that_its_node_evicts_costs_no_attempt(project, namespace):
    namespace.template("spec: {containers: [{resources: {limits: {ephemeral-storage: 5Mi}}}]}")
    project.start(check=f"head -c 9M /dev/zero > /work/large; {HELD_CHECK}", max_attempts=1).task(
        "touch work"
    )
    assert namespace.shows("ephemeral local storage")
    assert project.landed() == []

    namespace.executor()
    project.configure(check="true")
    project.wait()
    assert (project.landed(), len(project.prompts("001-implementer"))) == (["001"], 1)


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


def test_a_pod_has_no_privileges_no_token_and_no_route_to_this_machine(project, namespace):
    api = MessagesApi()
    port = api.url.rpartition(":")[2]
    reach = "import socket, sys; socket.create_connection((sys.argv[1], sys.argv[2]), 3)"
    project.start(
        check=f"""set -ex; test "$(id -u)" = 1000 -a ! -e /var/run/secrets/kubernetes.io
            grep 'CapEff:.0*$' /proc/self/status; grep 'Seccomp:.2' /proc/self/status
            if python3 -c '{reach}' 127.0.0.1 {port}; then exit 1; fi""",
        max_attempts=1,
    )
    project.wait(project.task("touch work"))
    api.close()
    assert project.landed() == ["001"]


def test_an_agent_whose_stream_is_cut_is_not_left_at_work_beside_its_successor(project, namespace, cluster):
    namespace.executor(agents=True)
    project.start(agents={"acp": ACP_AGENT}, agent="acp", permissions="full", max_attempts=1)
    project.task(
        f"run echo $$ >> /work/turns; until [ -e /work/go ]; do sleep 0.5; done; touch work; {REPORT}"
    )
    pod = namespace.pod_with("turns")
    cluster.stop("kube-apiserver")
    try:
        project.attention("executor")
    finally:
        cluster.start_api_server()
    project.until(lambda: len(namespace.run_in(pod, "cat turns").split()) == 2)
    alive = namespace.run_in(pod, 'for pid in $(cat turns); do [ ! -e /proc/$pid ] || echo "$pid"; done')
    assert len(alive.split()) == 1
    namespace.run_in(pod, "touch go")
    project.wait()
    assert project.git("ls-files").split() == ["README.md", "work"]


def test_a_lost_node_lands_nothing_and_costs_no_attempt(project, namespace, cluster):
    project.start(check=HELD_CHECK, max_attempts=1).task("touch work")
    first = namespace.pod_with("runs")
    cluster.stop(QEMU)
    try:
        assert namespace.shows("node")
        assert project.landed() == []
    finally:
        cluster.start_guest()
    project.until(lambda: first not in namespace.pod_names())
    namespace.run_in(namespace.pod_with("runs"), "touch go")
    project.wait()
    assert (project.landed(), len(project.prompts("001-implementer"))) == (["001"], 1)
