"""A task's work as one commit, and what a gate can say about it."""

from collections.abc import Awaitable, Callable
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from cmux_team.model.wait import Wait

TRAILER = "Cmux-Task"  # in the message of a landed commit, with the task's id
MAX_NEW_FILE_MB = 50
MAX_NEW_LOG_MB = 5
_LOG_SUFFIXES = (".log", ".out", ".dump", ".trace")


class BeforeConflict(Struct, frozen=True):
    """The task's side of a merge that had conflicts."""

    base: str  # the last commit that both sides share
    head: str


class Candidate(Struct, frozen=True):
    """The task's work with the base merged in. Gates judge it, and its tree is what lands."""

    base: str  # the commit of the base branch that it includes
    head: str
    tree: str
    # A hash of the task's own diff. It stays the same when the manager merges a newer base cleanly.
    change_id: str = ""
    first_head: str = ""  # `head` before any such merge, which stands for the agents' own commits
    files: tuple[str, ...] = ()  # where it differs from `base`
    own_merge: BeforeConflict | None = None  # if the agents merged a newer base themselves, or rebased on it


class Blob(NamedTuple):
    """One version of one file."""

    path: str
    sha: str
    size: int


class Landing(NamedTuple):
    """A commit on the base's first-parent line."""

    commit: str
    task_id: str  # empty for a person's commit


class SavedWork(NamedTuple):
    """What is kept of a task that did not land."""

    is_on_branch: bool
    files: list[str]
    folder: Path | None  # holds what git could not take


def size_problem(path: str, size: int) -> str:
    """Why a new file is too large to land; empty if it is not."""
    is_log = path.lower().endswith(_LOG_SUFFIXES)
    limit_mb = MAX_NEW_LOG_MB if is_log else MAX_NEW_FILE_MB
    return f"is a new {'log' if is_log else 'file'} of over {limit_mb} MB" if size > limit_mb * 2**20 else ""


class Pass(Struct, frozen=True, omit_defaults=True):
    """The gate has nothing against the candidate."""

    note: str = ""  # for the summary
    flag: str = ""  # a few words, if the task deserves a second look
    concern: str = ""  # why a person has to approve the work all the same


class ReworkReason(StrEnum):
    """Each names its message, `retry/task/f_<value>.md`. Without that file, the default one is used."""

    CHECK = "check"
    ACCEPT = "accept"
    REWRITTEN = "rewritten"
    RED_BASE = "red-base"
    CONFLICT = "conflict"
    MARKERS = "markers"
    LOST_WORK = "lost-work"
    WEAKER_TESTS = "weaker-tests"
    SECRET = "secret"
    REVIEW = "review"
    REJECTED = "rejected"
    OUTCOME = "outcome"
    COMMIT = "commit"
    MESSAGE = "message"
    REPOSITORY = "repository"
    WORKTREE = "worktree"
    CRASH = "crash"
    COMMENTS = "comments"
    CI = "ci"
    PLAN = "plan"


class Rework(NamedTuple):
    """The lead has to change something. Nothing else can cost an attempt."""

    reason: ReworkReason
    cause: str  # one line, which completes "Your work has not landed: ..."
    evidence: str = ""  # the lead gets all of it
    costs_attempt: bool = True
    patch: Path | None = None  # applied to the worktree first
    undo_commits: bool = False  # keep the files, and drop the commits that hold the fault


class Blocked(NamedTuple):
    """Nothing can be decided yet. The task waits without a slot, and then the gate is asked again."""

    wait: Wait
    # Returns when something may have changed: the reason to wait further, or None.
    look_again: Callable[[], Awaitable[Wait | None]]


GateResult = Pass | Rework | Blocked


class ReworkRequired(Exception):
    """Carries a `Rework` from wherever the fault was found up to the pipeline."""

    def __init__(self, rework: Rework) -> None:
        super().__init__(rework.cause)
        self.rework = rework


class MergeConflict(Exception):
    """A merge stopped at conflicts, and is still in progress in the worktree."""

    def __init__(self, commit: str, name: str, files: list[str], before: BeforeConflict | None) -> None:
        super().__init__(f"it conflicts with {name}")
        self.commit, self.name, self.files, self.before = commit, name, files, before


class CheckoutBlocked(Exception):
    """The base is checked out in a folder that cannot follow it now."""

    def __init__(self, checkout: Path, reason: str) -> None:
        super().__init__(reason)
        self.checkout = checkout
