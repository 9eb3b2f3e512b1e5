"""Runs an outside program to its end, under a time limit."""

import os
import signal
import subprocess
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, NamedTuple

from cmux_team.errors import ToolError, ToolTimeout

GRACE = 2.0


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def ok(self) -> bool:
        return self.code == 0

    @property
    def output(self) -> str:
        return f"{self.out.strip()}\n{self.err.strip()}".strip()


def run(
    argv: Sequence[str],
    *,
    timeout: float,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    stdin: str = "",
    keep_open: Sequence[int] = (),
    errors: str = "replace",
    output: IO[bytes] | None = None,
) -> Result:
    """Run a program.

    It gets its own session, and files in place of pipes, so it finishes even if we are killed.

    `errors` says how to decode its output, as in `bytes.decode`. Output that may be large goes to the file
    `output`, and is then not in the result.
    """
    with TemporaryFile() as source, TemporaryFile() as out, TemporaryFile() as err:
        source.write(stdin.encode(errors="surrogateescape"))
        source.seek(0)
        try:
            child = subprocess.Popen(
                argv,
                cwd=cwd,
                env=env,
                stdin=source,
                stdout=output or out,
                stderr=err,
                pass_fds=keep_open,
                start_new_session=True,
            )
        except (FileNotFoundError, PermissionError, NotADirectoryError) as error:
            raise ToolError(f"Cannot run {argv[0]}: {error.filename}: {error.strerror}.") from None
        if not _ends_within(child, timeout):
            raise ToolTimeout(f"`{' '.join(argv)[:200]}` did not finish within {timeout:g} s.")
        return Result(child.returncode, _read(out, errors), _read(err, "replace"))


def _ends_within(child: subprocess.Popen[bytes], timeout: float) -> bool:
    # `wait(timeout)` polls with growing sleeps, which would add a third to every short git call.
    waiter = threading.Thread(target=child.wait, daemon=True)
    waiter.start()
    waiter.join(timeout)
    if not waiter.is_alive():
        return True
    for number in (signal.SIGTERM, signal.SIGKILL):  # git removes its lock files on SIGTERM
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, number)
        waiter.join(GRACE)
    return False


def _read(file: IO[bytes], errors: str) -> str:
    file.seek(0)
    return file.read().decode(errors=errors)
