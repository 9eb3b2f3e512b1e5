"""A job: the project's own shell commands, run on one commit in a clean checkout."""

import math
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from cmux_team.model.run import Run
from cmux_team.model.times import BackOff
from cmux_team.model.wait import AttentionKind, Wait
from cmux_team.remedies import Remedy

MAX_REPORT_MB = 50
MAX_LOST_JOBS = 6  # in a row. Then the cause is unlikely to pass by itself
LOST_JOB_RETRY = BackOff(15, 300)
WRONG_PLACE = (
    "Our checkout is the cause: the same commit passes in a folder that has your checkout's name and "
    'neighbours. In team.json, have "setup" link what it needs from outside the repository, or choose '
    'another "worktrees_dir".'
)


class Step(NamedTuple):
    name: str  # `check`, `accept`, `proof` or `base-check`; it names the log
    command: str
    is_meant_to_fail: bool = False  # so a failure is no reason to run it again


class Job(NamedTuple):
    run: Run  # the task that gets the logs, and whose ports the commands use
    commit: str
    steps: tuple[Step, ...]  # they follow `setup`, and the first that fails is the last to run
    find_cause: bool = False  # If it fails, find out whether our checkout is the cause.


class CheckoutFault(StrEnum):
    """How our own checkout made a job fail."""

    KEPT_FILES = "kept files"  # It passed once the checkout had been emptied.
    PLACE = "place"  # It passes only among the folders that are around the user's checkout.


class CommandResult(NamedTuple):
    step: Step
    failure: str  # such as "exited with 1"; empty if it passed
    seconds: float
    log: Path
    output: str  # the end of the log
    notes: tuple[str, ...] = ()  # such as how each earlier try failed, under `check_retries`

    def describe(self) -> str:
        ending = self.failure or f"passed in {self.seconds:.1f} s"
        return "; ".join([*self.notes, f"`{self.step.command}` {ending} ({self.log.name})"]) + "."


class JobResult(NamedTuple):
    commands: tuple[CommandResult, ...]  # the steps that ran; or `setup` alone, if that failed
    setup_seconds: float = 0
    reports: tuple[bytes, ...] = ()  # the files that match `check_report`
    oversized_report: str = ""  # one of those that is too large to read. There are then no `reports`
    rewritten: tuple[str, ...] = ()  # tracked files that the steps changed
    patch: Path | None = None  # those changes
    checkout_fault: CheckoutFault | None = None  # under `find_cause`

    @property
    def failed(self) -> CommandResult | None:
        return next((command for command in self.commands if command.failure), None)

    @property
    def ok(self) -> bool:
        return not self.failed and not self.rewritten


class RunningCommand(Struct, frozen=True):
    """What `status` shows of a `setup`, `check` or `accept` that is running now."""

    name: str
    log: str  # relative to the team's root
    started_at: float


def wait_after_lost_job(task_id: str, reason: str, times: int) -> tuple[Wait, float]:
    """What a task waits for once it has lost this many Jobs in a row, and for how many seconds."""
    if times < MAX_LOST_JOBS:
        wait = Wait(f"{reason}\nThis is tried again by itself.", AttentionKind.EXECUTOR)
        return wait, LOST_JOB_RETRY.delay(times - 2) if times > 1 else 0
    facts = (
        f"It has lost {times} Jobs in a row, so no more are started. The last time: {reason}\n"
        "Fix the cause. It goes on when team.json changes, or when the team is stopped and started."
    )
    remedy = Remedy("Or start over", "restart", task_id)
    return Wait(facts, AttentionKind.EXECUTOR, remedies=(remedy,)), math.inf
