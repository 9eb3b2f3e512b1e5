"""A running pod of ours: calls the verbs of `pod.sh` in it, and runs the project's commands there."""

import io
import shlex
import tarfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from anyio import to_thread

from cmux_team.adapters.kubernetes.kubectl import Kubectl
from cmux_team.adapters.kubernetes.launching import WORKSPACE
from cmux_team.adapters.kubernetes.manifest import CONTAINER
from cmux_team.adapters.shell import MAX_OUTPUT, MB, command_log, tidy_log
from cmux_team.errors import ExecutorError
from cmux_team.model.job import CommandResult, Step
from cmux_team.model.run import Run
from cmux_team.model.text import how_it_ended
from cmux_team.store.live import LiveTeam

CALL_SECONDS = 60.0
TRANSFER_SECONDS = 900.0
_SCRIPT = Path(__file__).with_name("pod.sh").read_text(encoding="utf-8")


class Pod:
    def __init__(self, kubectl: Kubectl, name: str) -> None:
        self._kubectl, self.name = kubectl, name
        self.job_name = name.rpartition("-")[0]  # Kubernetes adds a random suffix to it

    def exec_args(self, *argv: str) -> list[str]:
        return ["exec", "--stdin", self.name, f"--container={CONTAINER}", "--", *argv]

    async def call(self, verb: str, *args: str, stdin: bytes | IO[bytes] = b"") -> bytes:
        seconds = CALL_SECONDS if verb == "run" else TRANSFER_SECONDS
        argv = self.exec_args(*_verb_argv(verb, *args))
        length, _, reply = (await self._kubectl(*argv, stdin=stdin, seconds=seconds)).partition(b"\n")
        if length != b"%d" % len(reply):
            raise ExecutorError("A reply from its pod was cut short.")
        return reply

    async def owe_teardown(self, command: str | None) -> None:
        """Have the pod run this command when it is deleted, evicted or left unused. None withdraws that."""
        script = b""
        if command:
            prepare = shlex.join(_verb_argv("prepare_to_end"))
            script = f"{prepare}\ncd {WORKSPACE} && CI=true sh -c {shlex.quote(command)}".encode()
        await self.call("put_teardown", str(len(script)), stdin=script)

    async def run_command(self, live: LiveTeam, run: Run, step: Step, key: str) -> CommandResult:
        """Run a command in the pod, once for each key. A second call follows the same process."""
        command, timeout = step.command.encode(), live.settings.check_timeout
        started, size, failure = live.clock(), 0, None
        with command_log(live, run, step) as log, log.open("xb", buffering=0) as file:
            while failure is None:
                reply = await self.call("run", key, str(size), str(len(command)), stdin=command)
                header, _, output = reply.partition(b"\n")
                code, seconds, size = _read_header(header)
                file.write(output)
                if size > MAX_OUTPUT:
                    failure = f"printed over {MAX_OUTPUT // MB} MB"
                elif code is not None:
                    failure = how_it_ended(code) if code else ""
                elif seconds > timeout:
                    failure = f"timed out after {timeout:g} s"
        output_end = await to_thread.run_sync(tidy_log, live, log)
        return CommandResult(step, failure, max(seconds, live.clock() - started), log, output_end)


def _verb_argv(verb: str, *args: str) -> list[str]:
    return ["sh", "-c", _SCRIPT, "pod.sh", verb, *args]


def _read_header(header: bytes) -> tuple[int | None, int, int]:
    try:
        code, seconds, size = header.split()
        return None if code == b"-" else int(code), int(seconds), int(size)
    except ValueError:
        raise ExecutorError("Its pod gave a reply that cannot be read.") from None


@contextmanager
def archive_for_pod(entries: Mapping[str, bytes | Path]) -> Iterator[IO[bytes]]:
    """Pack files for the pod. A path stands for that file, link or empty folder. This blocks."""
    with TemporaryFile() as file:
        with tarfile.open(fileobj=file, mode="w:gz", compresslevel=1) as archive:
            for name, content in {**entries, "complete": b""}.items():
                if isinstance(content, Path):
                    archive.add(content, name, recursive=False)
                else:
                    member = tarfile.TarInfo(name)
                    member.size = len(content)
                    archive.addfile(member, io.BytesIO(content))
        yield file


def read_archive(data: bytes) -> dict[str, bytes]:
    """Read an archive's plain files into memory. What a pod sends is never unpacked on this machine."""
    try:
        with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
            files = (member for member in archive if member.isfile() and not member.issparse())
            return {
                member.name: data[member.offset_data : member.offset_data + member.size] for member in files
            }
    except tarfile.TarError as error:
        raise ExecutorError(f"Its pod sent an archive that cannot be read: {error}") from None
