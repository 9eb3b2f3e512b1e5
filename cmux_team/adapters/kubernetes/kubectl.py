"""Runs `kubectl` in the team's context and namespace."""

import re
import subprocess
from tempfile import TemporaryFile
from typing import IO

import anyio
from anyio import to_thread

from cmux_team.adapters.kubernetes.kubeconfig import Kubeconfig
from cmux_team.errors import ExecutorError
from cmux_team.model.settings import ExecutorSettings
from cmux_team.model.text import last_lines, one_line
from cmux_team.store.team import Team

MAX_REPLY_BYTES = 512 * 1024 * 1024
TIMEOUT = 30.0


class Kubectl:
    def __init__(self, team: Team, settings: ExecutorSettings) -> None:
        self._kubeconfig = Kubeconfig(team, settings.context or "")
        self._chosen = {"namespace": settings.namespace} if settings.namespace else {}

    @property
    def argv(self) -> list[str]:
        """Ask anew for each call. It blocks, and raises if kubectl's settings now lead elsewhere."""
        target = self._kubeconfig.target()
        variables = (f"{name}={value}" for name, value in target.variables.items())
        options = (f"--{name}={value}" for name, value in (target.options | self._chosen).items())
        return ["env", *variables, "kubectl", *options]

    async def __call__(self, *args: str, stdin: bytes | IO[bytes] = b"", seconds: float = TIMEOUT) -> bytes:
        """Its output. Any failure is an `ExecutorError`, with kubectl's own words."""
        with TemporaryFile() as source, TemporaryFile() as errors:
            if isinstance(stdin, bytes):
                source.write(stdin)
            (given := source if isinstance(stdin, bytes) else stdin).seek(0)
            try:
                with anyio.fail_after(seconds):
                    code, output = await self._run(args, given, errors)
            except TimeoutError:
                raise ExecutorError(
                    f"The cluster did not answer `kubectl {args[0]}` in {seconds:g} s."
                ) from None
            if code:
                errors.seek(0)
                said = _reason(errors.read(100_000).decode(errors="replace"))
                raise ExecutorError(f"`kubectl {args[0]}` failed: {said}")
            return output

    async def _run(self, args: tuple[str, ...], stdin: IO[bytes], stderr: IO[bytes]) -> tuple[int, bytes]:
        argv = await to_thread.run_sync(lambda: self.argv)
        process = await anyio.open_process([*argv, *args], stdin=stdin, stdout=subprocess.PIPE, stderr=stderr)
        output = bytearray()
        async with process:
            assert process.stdout
            async for chunk in process.stdout:
                output += chunk
                if len(output) > MAX_REPLY_BYTES:
                    process.kill()
                    raise ExecutorError(f"A pod sent over {MAX_REPLY_BYTES // 2**20} MB at once.")
            return await process.wait(), bytes(output)


def _reason(errors: str) -> str:
    """kubectl's last words, without what would hide them."""
    said = last_lines(re.sub(r"\?command=[^\s\"]*", "", errors), 3)  # the URL of `exec` holds all of pod.sh
    # Lines such as `E1229 04:10:07 memcache.go` are its log, and differ each time.
    lines = [line for line in said.splitlines() if not line[1:5].isdecimal()] or [said]
    return one_line(" ".join(dict.fromkeys(lines)), 600)
