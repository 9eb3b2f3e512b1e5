"""Whatever the user does with kubectl's settings in mid-run, calls go where they went at `start`."""

import json
import os
import subprocess
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import anyio
import pytest

from cmux_team.adapters.kubernetes.kubectl import Kubectl
from cmux_team.errors import ExecutorError
from cmux_team.store.settings import load_settings
from tests.support.cluster import PROGRAMS

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not PROGRAMS.exists(), reason="needs `make test-slow`, with micromamba"),
]

DISCOVERY = {
    "/api": {"versions": ["v1"]},
    "/apis": {"groups": []},
    "/api/v1": {
        "groupVersion": "v1",
        "resources": [{"name": "pods", "namespaced": True, "kind": "Pod", "verbs": ["list"]}],
    },
}


class ApiServer(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.path.partition("?")[0]
        self.server.paths.append(path)
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(DISCOVERY.get(path, {"kind": "PodList", "apiVersion": "v1"})).encode())

    def log_message(self, *_):
        pass


def config(*args):
    subprocess.run(["kubectl", "config", *args], check=True, capture_output=True)


@pytest.fixture
def servers(project, home, monkeypatch):
    """Two clusters, of which `dev` is the current one."""
    monkeypatch.setenv("PATH", str(PROGRAMS), prepend=os.pathsep)
    project.configure(executor={"kind": "kubernetes", "image": "image"})
    made, settings = {}, {"current-context": "dev", "clusters": [], "contexts": []}
    with ExitStack() as stack:
        for name in ("dev", "prod"):
            made[name] = server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), ApiServer))
            server.paths, server.url = [], f"http://127.0.0.1:{server.server_port}"
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
            stack.callback(server.shutdown)
            settings["clusters"].append({"name": name, "cluster": {"server": server.url}})
            settings["contexts"].append({"name": name, "context": {"cluster": name, "namespace": "ci"}})
        (home / ".kube").mkdir()
        (home / ".kube/config").write_text(json.dumps(settings))
        yield made
        project.close()


def open_kubectl(project):
    return Kubectl(project.team, load_settings(project.team).executor)


def where(kubectl, servers):
    """The cluster and namespace that a call reaches."""
    for server in servers.values():
        server.paths.clear()
    anyio.run(kubectl, "get", "pods")
    [reached] = [f"{name}/{each.paths[-1].split('/')[-2]}" for name, each in servers.items() if each.paths]
    return reached


def test_context_and_namespace_hold_from_start_to_stop(project, servers, home):
    project.start()
    config("set-context", "dev", "--namespace=live", "--cluster=prod")
    config("use-context", "prod")
    config("set-credentials", "someone", "--token=dummy")
    assert where(open_kubectl(project), servers) == "dev/ci"

    (other := home / "other").write_text((home / ".kube/config").read_text().replace("dev", "old"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUBECONFIG", str(other))
        project.start()
        assert where(open_kubectl(project), servers) == "dev/ci"
        project.run("stop")
    assert servers["prod"].paths == []
    assert where(open_kubectl(project.start()), servers) == "prod/ci"


def test_nothing_is_sent_while_the_cluster_leads_elsewhere(project, servers, home):
    kubectl, prod = open_kubectl(project.start()), servers["prod"].url
    before = (home / ".kube/config").read_text()
    default = {"command": "get", "options": [{"name": "server", "default": prod}]}
    kuberc = {"apiVersion": "kubectl.config.k8s.io/v1beta1", "kind": "Preference", "defaults": [default]}
    for redirect in (
        lambda: config("set-cluster", "dev", f"--server={prod}"),
        lambda: config("set-cluster", "dev", f"--proxy-url={prod}"),
        lambda: (home / ".kube/kuberc").write_text(json.dumps(kuberc)),
    ):
        assert where(kubectl, servers) == "dev/ci"
        redirect()
        with pytest.raises(ExecutorError, match="has changed since the team started"):
            where(kubectl, servers)
        assert servers["prod"].paths == []
        (home / ".kube/config").write_text(before)


def test_team_json_still_chooses(project, servers):
    project.start()
    project.configure(
        executor={"kind": "kubernetes", "image": "image", "context": "prod", "namespace": "mine"}
    )
    assert where(open_kubectl(project), servers) == "prod/mine"


def test_a_team_that_is_not_running_follows_kubectl(project, servers):
    assert where(open_kubectl(project), servers) == "dev/ci"
    config("use-context", "prod")
    assert where(open_kubectl(project), servers) == "prod/ci"
