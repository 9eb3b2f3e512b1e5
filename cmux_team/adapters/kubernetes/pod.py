"""A running pod of ours: calls the verbs of `pod.sh` in it, and runs the project's commands there."""

import io
import os
import re
import shlex
import tarfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import anyio
from anyio import to_thread

from cmux_team.adapters.kubernetes.kubectl import Kubectl
from cmux_team.adapters.kubernetes.launching import WORKSPACE
from cmux_team.adapters.kubernetes.manifest import CONTAINER
from cmux_team.adapters.shell import MAX_OUTPUT, MB, command_log, tidy_log
from cmux_team.adapters.workspace import untracked
from cmux_team.errors import ExecutorError
from cmux_team.model.job import CommandResult, Step
from cmux_team.model.run import Run
from cmux_team.model.settings import Settings
from cmux_team.model.text import how_it_ended
from cmux_team.store.live import LiveTeam
from cmux_team.store.team import Team

CALL_SECONDS = 60.0
TRANSFER_SECONDS = 900.0
# It is sent in a URL, whose length a proxy limits. So its comments and indents are left out.
_SCRIPT = re.sub(r"(?m)^ *(#.*\n)?", "", Path(__file__).with_name("pod.sh").read_text(encoding="utf-8"))


class Pod:
    def __init__(self, kubectl: Kubectl, name: str) -> None:
        self._kubectl, self.name = kubectl, name
        self.job_name = name.rpartition("-")[0]  # Kubernetes adds a random suffix to it
        self.last_command: tuple[Step, Path] | None = None  # with its log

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

    async def finish_setup(self) -> None:
        """Put back what `setup` changed, and have git ignore what it made, as in a worktree."""
        if reply := await self.call("after_setup"):
            lists = read_archive(reply)
            files, by_folder = (
                split_names(lists.get(name, b"")) for name in (".git/new-files", ".git/new-by-folder")
            )
            patterns = untracked.exclude_patterns(untracked.group_new_files(files, by_folder))
            await self.call("exclude_setup_outputs", str(len(patterns)), stdin=patterns)

    async def run_command(self, live: LiveTeam, run: Run, step: Step, key: str) -> CommandResult:
        """Run a command in the pod, once for each key. A second call follows the same process."""
        started = live.clock()
        with command_log(live, run, step) as log, log.open("xb", buffering=0) as file:
            self.last_command = (step, log)
            try:
                failure, seconds = await self._follow(live.settings, step, key, file)
            finally:
                with anyio.CancelScope(shield=True):
                    output = await to_thread.run_sync(tidy_log, live, log)
        return CommandResult(step, failure, max(seconds, live.clock() - started), log, output)

    async def _follow(self, settings: Settings, step: Step, key: str, log: IO[bytes]) -> tuple[str, int]:
        """Copy its output until it ends. Returns how it failed, if it did, and its seconds."""
        command, timeout, size = step.command.encode(), settings.check_timeout, 0
        while True:
            reply = await self.call("run", key, str(size), str(len(command)), stdin=command)
            header, _, output = reply.partition(b"\n")
            code, seconds, size = _read_header(header)
            log.write(output)
            if size > MAX_OUTPUT:
                return f"printed over {MAX_OUTPUT // MB} MB", seconds
            if code is not None:
                return how_it_ended(code) if code else "", seconds
            if seconds > timeout:
                return f"timed out after {timeout:g} s", seconds


def _verb_argv(verb: str, *args: str) -> list[str]:
    return ["sh", "-c", _SCRIPT, "pod.sh", verb, *args]


def _read_header(header: bytes) -> tuple[int | None, int, int]:
    try:
        code, seconds, size = header.split()
        return None if code == b"-" else int(code), int(seconds), int(size)
    except ValueError:
        raise ExecutorError("Its pod gave a reply that cannot be read.") from None


def split_names(listing: bytes) -> list[str]:
    """The paths that git has printed with `-z`."""
    return [os.fsdecode(name) for name in listing.split(b"\0") if name]


def copies_to_send(team: Team, settings: Settings) -> list[str]:
    return untracked.files_to_copy(team, settings.copy) if settings.executor.send_copy else []


def copy_entries(team: Team, copies: list[str], checkout: Path) -> dict[str, bytes | Path]:
    """The `copy` files for an archive. As in a worktree, none replaces a file of the work or is committed."""
    names = [name for name in copies if not os.path.lexists(checkout / name)]
    files = {f"files/{name}": (team.repository / name).resolve() for name in names}
    return {**files, "excludes": untracked.exclude_patterns(names)}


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
