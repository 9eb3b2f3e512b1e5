"""A cluster for each test file, and a namespace for each test."""

import json
import os
import socket

import pytest

from tests.support.cluster import IMAGE, PROGRAMS, running_cluster


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, request):
    has_node = request.node.get_closest_marker("node") is not None
    if has_node and not request.config.getoption("--node"):
        pytest.skip("needs `make test-cluster`")
    if [name for _, name in socket.if_nameindex()] != ["lo"] or not PROGRAMS.exists():
        (pytest.fail if has_node else pytest.skip)("needs `make`, with micromamba, on Linux with namespaces")
    with running_cluster(tmp_path_factory.mktemp("cluster"), has_node=has_node) as running:
        yield running


class Namespace:
    def __init__(self, cluster, project):
        self.cluster, self.project, self.name = cluster, project, cluster.new_namespace()
        self.executor()

    def executor(self, **more):
        self.project.configure(executor={"kind": "kubernetes", "image": IMAGE, "namespace": self.name} | more)

    def template(self, text, **more):
        self.project.write({".team/pod.yaml": text})
        self.executor(pod_template=".team/pod.yaml", **more)

    def kubectl(self, *args, **options):
        return self.cluster.kubectl("-n", self.name, *args, **options)

    def items(self, kinds):
        return json.loads(self.kubectl("get", kinds, "-o", "json"))["items"]

    def pod_names(self):
        """Of those that nobody has deleted."""
        pods = (pod["metadata"] for pod in self.items("pods"))
        return [pod["name"] for pod in pods if "deletionTimestamp" not in pod]

    def run_in(self, pod, script):
        return self.kubectl("exec", pod, "--", "sh", "-c", f"cd /work && {script}", check=False)

    def pods_with(self, file):
        """The names of the running pods that have this file under /work."""
        return [pod for pod in self.pod_names() if self.run_in(pod, f"ls {file}")]

    def pod_with(self, file):
        """Waits for one."""
        return self.project.until(lambda: self.pods_with(file))[0]

    def let_land(self, tasks):
        """Lets every HELD_CHECK go, until these tasks have landed."""

        def have_landed():
            for pod in self.pods_with("runs"):
                self.run_in(pod, "touch go")
            return sorted(self.project.landed()) == tasks

        self.project.until(have_landed)

    def evict(self, pod):
        """As `kubectl drain` does."""
        eviction = json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}})
        self.cluster.kubectl(
            "create", f"--raw=/api/v1/namespaces/{self.name}/pods/{pod}/eviction", "-f-", stdin=eviction
        )

    def shows(self, words):
        """Waits for them under attention."""
        return self.project.until(lambda: words in self.project.attention("executor")["reason"])

    def becomes_empty(self):
        return self.project.until(lambda: not self.items("jobs,pods"))


@pytest.fixture
def namespace(cluster, project, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(cluster.folder / "team.json"))
    monkeypatch.setenv("PATH", str(PROGRAMS), prepend=os.pathsep)
    monkeypatch.setenv("USERS_SECRET", "not for pods")
    if cluster.has_node:  # it is emulated, and so several times slower
        project.patience *= 3
    namespace = Namespace(cluster, project)
    yield namespace
    if cluster.has_node:
        project.close()
        assert namespace.becomes_empty()
