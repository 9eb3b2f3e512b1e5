"""A real Kubernetes control plane, as ordinary processes on loopback. `stand_in_node.py` plays its node."""

import json
import re
import socket
import subprocess
import sys
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from tests.support.project import eventually

ROOT = Path(__file__).parents[2]
PROGRAMS = ROOT / ".tools/kubernetes/bin"
CONTROLLERS = "job,garbagecollector,serviceaccount,resourcequota,ttl-after-finished"
_namespaces = count()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Cluster:
    """It has two users: `admin`, and `team`, who has only the Role that the manual gives."""

    def __init__(self, folder):
        self.folder, self.url = folder, f"https://127.0.0.1:{free_port()}"
        self._etcd, self._processes = f"http://127.0.0.1:{free_port()}", {}
        (folder / "tokens.csv").write_text("admin,admin,1,system:masters\nteam,team,2\n")
        certificate = "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout key.pem -out cert.pem"
        subprocess.run(["openssl", *certificate.split()], cwd=folder, check=True, capture_output=True)
        for user in ("admin", "team"):
            config = {
                "apiVersion": "v1",
                "kind": "Config",
                "current-context": "test",
                "clusters": [
                    {"name": "test", "cluster": {"server": self.url, "insecure-skip-tls-verify": True}}
                ],
                "users": [{"name": user, "user": {"token": user}}],
                "contexts": [{"name": "test", "context": {"cluster": "test", "user": user}}],
            }
            (folder / f"{user}.json").write_text(json.dumps(config))

    def start(self):
        peers = f"--listen-peer-urls=http://127.0.0.1:{free_port()}"
        self._run(
            "etcd", f"--listen-client-urls={self._etcd}", f"--advertise-client-urls={self._etcd}", peers
        )
        self.start_api_server()
        common = ("--kubeconfig=admin.json", "--leader-elect=false", "--secure-port=0")
        self._run("kube-controller-manager", *common, f"--controllers={CONTROLLERS}")
        self._run("kube-scheduler", *common)
        self._run(sys.executable, str(Path(__file__).with_name("stand_in_node.py")), self.url)

    def start_api_server(self):
        self._run(
            "kube-apiserver",
            *(f"--etcd-servers={self._etcd}", f"--secure-port={self.url.rpartition(':')[2]}"),
            *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"),
            *("--tls-cert-file=cert.pem", "--tls-private-key-file=key.pem"),
            *("--token-auth-file=tokens.csv", "--authorization-mode=RBAC"),
            *("--service-account-key-file=key.pem", "--service-account-signing-key-file=key.pem"),
            *("--service-account-issuer=https://localhost", "--service-cluster-ip-range=10.96.0.0/24"),
            *(
                "--disable-admission-plugins=TaintNodesByCondition",
                "--kubelet-preferred-address-types=Hostname",
            ),
            "--feature-gates=TranslateStreamCloseWebsocketRequests=false",  # the stand-in has no SPDY
        )
        eventually(lambda: self.kubectl("get", "--raw=/readyz", check=False) == "ok", timeout=120)

    def stop(self, program):
        process = self._processes.pop(program)
        process.terminate() if program == sys.executable else process.kill()
        process.wait()

    def close(self):
        for program in reversed(list(self._processes)):
            self.stop(program)

    def kubectl(self, *args, stdin="", check=True):
        command = [PROGRAMS / "kubectl", "--kubeconfig=admin.json", "--cache-dir=cache", *args]
        done = subprocess.run(command, cwd=self.folder, input=stdin, text=True, capture_output=True)
        assert not (check and done.returncode), done.stderr
        return done.stdout

    def new_namespace(self):
        """It enforces the `restricted` Pod Security level."""
        name = f"team-{next(_namespaces)}"
        metadata = {"name": name, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
        namespace = json.dumps({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        role = re.search(
            r"```yaml\n(apiVersion: rbac.*?)```", (ROOT / "docs/kubernetes.md").read_text(), re.S
        )[1]
        self.kubectl("create", "-f", "-", stdin=namespace)
        self.kubectl("-n", name, "create", "-f", "-", stdin=role)
        self.kubectl("-n", name, "create", "rolebinding", "team", "--role=cmux-team", "--user=team")
        eventually(lambda: self.kubectl("-n", name, "get", "serviceaccounts", "-o", "name"))
        return name

    def _run(self, program, *args):
        with (self.folder / f"{Path(program).name}.log").open("a") as log:
            self._processes[program] = subprocess.Popen(
                [PROGRAMS / program, *args], cwd=self.folder, stdout=log, stderr=log
            )


@contextmanager
def running_cluster(folder):
    cluster = Cluster(folder)
    try:
        cluster.start()
        yield cluster
    finally:
        cluster.close()
