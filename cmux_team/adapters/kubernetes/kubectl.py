"""Runs `kubectl` in the team's context and namespace."""

import re
import subprocess
from tempfile import TemporaryFile
from typing import IO

import anyio

from cmux_team.errors import ExecutorError
from cmux_team.model.settings import ExecutorSettings
from cmux_team.model.text import last_lines, one_line

MAX_REPLY_BYTES = 512 * 1024 * 1024
TIMEOUT = 30.0


class Kubectl:
    def __init__(self, settings: ExecutorSettings) -> None:
        chosen = {"context": settings.context, "namespace": settings.namespace}
        self.argv = ["kubectl", *(f"--{name}={value}" for name, value in chosen.items() if value)]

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
        try:
            process = await anyio.open_process(
                [*self.argv, *args], stdin=stdin, stdout=subprocess.PIPE, stderr=stderr
            )
        except FileNotFoundError:
            raise ExecutorError(
                'kubectl is not installed. Install it, or remove "executor" from team.json.'
            ) from None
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
