"""Runs a job's steps in order, with `check_retries`, for every executor."""

from collections.abc import Awaitable, Callable, Iterable

from cmux_team.model.job import MAX_REPORT_MB, CommandResult, Step

MAX_REPORT_BYTES = MAX_REPORT_MB * 2**20

RunCommand = Callable[[Step], Awaitable[CommandResult]]


async def run_steps(
    run_command: RunCommand, steps: Iterable[Step], retries: int
) -> tuple[CommandResult, ...]:
    """The first that fails is the last to run."""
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
