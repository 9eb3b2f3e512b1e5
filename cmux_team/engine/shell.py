"""Runs the user's own shell commands, `setup` and `check`, in a worktree."""

import os
import signal
import subprocess
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

import anyio
from anyio import to_thread

from cmux_team.adapters.environment import process_tag, task_environment
from cmux_team.adapters.sandbox import sandbox_argv, sandbox_environment
from cmux_team.engine.office import Office
from cmux_team.model.run import Run
from cmux_team.model.text import how_it_ended, last_lines
from cmux_team.store.files import atomic_write
from cmux_team.store.log import read_tail
from cmux_team.store.team import Team
from cmux_team.system import process_tree

KEPT_OUTPUT = 1024 * 1024
MAX_OUTPUT = 512 * 1024 * 1024


class Outcome(NamedTuple):
    failure: str  # how it failed; empty if it passed
    log: Path
    seconds: float

    @property
    def evidence(self) -> str:
        return last_lines(read_tail(self.log), 80)


def shell_tag(team: Team, run: Run) -> str:
    return process_tag(team, run.id, "(shell)")


async def run_shell(office: Office, run: Run, command: str, name: str) -> Outcome:
    """Its output goes to `output/<id>/<name>-N.log`. Nothing that it starts outlives it."""
    team, began, timeout = office.team, office.clock(), office.settings.check_timeout
    log = _next_log(team.output(run.id), name)
    office.log(f"{name}_started", task=run.id, log=log.relative_to(team.root))
    env = task_environment(team, run) | {process_tree.TAG_VARIABLE: shell_tag(team, run), "PWD": run.worktree}
    argv = ["sh", "-c", command]
    if office.settings.sandbox:
        argv, env = [*sandbox_argv(team, run), *argv], env | sandbox_environment(team, run)
    with log.open("xb") as output:
        process = await anyio.open_process(
            argv,
            cwd=run.worktree,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        failure = ""
        while process.returncode is None and not failure:
            with anyio.move_on_after(min(1, timeout)):
                await process.wait()
            if process.returncode is None and office.clock() - began > timeout:
                failure = f"timed out after {timeout:g} s"
            elif log.stat().st_size > MAX_OUTPUT:
                failure = f"printed over {MAX_OUTPUT // 2**20} MB"
    finally:
        with anyio.CancelScope(shield=True):
            await to_thread.run_sync(process_tree.kill_tagged, shell_tag(team, run))
            with suppress(ProcessLookupError, PermissionError):  # macOS hides its own programs' marks
                os.killpg(process.pid, signal.SIGKILL)
            await process.aclose()
    if log.stat().st_size > KEPT_OUTPUT:
        atomic_write(log, "[earlier output cut]\n" + read_tail(log, KEPT_OUTPUT), durable=False)
    if process.returncode and not failure:
        failure = how_it_ended(process.returncode)
    return Outcome(failure, log, office.clock() - began)


def _next_log(folder: Path, name: str) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    return next(path for number in count(1) if not os.path.lexists(path := folder / f"{name}-{number}.log"))
