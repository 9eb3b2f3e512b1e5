"""The record of a running task: enough to carry on from any point after a kill."""

from enum import StrEnum

from msgspec import Struct, field

from cmux_team.model.agent_output import Outcome
from cmux_team.model.candidate import BeforeConflict, Candidate, Pass, ReworkReason
from cmux_team.model.task import Premade, RunResult, Task
from cmux_team.model.wait import AttentionKind, Wait

BRANCH_PREFIX = "team/"
OTHER_BRANCH_PREFIX = "cmux-team/"  # where a branch is named `team`, which rules out any `team/...`
RUN_FORMAT = 2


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
        return other in TRANSITIONS[self]


_AT_ANY_TIME = {Phase.PREPARING, Phase.WORKING, Phase.CLEANING}  # after rework, or at the end
# Once there is a candidate, the gates that it still has to pass decide the order.
_WITH_CANDIDATE = set(Phase)
TRANSITIONS = {
    Phase.PREPARING: _AT_ANY_TIME,
    Phase.WORKING: _AT_ANY_TIME | {Phase.COMMITTING},
    Phase.COMMITTING: _WITH_CANDIDATE,
    Phase.CHECKING: _WITH_CANDIDATE,
    Phase.REVIEWING: _WITH_CANDIDATE,
    Phase.APPROVING: _WITH_CANDIDATE,
    Phase.LANDING: _WITH_CANDIDATE,
    Phase.PUBLISHING: _WITH_CANDIDATE,
    Phase.CLEANING: {Phase.CLEANING},
}


class StoredPass(Struct, frozen=True):
    key: str  # what the gate judged; the pass counts only for a candidate with the same key
    result: Pass


class Run(Struct, kw_only=True):
    format: int = 1
    task: Task
    lead: str
    base: str
    branch: str
    worktree: str
    port: int
    # How it started.
    previous_result: str = field(name="last_time", default="")  # how its earlier run ended
    is_resumed: bool = False  # its worktree starts with the work of an earlier run
    may_have_landed: bool = False  # it has run before, so the base's history is asked first
    advice: str = ""  # from `restart-task --message`
    premade: Premade | None = None
    started_on_red_base: bool = False
    # Where it stands.
    phase: Phase = Phase.PREPARING
    history: list[tuple[Phase, float]] = []
    waiting: Wait | None = None  # None exactly while it holds a slot
    waiting_since: float = 0
    past_waits: list[tuple[float, float]] = []  # from and until, for the timeline
    notes: list[str] = []  # what has happened, for the summary
    # What goes to the lead.
    attempts: int = 0  # those spent
    rework_count: int = field(name="setbacks", default=0)
    rework_reasons: list[ReworkReason] = []
    feedback: str = ""  # the message about the latest rework
    answered: list[str] = []  # the blockers whose answers the lead has
    conflicted_with: str = ""  # the commit of its latest conflict
    before_conflict: BeforeConflict | None = None  # its first one with the base
    outcome: Outcome | None = None  # as the lead last stated it
    # What the gates have seen.
    candidate: Candidate | None = field(name="snapshot", default=None)
    revision: int = 0  # the number by which a person names the change that they saw
    passes: dict[str, StoredPass] = {}  # by gate
    ignored: list[str] = []  # the agents' files that git ignores, which do not land
    # How it ends.
    pending_merge_sha: str = field(name="landing", default="")  # recorded before the base moves to it
    pull_request: str = ""
    result: RunResult | None = field(name="ending", default=None)
    has_unmerged_work: bool | None = field(name="kept", default=None)  # None until the work is saved
    unmerged_files: list[str] = field(name="files", default_factory=list)

    @property
    def id(self) -> str:
        return self.task.id

    @property
    def lead_id(self) -> str:
        return f"{self.id}-{self.lead}"

    @property
    def needs_lead(self) -> bool:
        """Premade work gets one only after a gate has sent it back, or with a person's advice."""
        return not self.premade or self.rework_count > 0 or bool(self.advice)

    @property
    def is_upstream_merge(self) -> bool:
        return self.premade is not None and not self.premade.reverts

    @property
    def has_work_to_land(self) -> bool:
        """A merge of the upstream has to land even if it changes no file."""
        return self.candidate is not None and (bool(self.candidate.files) or self.is_upstream_merge)

    @property
    def branch_prefix(self) -> str:
        return OTHER_BRANCH_PREFIX if self.branch.startswith(OTHER_BRANCH_PREFIX) else BRANCH_PREFIX

    def has_passed(self, gate: str, key: str) -> bool:
        return gate in self.passes and self.passes[gate].key == key

    @property
    def waits_for_red_base(self) -> bool:
        return self.waiting is not None and self.waiting.attention_kind is AttentionKind.RED_BASE

    @property
    def review_worktree(self) -> str:
        """A Reviewer works in a copy, so that nothing it does can land."""
        return f"{self.worktree}-review"
