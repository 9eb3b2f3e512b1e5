"""A job: the project's own shell commands, run on one commit in a clean checkout, and their progress."""

import math
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from cmux_team.model.run import Run
from cmux_team.model.times import BackOff, format_duration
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

# A check is slow once it is past both. Checks that run side by side take longer than one alone.
SLOW_FACTOR = 4
SLOW_MARGIN_SECONDS = 30.0
# With no usual time to go by, a command that prints nothing for this long may be waiting for a person.
SILENT_SECONDS = 180.0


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


class CommandProgress(Struct, frozen=True):
    name: str
    log: str  # relative to the team's root
    started_at: float
    last_line: str
    last_output_at: float
    usual_seconds: float | None  # None for `setup`, and until a check has passed

    @property
    def slow_after_seconds(self) -> float | None:
        usual = self.usual_seconds
        return None if usual is None else max(usual * SLOW_FACTOR, usual + SLOW_MARGIN_SECONDS)

    def is_slow(self, now: float) -> bool:
        limit = self.slow_after_seconds
        return limit is not None and now - self.started_at > limit

    def has_gone_silent(self, now: float) -> bool:
        return self.usual_seconds is None and now - self.last_output_at > SILENT_SECONDS

    def describe(self, now: float) -> str:
        """Say how it is getting on, such as `check for 2m10s (usually 45s), silent for 1m02s`."""
        usual = "" if self.usual_seconds is None else f" (usually {self.describe_usual()})"
        silence = format_duration(now - self.last_output_at)
        return f"{self.name} for {format_duration(now - self.started_at)}{usual}, silent for {silence}"

    def describe_usual(self) -> str:
        return format_duration(max(1, self.usual_seconds or 0))
