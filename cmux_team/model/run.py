"""The record of a running task: enough to carry on from any point after a kill."""

from enum import StrEnum

from msgspec import Struct

from cmux_team.model.task import RunResult, Task
from cmux_team.model.wait import Wait

BRANCH_PREFIX = "team/"


class Phase(StrEnum):
    PREPARING = "preparing"
    WORKING = "working"
    COMMITTING = "committing"
    CHECKING = "checking"
    REVIEWING = "reviewing"
    APPROVING = "approving"
    LANDING = "landing"
    PUBLISHING = "publishing"
    CLEANING = "cleaning"

    def may_lead_to(self, other: "Phase") -> bool:
        if Phase.CLEANING in (self, other):
            return other is Phase.CLEANING
        return other in FORWARD[self] or list(Phase).index(other) <= list(Phase).index(self)


# The ways forward. Any phase may also fall back to an earlier one, or end the task.
FORWARD = {
    Phase.PREPARING: {Phase.WORKING},
    Phase.WORKING: {Phase.COMMITTING},
    Phase.COMMITTING: {Phase.CHECKING},
    Phase.CHECKING: {Phase.REVIEWING, Phase.APPROVING, Phase.LANDING},
    Phase.REVIEWING: {Phase.APPROVING},
    Phase.APPROVING: {Phase.LANDING},
    Phase.LANDING: {Phase.PUBLISHING},
    Phase.PUBLISHING: set(),
}


class Snapshot(Struct, frozen=True):
    """The task's work with the base merged in: what is checked, reviewed and landed."""

    base: str
    head: str
    tree: str


class Run(Struct, kw_only=True):
    task: Task
    lead: str
    base: str
    branch: str
    worktree: str
    port: int
    phase: Phase = Phase.PREPARING
    history: list[tuple[Phase, float]] = []
    waiting: Wait | None = None
    attempts: int = 0  # those spent
    setbacks: int = 0
    feedback: str = ""  # what the lead must hear about the latest setback
    answered: list[str] = []  # the blockers whose answers the lead has
    last_time: str = ""  # how its previous run ended, after a restart
    copied: list[str] = []  # these never land
    set_up: list[str] = []  # what `setup` left untracked, which lands only if an agent adds it by force
    before_setup: tuple[set[str], set[str]] | None = None  # untracked and edited files, while it runs
    furnished: list[str] = []  # all that `setup` left, ignored or not
    furnished_at: str = ""  # the base commit that `setup` last saw
    ignored: list[str] = []  # the agents' files that git ignores, which the check runs without
    fork: str = ""  # the base commit that the work last took in
    snapshot: Snapshot | None = None
    tainted: bool = False  # a check or a Reviewer may have changed the worktree since the snapshot
    revision: int = 0  # counts the lead's changes; reviews and approvals are for one revision
    checked: str = ""  # the command that the snapshot passed
    reviewer: str = ""
    reviewed: int = 0
    conflicted_with: str = ""
    told_of_red_base: bool = False
    landing: str = ""  # recorded before the base moves to it
    pull_request: str = ""
    files: list[str] = []
    notes: list[str] = []  # checks, verdicts and approvals, for the summary
    ending: RunResult | None = None
    kept: bool | None = None  # whether its branch holds unlanded work, once that has been salvaged

    @property
    def id(self) -> str:
        return self.task.id

    @property
    def lead_id(self) -> str:
        return f"{self.id}-{self.lead}"

    @property
    def bare_worktree(self) -> str:
        """Where the base is checked by itself, to learn whose fault a failure is."""
        return f"{self.worktree}-base"
