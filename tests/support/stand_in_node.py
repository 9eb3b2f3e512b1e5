"""Stands in for a Kubernetes node: reports its pods' status, and serves `exec` to the API server.

A pod is a bubblewrap sandbox, with its own processes and its own loopback network. It sees one folder as
/work, and the machine's /usr as its image. The image `localhost/missing` cannot be pulled. Limits are not
enforced.
"""

import asyncio
import json
import ssl
import sys
from asyncio.subprocess import PIPE
from contextlib import suppress
from pathlib import Path

import aiohttp
import psutil
from aiohttp import web

NAME = "localhost"
STDIN, STDOUT, STDERR, STATUS, CLOSE = 0, 1, 2, 3, 255
WITHOUT_PRIVILEGES = ("setpriv", "--no-new-privs", "--inh-caps=-all", "--bounding-set=-all")
running = {}  # the sandboxes, by their pod's name


class Sandbox:
    async def start(self, pod):
        [container] = pod["spec"]["containers"]
        self._env = {each["name"]: each.get("value", "") for each in container["env"]}
        self._env["PATH"] = "/usr/bin:/bin"
        (folder := Path.cwd() / "pods" / pod["metadata"]["uid"]).mkdir(parents=True)
        image = ("/usr", "/etc", "/bin", "/lib", "/lib64")
        self._bwrap = await asyncio.create_subprocess_exec(
            *("bwrap", "--unshare-net", "--unshare-pid", "--die-with-parent", "--new-session"),
            *(word for path in image for word in ("--ro-bind-try", path, path)),
            *("--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp", "--bind", folder, "/work"),
            *("--chdir", "/", "sh", "-c", 'echo ready; exec "$@" >&2', "sh", *container["command"]),
            env=self._env,
            stdout=PIPE,
        )
        assert await self._bwrap.stdout.readline() == b"ready\n"
        [self._first_process] = psutil.Process(self._bwrap.pid).children()
        return self

    async def exec(self, command):
        enter = ("nsenter", f"--target={self._first_process.pid}", "--mount", "--net", "--pid")
        return await asyncio.create_subprocess_exec(
            *enter, *WITHOUT_PRIVILEGES, *command, env=self._env, stdin=PIPE, stdout=PIPE, stderr=PIPE
        )

    def has_ended(self):
        return self._bwrap.returncode is not None

    def kill(self):
        """The kernel ends all its other processes with the first one."""
        with suppress(psutil.NoSuchProcess):
            self._first_process.kill()


async def serve_exec(request):
    sandbox = running[request.match_info["pod"]]
    stream = web.WebSocketResponse(protocols=["v5.channel.k8s.io"], max_msg_size=0)
    await stream.prepare(request)
    process = await sandbox.exec(request.query.getall("command"))

    async def take_input():
        with suppress(ConnectionError):
            async for message in stream:
                if message.data[0] == CLOSE:
                    process.stdin.close()
                elif message.data[0] == STDIN:
                    process.stdin.write(message.data[1:])
                    await process.stdin.drain()
        process.stdin.close()

    async def pass_on(output, channel):
        while data := await output.read(32768):
            await stream.send_bytes(bytes([channel]) + data)

    reader = asyncio.create_task(take_input())
    with suppress(ConnectionError):
        await asyncio.gather(pass_on(process.stdout, STDOUT), pass_on(process.stderr, STDERR))
        causes = [{"reason": "ExitCode", "message": str(await process.wait() % 256)}]
        failure = {"status": "Failure", "reason": "NonZeroExitCode", "details": {"causes": causes}}
        status = failure if process.returncode else {"status": "Success"}
        await stream.send_bytes(bytes([STATUS]) + json.dumps(status).encode())
        await stream.close()
    await reader
    return stream


async def report(api, pod, phase, state):
    container = pod["spec"]["containers"][0]
    about = {"name": container["name"], "image": container["image"], "imageID": "", "restartCount": 0}
    status = {"phase": phase, "containerStatuses": [about | {"ready": "running" in state, "state": state}]}
    headers = {"Content-Type": "application/merge-patch+json"}
    await api.patch(f"{path_of(pod)}/status", data=json.dumps({"status": status}), headers=headers)


def path_of(pod):
    return "/api/v1/namespaces/{namespace}/pods/{name}".format(**pod["metadata"])


async def follow_pod(api, pod):
    name, container = pod["metadata"]["name"], pod["spec"]["containers"][0]
    is_deleted = "deletionTimestamp" in pod["metadata"]
    if is_deleted or (name in running and running[name].has_ended()):
        if name in running:
            running.pop(name).kill()
            await report(api, pod, "Failed", {"terminated": {"exitCode": 137, "reason": "Error"}})
        if is_deleted:
            await api.delete(path_of(pod), params={"gracePeriodSeconds": "0"})
    elif pod["status"]["phase"] == "Pending" and container["image"] == "localhost/missing":
        waiting = {"reason": "ErrImagePull", "message": 'failed to pull and unpack image "localhost/missing"'}
        await report(api, pod, "Pending", {"waiting": waiting})
    elif pod["status"]["phase"] == "Pending":
        if name not in running:
            running[name] = await Sandbox().start(pod)
        await report(api, pod, "Running", {"running": {}})


async def main(url):
    app, context = web.Application(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    app.router.add_get("/exec/{namespace}/{pod}/{container}", serve_exec)
    context.load_cert_chain("cert.pem", "key.pem")
    await (runner := web.AppRunner(app, max_line_size=65536)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
    room = {"cpu": "64", "memory": "64Gi", "pods": "110"}
    status = {
        "capacity": room,
        "allocatable": room,
        "conditions": [{"type": "Ready", "status": "True"}],
        "addresses": [{"type": "Hostname", "address": NAME}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": runner.addresses[0][1]}},
    }
    connector, headers = aiohttp.TCPConnector(ssl=False), {"Authorization": "Bearer admin"}
    async with aiohttp.ClientSession(url, connector=connector, headers=headers) as api:
        await api.post("/api/v1/nodes", json={"metadata": {"name": NAME}, "status": status})
        while True:
            with suppress(aiohttp.ClientError, KeyError):  # the API server is stopped
                listing = await api.get("/api/v1/pods", params={"fieldSelector": f"spec.nodeName={NAME}"})
                pods = (await listing.json())["items"]
                for pod in pods:
                    await follow_pod(api, pod)
                for name in running.keys() - {pod["metadata"]["name"] for pod in pods}:
                    running.pop(name).kill()
            await asyncio.sleep(0.1)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
