"""Stands in on this machine for an agent that runs in a pod. To its pane or its ACP client, it is the agent.

It is the other end of `relay.py`, and exchanges the workspace before and after every turn.
"""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import anyio
import msgspec
from anyio import to_thread
from anyio.abc import ByteStream, Process, TaskGroup
from anyio.streams.buffered import BufferedByteReceiveStream

from cmux_team.adapters.environment import CLI
from cmux_team.adapters.kubernetes import relay
from cmux_team.adapters.kubernetes.cluster import Cluster, OutOfMemory
from cmux_team.adapters.kubernetes.launching import BridgePlan
from cmux_team.adapters.kubernetes.pod import Pod
from cmux_team.adapters.kubernetes.relay import STDERR, STDOUT, decode_frame, encode_frame
from cmux_team.adapters.kubernetes.workspace import PodWorkspace
from cmux_team.errors import ExecutorError, TeamError
from cmux_team.model.agent import AgentEvent, Copy, EventType
from cmux_team.model.permissions import IN_POD_VARIABLE
from cmux_team.store.inbox import publish_event
from cmux_team.store.runs import read_run
from cmux_team.store.settings import live_settings
from cmux_team.store.team import Team
from cmux_team.system.waiting import run_until_interrupted

MAX_LINE = 64 * 1024 * 1024
MAX_CHANNELS = 64
# None of these runs a program or writes outside `.team/`.
COMMANDS = (
    *("create-task", "update-task", "close-task", "answer", "tasks", "show-task", "await-task"),
    *("spawn-agent", "await-agent", "send-agent", "kill-agent", "agents"),
    *("status", "diff", "trace", "cost", "artifacts"),
)


class Bridge:
    def __init__(self, plan: BridgePlan, group: TaskGroup) -> None:
        self._plan, self._group, team = plan, group, Team(Path(plan.root))
        settings, run = live_settings(team).settings, read_run(team, plan.agent_id.partition("-")[0])
        assert run
        self._workspace = PodWorkspace(team, settings, run, plan.copy)
        self._cluster = Cluster(team, settings.executor)
        self._pod = Pod(self._cluster.kubectl, self._workspace.pod_name)
        self._sending = anyio.Lock()
        self._connections: dict[int, ByteStream] = {}
        self._commands: dict[int, bytearray] = {}  # what has come of each so far
        self._running_commands: dict[int, anyio.CancelScope] = {}
        self._unfinished_line = bytearray()
        self._open_turns: set[str] = set()

    async def run(self) -> int:
        """The agent's exit code. Raises `TeamError` if the pod or the stream is lost."""
        source = await anyio.Path(relay.__file__).read_text(encoding="utf-8")
        argv = [*self._cluster.kubectl.argv, *self._pod.exec_args("python3", "-c", source)]
        self._stream: Process = await anyio.open_process(argv, stderr=None)
        assert self._stream.stdout
        frames = BufferedByteReceiveStream(self._stream.stdout)
        try:
            await self._write(json.dumps(self._plan.remote).encode() + b"\n")
            if self._plan.speaks_acp:
                self._group.start_soon(self._pass_on_requests)
            while True:
                with anyio.fail_after(relay.SILENCE_SECONDS):
                    kind, channel, data = decode_frame(await frames.receive_until(b"\n", MAX_LINE))
                if kind == "exit":
                    await self._workspace.fetch(self._pod)
                    return int(data)
                await self._take_frame(kind, channel, data)
        except (anyio.IncompleteRead, anyio.DelimiterNotFound, TimeoutError, ValueError, TypeError):
            cause = await self._cluster.explain(self._pod, ExecutorError("The stream from its pod ended."))
            if not isinstance(cause, OutOfMemory):
                raise cause from None
            print(f"It {cause}.", file=sys.stderr, flush=True)  # a new pod would meet the same end
            return -signal.SIGKILL
        finally:
            with suppress(ProcessLookupError):
                self._stream.kill()

    async def _take_frame(self, kind: str, channel: int, data: bytes) -> None:
        if kind in ("model", "command"):
            await self._open_channel(kind, channel)
        elif kind == "close":
            await self._close_channel(channel)
        elif channel == STDOUT and self._plan.speaks_acp:
            await self._pass_on_replies(data)
        elif channel in (STDOUT, STDERR):
            _print(data, to_stderr=channel == STDERR)
        elif channel in self._connections:
            with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                await self._connections[channel].send(data)
        elif (request := self._commands.get(channel)) is not None:
            request += data[: MAX_LINE - len(request)]
            if data.endswith(b"\n"):
                send = partial(self._send, channel)
                self._running_commands[channel] = scope = anyio.CancelScope()
                self._group.start_soon(answer_command, bytes(request), send, scope)

    async def _send(self, channel: int, data: bytes) -> None:
        await self._write(encode_frame("data", channel, data))

    async def _write(self, data: bytes) -> None:
        assert self._stream.stdin
        async with self._sending:
            with suppress(anyio.BrokenResourceError, OSError):  # `run` sees the end of the stream
                await self._stream.stdin.send(data)

    # ACP. A turn is one `session/prompt` and its reply.

    async def _pass_on_requests(self) -> None:
        while line := await to_thread.run_sync(sys.stdin.buffer.readline, abandon_on_cancel=True):
            if (message := _parse(line)).get("method") == "session/prompt":
                self._open_turns.add(str(message["id"]))
                await self._workspace.send(self._pod)
            await self._write(encode_frame("data", STDOUT, line))

    async def _pass_on_replies(self, data: bytes) -> None:
        self._unfinished_line += data
        if b"\n" not in data and len(self._unfinished_line) < MAX_LINE:
            return
        *lines, self._unfinished_line = self._unfinished_line.split(b"\n")
        if not lines:
            raise ValueError("too long a line")
        for line in lines:
            message = _parse(bytes(line))
            if "method" not in message and str(message.get("id")) in self._open_turns:
                self._open_turns.remove(str(message["id"]))
                await self._workspace.fetch(self._pod)
            _print(bytes(line) + b"\n", to_stderr=False)

    # The agent's connections. Only the team's proxy and the listed commands can be reached.

    async def _open_channel(self, kind: str, channel: int) -> None:
        host, _, port = self._plan.remote["proxy"].partition(":")
        if len(self._connections) + len(self._commands) >= MAX_CHANNELS:
            await self._write(encode_frame("close", channel))
        elif kind == "command":
            self._commands[channel] = bytearray()
        else:
            try:
                self._connections[channel] = await anyio.connect_tcp(host, int(port))
                self._group.start_soon(self._pass_on_response, channel, self._connections[channel])
            except OSError:
                await self._write(encode_frame("close", channel))

    async def _close_channel(self, channel: int) -> None:
        self._commands.pop(channel, None)
        if scope := self._running_commands.pop(channel, None):
            scope.cancel()
        if connection := self._connections.pop(channel, None):
            await connection.aclose()

    async def _pass_on_response(self, channel: int, connection: ByteStream) -> None:
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for data in connection:
                await self._send(channel, data)
        await self._write(encode_frame("close", channel))


async def answer_command(
    request: bytes, send: Callable[[bytes], Awaitable[None]], scope: anyio.CancelScope
) -> None:
    """Run a command that came from the pod. Send pings until it ends, and always send a reply."""

    async def ping() -> None:
        while True:
            await anyio.sleep(relay.PING_SECONDS)
            await send(b" ")

    with scope:
        try:
            reply = await run_until_interrupted(partial(_run_command, request), ping)
        except (TeamError, msgspec.DecodeError, ValueError, OSError) as error:
            reply = (1, "", f"Error: {error}\n")
        await send(json.dumps(reply).encode() + b"\n")


async def _run_command(request: bytes) -> tuple[int, str, str]:
    if not request.endswith(b"\n"):
        raise TeamError(f"In a pod, a command and its input are limited to {MAX_LINE // 2**20} MB.")
    words, text = msgspec.json.decode(request, type=tuple[list[str], str])
    if not words or words[0] not in COMMANDS:
        raise TeamError(f"In a pod, cmux-team has only these commands: {', '.join(COMMANDS)}.")
    env, stdin = os.environ | {IN_POD_VARIABLE: "1"}, None if text else subprocess.DEVNULL
    done = await anyio.run_process(
        [*CLI, *words], input=text.encode() or None, stdin=stdin, env=env, check=False
    )
    return done.returncode, done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace")


def _parse(line: bytes) -> dict[str, Any]:
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(line, type=dict[str, Any])
    return {}


def _print(data: bytes, *, to_stderr: bool) -> None:
    stream = sys.stderr if to_stderr else sys.stdout
    stream.buffer.write(data)
    stream.buffer.flush()


async def main(plan: BridgePlan) -> None:
    # We keep the worktree for the manager, so our git must not get the refs that a Verifier has to itself.
    if plan.copy is Copy.VERIFY:
        os.environ.pop("CMUX_TEAM_ROLE", None)
    try:
        async with anyio.create_task_group() as group:
            code = await Bridge(plan, group).run()
            os._exit(code if code >= 0 else 128 - code)  # a thread still reads stdin
    except* TeamError as errors:
        print(reason := str(errors.exceptions[0]), file=sys.stderr, flush=True)
    # As when a pane is lost: the manager ends this process, and launches the agent again at no cost.
    publish_event(
        Team(Path(plan.root)), plan.agent_id, AgentEvent(EventType.LOST, reason), launch=plan.launch
    )
    await anyio.sleep_forever()


if __name__ == "__main__":
    anyio.run(main, msgspec.json.decode(Path(sys.argv[1]).read_bytes(), type=BridgePlan))
