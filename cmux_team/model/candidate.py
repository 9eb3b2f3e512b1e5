"""A task's work as one commit, and what a gate can say about it."""

from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import force_setattr

from cmux_team.errors import TeamError
from cmux_team.model.agent_output import Outcome
from cmux_team.model.proof import Proof

TRAILER = "Cmux-Task"  # in the message of a landed commit, with the task's id
KEY_TRAILER = "Cmux-Task-Key"  # and with its key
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
    # Set after a conflict, and if the agents merged a newer base themselves or rebased on it.
    before_merge: BeforeConflict | None = None
    # A revert or a merge of the upstream starts with lines that nobody on this task wrote. Its baseline is
    # git's own merge of those with `base`, and the task's own lines are what differs from that. For other
    # work, the baseline is `base`.
    baseline: str = ""
    own_files: tuple[str, ...] = ()  # where it differs from `baseline`, and what git could not merge
    premade: BeforeConflict | None = None  # the commit with those lines, and where it parts from `base`
    upstream: str = ""  # the published commit that it merges, if it is a merge of the upstream
    ignored_sources: tuple[str, ...] = ()  # files that look like its work, but that git ignores
    from_stash: tuple[str, ...] = ()  # files in which it has changes from the user's stash
    # What its lead says about it.
    outcome: Outcome | None = None
    unclear_words: str = ""
    not_done: str = ""  # what the task asks for and the work lacks
    admission: str = ""  # a sentence elsewhere in its report that suggests such a lack

    def __post_init__(self) -> None:
        force_setattr(self, "baseline", self.baseline or self.base)


class Blob(NamedTuple):
    """One version of one file."""

    path: str
    sha: str
    size: int


class Landing(NamedTuple):
    """A commit on the base's first-parent line."""

    commit: str
    task_id: str  # empty for a person's commit
    colleague: str = ""  # the name of its author, unless that is the user


class SavedWork(NamedTuple):
    """What is kept of a task that did not land."""

    is_on_branch: bool
    files: list[str]
    folder: Path | None  # holds what git could not take
    merged_base: str = ""  # the base's commit that the work had last taken in


def size_problem(path: str, size: int) -> str:
    """Why a new file is too large to land; empty if it is not."""
    is_log = path.lower().endswith(_LOG_SUFFIXES)
    limit_mb = MAX_NEW_LOG_MB if is_log else MAX_NEW_FILE_MB
    return f"is a new {'log' if is_log else 'file'} of over {limit_mb} MB" if size > limit_mb * 2**20 else ""


class Pass(Struct, frozen=True, omit_defaults=True):
    """The gate has nothing against the candidate."""

    note: str = ""  # for the summary
    flag: str = ""  # a few words, if the task deserves a second look
    log: str = ""  # the name of the log of the command that passed
    proof: Proof | None = None  # what the gate has seen, if it looks for proof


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
    PROOF = "proof"
    VERIFIER = "verifier"
    SECRET = "secret"
    IGNORED = "ignored"
    STASH = "stash"
    REVIEW = "review"
    REJECTED = "rejected"
    OUTCOME = "outcome"
    NOT_DONE = "not-done"
    SCRATCH = "scratch"
    OUTPUT_LOST = "output-lost"
    COMMIT = "commit"
    MESSAGE = "message"
    REPOSITORY = "repository"
    WORKTREE = "worktree"
    CRASH = "crash"
    LOOP = "loop"
    COMMENTS = "comments"
    CI = "ci"
    PLAN = "plan"


class Objection(NamedTuple):
    """The lead has to change something. Nothing else can cost an attempt."""

    reason: ReworkReason
    cause: str  # one line, which completes "Your work has not landed: ..."
    evidence: str = ""  # the lead gets all of it
    costs_attempt: bool = True
    patch: Path | None = None  # applied to the worktree first
    undo_commits: bool = False  # keep the files, and drop the commits that hold the fault
    # With a concern, the work goes back only once, at no cost. Then it waits for a person, who reads it.
    concern: str = ""
    flag: str = ""  # with a concern: a few words that mark the task for a second look
    rejections: tuple[int, ...] = ()  # the numbers of the `Rejected` events that it passes on
    proof: Proof | None = None  # with a concern: what the work has, if a person lets it land
    fingerprint: str = ""  # of all that a check or a review judged; see `engine.unchanged_work`
    note: str = ""  # for the summary, in place of a concern that makes sense only before the approval


class Unknown(NamedTuple):
    """The gate cannot tell whether the work is right, so the work does not land by itself."""

    reason: str  # for the person who has to decide
    flag: str = ""
    is_base_red: bool = False  # it can tell once the base passes the check, so nobody is asked to decide
    note: str = ""  # for the summary, in place of a reason that makes sense only before the approval


GateResult = Pass | Objection | Unknown


class ReworkRequired(Exception):
    """Carries an `Objection` from wherever the fault was found up to the pipeline."""

    def __init__(self, objection: Objection) -> None:
        super().__init__(objection.cause)
        self.objection = objection


class MergeConflict(Exception):
    """A merge stopped at conflicts, and is still in progress in the worktree."""

    def __init__(self, commit: str, name: str, files: list[str], before: BeforeConflict | None) -> None:
        super().__init__(f"it conflicts with {name}")
        self.commit, self.name, self.files, self.before = commit, name, files, before


class CannotMerge(Exception):
    """Another task's work cannot be brought in. The message completes "The work of task 7 ..."."""


class TooLargeToRead(TeamError):
    def __init__(self, name: str, limit_mb: int) -> None:
        super().__init__(f"{name} is larger than {limit_mb} MB, so it is not read.")


class CheckoutBlocked(Exception):
    """The base is checked out in a folder that cannot follow it now."""

    def __init__(self, checkout: Path, reason: str) -> None:
        super().__init__(reason)
        self.checkout = checkout
