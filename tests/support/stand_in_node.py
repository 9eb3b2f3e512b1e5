"""Stands in for a Kubernetes node: reports its pods' status, and serves `exec` to the API server.

A pod is a folder, and each command is a process under bubblewrap. It sees that folder as /work, the
machine's /usr as its image, and no network. The image `localhost/missing` cannot be pulled. Limits
are not enforced.
"""

import asyncio
import json
import signal
import ssl
import sys
from contextlib import suppress
from pathlib import Path

import aiohttp
from aiohttp import web

from cmux_team.system.process_tree import TAG_VARIABLE, kill_tagged

NAME = "localhost"
STDIN, STDOUT, STDERR, STATUS, CLOSE = 0, 1, 2, 3, 255
running = {}  # by uid: the pod, and its main process


def tag(uid=""):
    return f"stand-in{Path.cwd()}/{uid}"


def folder_of(pod):
    return Path.cwd() / "pods" / pod["metadata"]["uid"]


async def spawn(pod, command, **streams):
    folder_of(pod).mkdir(parents=True, exist_ok=True)
    system = [
        word for path in ("/usr", "/etc", "/bin", "/lib", "/lib64") for word in ("--ro-bind-try", path, path)
    ]
    own = [
        "--dev",
        "/dev",
        "--tmpfs",
        "/tmp",
        "--bind",
        folder_of(pod),
        "/work",
        "--unshare-net",
        "--chdir",
        "/",
    ]
    env = {each["name"]: each.get("value", "") for each in pod["spec"]["containers"][0].get("env", ())}
    env |= {"PATH": "/usr/bin:/bin", TAG_VARIABLE: tag(pod["metadata"]["uid"])}
    return await asyncio.create_subprocess_exec("bwrap", *system, *own, *command, env=env, **streams)


async def serve_exec(request):
    [pod] = (pod for pod, _ in running.values() if pod["metadata"]["name"] == request.match_info["pod"])
    stream = web.WebSocketResponse(protocols=["v5.channel.k8s.io"], max_msg_size=0)
    await stream.prepare(request)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
    process = await spawn(pod, request.query.getall("command"), **pipes)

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
    uid, container = pod["metadata"]["uid"], pod["spec"]["containers"][0]
    is_deleted = "deletionTimestamp" in pod["metadata"]
    if is_deleted or (uid in running and running[uid][1].returncode is not None):
        if running.pop(uid, None):
            await report(api, pod, "Failed", {"terminated": {"exitCode": 137, "reason": "Error"}})
            await asyncio.to_thread(kill_tagged, tag(uid))
        if is_deleted:
            await api.delete(path_of(pod), params={"gracePeriodSeconds": "0"})
    elif pod["status"]["phase"] == "Pending" and container["image"] == "localhost/missing":
        waiting = {"reason": "ErrImagePull", "message": 'failed to pull and unpack image "localhost/missing"'}
        await report(api, pod, "Pending", {"waiting": waiting})
    elif pod["status"]["phase"] == "Pending":
        if uid not in running:
            running[uid] = pod, await spawn(pod, container["command"])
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
                for uid in running.keys() - {pod["metadata"]["uid"] for pod in pods}:
                    del running[uid]
                    await asyncio.to_thread(kill_tagged, tag(uid))
            await asyncio.sleep(0.1)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        asyncio.run(main(sys.argv[1]))
    finally:
        kill_tagged(tag())
