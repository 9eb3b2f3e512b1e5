"""Why a task or an agent is not moving, and whether it takes a person to move it."""

from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

from cmux_team.remedies import Remedy, describe


class AttentionKind(StrEnum):
    """What a person is needed for. Scripts see these as the `kind` of an attention item."""

    # A decision.
    BLOCKER = "blocker"
    APPROVAL = "approval"
    ABORTED = "aborted"
    DEPENDENCY = "dependency"
    PARTS = "parts"
    TAKEN = "taken"
    # An agent.
    PERMISSION = "permission"
    DIALOG = "dialog"
    LOGIN = "login"
    INPUT = "input"
    IDLE = "idle"
    QUIET = "quiet"
    NO_OUTPUT = "no_output"
    KILLED = "killed"
    CRASH = "crash"
    API_ERROR = "api_error"
    # Checking and landing.
    RED_BASE = "red_base"
    UNTESTED = "untested"
    CHECKOUT = "checkout"
    BUSY_BASE = "busy_base"
    SLOW_CHECK = "slow_check"
    EXECUTOR = "executor"
    UPSTREAM = "upstream"
    CI = "ci"
    GITHUB = "github"
    # The team itself.
    BUDGET = "budget"
    BUDGET_GAP = "budget_gap"
    LIMIT = "limit"
    SETUP = "setup"
    SETTINGS = "settings"
    HOOK = "hook"
    FILE = "file"
    TASK = "task"
    DISK = "disk"
    CRASH_LOOP = "crash_loop"
    ERROR = "error"
    # Only `await-task --until-attention` gives these.
    DRAFT = "draft"
    PAUSED = "paused"
    STOPPED = "stopped"


class Wait(Struct, frozen=True):
    reason: str
    attention_kind: AttentionKind | None = None  # None: it ends by itself
    shared: bool = False  # the same cause blocks other tasks, so it is shown once
    remedies: tuple[Remedy, ...] = ()

    @property
    def facts(self) -> str:
        return self.reason if self.attention_kind else f"waits for {self.reason}"

    @property
    def subject(self) -> str:
        """What is waited for, in a few words that follow "for"."""
        return f"a person ({self.attention_kind.replace('_', ' ')})" if self.attention_kind else self.reason

    def __str__(self) -> str:
        """The facts, with the command of each remedy."""
        if self.attention_kind:
            return describe(self.reason, self.remedies, gap="\n")
        return self.facts + "".join(f", with {remedy.command}" for remedy in self.remedies)


class PastWait(NamedTuple):
    start: float
    end: float
    subject: str = ""  # empty in the record of an earlier version


SLOT = Wait("a free slot")
