"""Runs one of the project's own shell commands on this machine, within limits of time, memory and output."""

import os
import signal
import subprocess
from contextlib import nullcontext, suppress
from pathlib import Path

import anyio
import psutil
from anyio import to_thread
from anyio.abc import Process

from cmux_team.adapters.command_log import MAX_OUTPUT, MB, command_log, tidy_log
from cmux_team.adapters.environment import task_environment
from cmux_team.adapters.sandbox import sandbox_argv, sandbox_environment
from cmux_team.adapters.workspace.shared_git_folder import shared_git_folder
from cmux_team.model.job import CommandResult, Step
from cmux_team.model.run import Run
from cmux_team.model.text import how_it_ended
from cmux_team.store.live import LiveTeam
from cmux_team.system import process_tree

POLL_SECONDS = 0.5
DEFAULT_MEMORY_SHARE = 0.75


async def run_command(live: LiveTeam, run: Run, step: Step, *, folder: Path, tag: str) -> CommandResult:
    """Every process that it starts is ended with it."""
    shared = shared_git_folder(live.team)
    await to_thread.run_sync(shared.look)
    try:
        with shared.during_setup() if step.name == "setup" else nullcontext():
            return await _run(live, run, step, folder, tag)
    finally:
        with anyio.CancelScope(shield=True):
            await to_thread.run_sync(shared.put_back)


async def _run(live: LiveTeam, run: Run, step: Step, folder: Path, tag: str) -> CommandResult:
    started = live.clock()
    with command_log(live, run, step) as log:
        process = await _start(live, run, step.command, folder, tag, log)
        try:
            failure = await _wait_within_limits(live, process, log)
        finally:
            with anyio.CancelScope(shield=True):
                await _stop(process, tag)
                output = await to_thread.run_sync(tidy_log, live, log)
    return CommandResult(step, failure, live.clock() - started, log, output)


async def _start(live: LiveTeam, run: Run, command: str, folder: Path, tag: str, log: Path) -> Process:
    argv = ["sh", "-c", command]
    env = task_environment(live.team, run) | {process_tree.TAG_VARIABLE: tag, "PWD": str(folder)}
    if live.settings.sandbox:
        argv = [*sandbox_argv(live.team, run, checkout=folder), *argv]
        env |= sandbox_environment(live.team, run)
    with log.open("xb") as output:
        return await anyio.open_process(
            argv,
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )


async def _wait_within_limits(live: LiveTeam, process: Process, log: Path) -> str:
    """How it failed; empty if it passed."""
    started, timeout = live.clock(), live.settings.check_timeout
    memory_mb = live.settings.check_memory_mb or int(
        psutil.virtual_memory().total * DEFAULT_MEMORY_SHARE / MB
    )
    while True:
        with anyio.move_on_after(min(POLL_SECONDS, timeout)):
            await process.wait()
        if os.stat(log).st_size > MAX_OUTPUT:
            return f"printed over {MAX_OUTPUT // MB} MB"
        if process.returncode is not None:
            return how_it_ended(process.returncode) if process.returncode else ""
        if live.clock() - started > timeout:
            return f"timed out after {timeout:g} s"
        if await to_thread.run_sync(process_tree.memory_in_use, process.pid) > memory_mb * MB:
            return f'used over {memory_mb:,} MB of memory, the limit in "check_memory_mb"'


async def _stop(process: Process, tag: str) -> None:
    await to_thread.run_sync(process_tree.kill_tagged, tag)
    with suppress(ProcessLookupError, PermissionError):  # macOS hides the environment of its own programs
        os.killpg(process.pid, signal.SIGKILL)
    await process.aclose()
