"""Runs the project's own shell commands: a job's steps in order, each within limits and with a log."""

import os
import subprocess
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import IO

import anyio
from anyio import to_thread
from anyio.abc import Process

from cmux_team.adapters.concurrency import concurrency
from cmux_team.adapters.environment import Environment
from cmux_team.adapters.sandbox import command_sandbox
from cmux_team.adapters.workspace.shared_git_folder import shared_git_folder
from cmux_team.analysis.secrets import hide_secrets
from cmux_team.model.job import MAX_REPORT_MB, CommandResult, RunningCommand, Step
from cmux_team.model.run import Run
from cmux_team.model.text import how_it_ended, last_lines
from cmux_team.store.files import atomic_write, write_record
from cmux_team.store.live import LiveTeam
from cmux_team.store.log import read_tail
from cmux_team.store.runs import next_log_path, running_command_path
from cmux_team.system import process_tree
from cmux_team.system.memory import total_memory

POLL_SECONDS = 0.5
MEMORY_SHARE = 0.75
MAX_REPORT_BYTES = MAX_REPORT_MB * 2**20

RunCommand = Callable[[Step], Awaitable[CommandResult]]

MB = 1024 * 1024
KEPT_OUTPUT = 1 * MB
MAX_OUTPUT = 512 * MB


async def run_command(live: LiveTeam, run: Run, step: Step, *, folder: Path, tag: str) -> CommandResult:
    """Run one command in this folder. Every process that it starts is ended with it."""
    shared = shared_git_folder(live.team)
    await to_thread.run_sync(shared.look)
    try:
        with shared.during_setup() if step.name == "setup" else nullcontext():
            return await _run(live, run, step, folder, tag)
    finally:
        with anyio.CancelScope(shield=True):
            await to_thread.run_sync(shared.put_back)


async def run_teardown(live: LiveTeam, run: Run, *, folder: Path, tag: str) -> CommandResult | None:
    """Run `teardown`, if there is one. Its failure is logged, and stops nothing."""
    if not (live.settings.teardown and await anyio.Path(folder).is_dir()):
        return None
    result = await run_command(live, run, Step("teardown", live.settings.teardown), folder=folder, tag=tag)
    if result.failure:
        live.log("teardown_failed", task=run.id, folder=folder, reason=result.describe())
    return result


async def _run(live: LiveTeam, run: Run, step: Step, folder: Path, tag: str) -> CommandResult:
    started = live.clock()
    environment = Environment(live.team, live.settings, run, folder)
    with command_log(live, run, step) as log, ExitStack() as sandbox:
        with log.open("xb") as file:  # It is made at once, or the task's next command could take its name.
            process = await _start(environment, sandbox, step, tag, file)
        try:
            failure = await _wait_within_limits(live, process, tag, log)
        finally:
            with anyio.CancelScope(shield=True):
                await _stop(process, tag)
                await to_thread.run_sync(sandbox.close)
                output = await to_thread.run_sync(tidy_log, live, log)
    return CommandResult(step, failure, live.clock() - started, log, output)


async def _start(
    environment: Environment, sandbox: ExitStack, step: Step, tag: str, log: IO[bytes]
) -> Process:
    """Start it as a CI service would: with no input and no terminal."""
    env = await to_thread.run_sync(lambda: environment.variables | {process_tree.TAG_VARIABLE: tag})
    prefix = await to_thread.run_sync(sandbox.enter_context, command_sandbox(environment))
    return await anyio.open_process(
        [*prefix, "sh", "-c", step.command],
        cwd=environment.checkout,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        start_new_session=True,
    )


async def _wait_within_limits(live: LiveTeam, process: Process, tag: str, log: Path) -> str:
    """How it failed; empty if it passed."""
    started, timeout = live.clock(), live.settings.check_timeout
    total_mb = total_memory() // MB
    share_mb, wanted_mb = int(total_mb * MEMORY_SHARE), live.settings.check_memory_mb
    if wanted_mb and wanted_mb < total_mb:
        limit_mb, source = wanted_mb, 'the limit in "check_memory_mb"'
    else:
        limit_mb, source = share_mb, "three quarters of what this machine or container has"
    while True:
        with anyio.move_on_after(min(POLL_SECONDS, timeout)):
            await process.wait()
        if os.stat(log).st_size > MAX_OUTPUT:
            return f"printed over {MAX_OUTPUT // MB} MB"
        if process.returncode is not None:
            return how_it_ended(process.returncode) if process.returncode else ""
        if live.clock() - started > timeout:
            return f"timed out after {timeout:g} s"
        used = await to_thread.run_sync(process_tree.memory_in_use, tag, process)
        if used > limit_mb * MB:
            return f"used over {limit_mb:,} MB of memory, {source}"
        concurrency(live).record_memory(tag, used, share_mb * MB)


async def _stop(process: Process, tag: str) -> None:
    await to_thread.run_sync(process_tree.kill_tagged, tag, process)
    await process.aclose()


async def run_steps(
    run_command: RunCommand, steps: Iterable[Step], retries: int
) -> tuple[CommandResult, ...]:
    """Run the steps until one fails, each with up to `retries` reruns."""
    results = []
    for step in steps:
        results.append(await _run_with_retries(run_command, step, 0 if step.is_meant_to_fail else retries))
        if results[-1].failure:
            break
    return tuple(results)


async def _run_with_retries(run_command: RunCommand, step: Step, retries: int) -> CommandResult:
    result, reruns = await run_command(step), []
    for number in range(1, retries + 1):
        if result.failure:
            reruns.append(
                f"`{step.command}` {result.failure} ({result.log.name}), so rerun {number} followed"
            )
            result = await run_command(step)
    return result._replace(notes=tuple(reruns))


@contextmanager
def command_log(live: LiveTeam, run: Run, step: Step) -> Iterator[Path]:
    """Gives `output/<id>/<name>-N.log`. Meanwhile `status` shows the command as running."""
    team = live.team
    log = next_log_path(team, run.id, step.name)
    shown = RunningCommand(step.name, str(log.relative_to(team.root)), time.time())
    live.log(f"{step.name}_started", task=run.id, log=shown.log)
    write_record(running_command_path(team, run.id), shown, durable=False)
    try:
        yield log
    finally:
        running_command_path(team, run.id).unlink(missing_ok=True)


def tidy_log(live: LiveTeam, log: Path) -> str:
    """Keep only the end of a long log, without credentials. Returns its last lines."""
    tail = read_tail(log, KEPT_OUTPUT)
    output = hide_secrets(live.settings, tail)
    if log.stat().st_size > KEPT_OUTPUT:
        atomic_write(log, f"[earlier output cut]\n{output}", durable=False)
    elif output != tail:
        atomic_write(log, output, durable=False)
    return last_lines(output, 80)
