"""A real Kubernetes control plane, as ordinary processes on loopback.

Its node is in the virtual machine that `guest/build` makes. Without a node, no pod starts.
"""

import json
import re
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from tests.support.project import AGENT, eventually

ROOT = Path(__file__).parents[2]
PROGRAMS = ROOT / ".tools/kubernetes/bin"
GUEST = ROOT / ".tools/guest"
QEMU = "qemu-system-x86_64"
IMAGE = "localhost/tools:1"
_namespaces = count()

# Each run of it counts itself in its pod, and waits there until the test lets it go.
HELD_CHECK = "echo >> /work/runs; until [ -e /work/go ]; do sleep 0.1; done"
REPORT = "printf '## Outcome\\nDone\\n' > .team/output/$CMUX_TEAM_ROLE.md"
SHELL_AGENT = {"command": ["sh", "-ec", 'eval "$(sed -n "s/^\\$ //p" "$0")"', "{prompt_file}"]}
ACP_AGENT = {"kind": "acp", "command": ["python3", "-c", AGENT.with_name("acp_agent.py").read_text()]}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Cluster:
    """It has two users: `admin`, and `team`, who has only the Role that the manual gives."""

    def __init__(self, folder, has_node):
        self.folder, self.has_node, self._port = folder, has_node, free_port()
        self.url = f"https://127.0.0.1:{self._port}"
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
        self._run("kube-scheduler", *common)
        if self.has_node:
            self._run("kube-controller-manager", *common)
            self.start_guest()
        else:  # no node sends heartbeats, so nothing may watch for them
            controllers = "job,garbagecollector,serviceaccount,resourcequota,ttl-after-finished"
            self._run("kube-controller-manager", *common, f"--controllers={controllers}")

    def start_guest(self):
        """It has two emulated cores and 2 GB, forgets what it writes, and can reach only the API server."""
        to_kubelet = "hostfwd=tcp:127.0.0.1:10250-:10250"
        to_api_server = f"guestfwd=tcp:10.0.2.100:6443-cmd:socat - TCP:127.0.0.1:{self._port}"
        self._run(
            shutil.which(QEMU),
            *("-accel", "tcg,tb-size=512", "-smp", "2", "-m", "2048", "-no-reboot"),
            *("-nodefaults", "-display", "none", "-serial", "file:guest.log", "-kernel", GUEST / "kernel"),
            *("-append", "root=/dev/nvme0n1 rw init=/init console=ttyS0 quiet panic=-1 CMUX_TEAM_GUEST=1"),
            *("-drive", f"id=disk,if=none,format=raw,snapshot=on,file={GUEST / 'disk'}"),
            *("-device", "nvme,drive=disk,serial=1"),
            *("-nic", f"user,model=virtio-net-pci,restrict=on,{to_kubelet},{to_api_server}"),
        )
        ready = ("wait", "node/localhost", "--for=condition=Ready", "--timeout=0")
        eventually(
            lambda: time.sleep(2) or self.kubectl(*ready, check=False),
            timeout=400,
            explain=lambda: (self.folder / "guest.log").read_text(errors="replace")[-5000:],
        )

    def start_api_server(self):
        self._run(
            "kube-apiserver",
            *(f"--etcd-servers={self._etcd}", f"--secure-port={self._port}"),
            *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"),
            *("--tls-cert-file=cert.pem", "--tls-private-key-file=key.pem"),
            *("--token-auth-file=tokens.csv", "--authorization-mode=RBAC"),
            *("--service-account-key-file=key.pem", "--service-account-signing-key-file=key.pem"),
            *("--service-account-issuer=https://localhost", "--service-cluster-ip-range=10.96.0.0/24"),
            "--kubelet-preferred-address-types=Hostname",
        )
        eventually(lambda: self.kubectl("get", "--raw=/readyz", check=False) == "ok", timeout=120)

    def stop(self, program):
        process = self._processes.pop(program)
        process.kill()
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
        name = Path(program).name
        with (self.folder / f"{name}.log").open("a") as log:
            self._processes[name] = subprocess.Popen(
                [PROGRAMS / program, *args], cwd=self.folder, stdout=log, stderr=log
            )


@contextmanager
def running_cluster(folder, *, has_node):
    cluster = Cluster(folder, has_node)
    try:
        cluster.start()
        yield cluster
    finally:
        cluster.close()
