"""A run: one try of a task, from its start to its end. Its record is enough to carry on after a kill."""

from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from cmux_team.model.agent import VERIFIER, Agent, Copy, HandOver
from cmux_team.model.agent_output import Outcome
from cmux_team.model.candidate import BeforeConflict, Candidate, ReworkReason
from cmux_team.model.evidence import Judgement
from cmux_team.model.proof import Verification, VerifierTests
from cmux_team.model.task import Premade, RunResult, Task
from cmux_team.model.wait import AttentionKind, PastWait, Wait

BRANCH_PREFIX = "team/"
OTHER_BRANCH_PREFIX = "cmux-team/"  # where a branch is named `team`, which rules out any `team/...`
# Work may go back for these because of a mistake in a Verifier's test.
MAY_BE_FAULT_OF_TESTS = (ReworkReason.CHECK, ReworkReason.REWRITTEN, ReworkReason.COMMIT, ReworkReason.SECRET)


class Phase(StrEnum):
    PREPARING = "preparing"
    WORKING = "working"
    VERIFYING = "verifying"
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
    Phase.WORKING: _AT_ANY_TIME | {Phase.VERIFYING, Phase.COMMITTING},
    Phase.VERIFYING: _AT_ANY_TIME | {Phase.COMMITTING},
    Phase.COMMITTING: _WITH_CANDIDATE,
    Phase.CHECKING: _WITH_CANDIDATE,
    Phase.REVIEWING: _WITH_CANDIDATE,
    Phase.APPROVING: _WITH_CANDIDATE,
    Phase.LANDING: _WITH_CANDIDATE,
    Phase.PUBLISHING: _WITH_CANDIDATE,
    Phase.CLEANING: {Phase.CLEANING},
}


class Run(Struct, kw_only=True):
    task: Task
    key: str  # the task's; see `Task.new_key`
    number: int  # 1 for the task's first run
    lead: str
    base: str
    branch: str
    worktree: str
    port: int
    # How it started.
    previous_result: str = ""  # how its earlier run ended
    is_resumed: bool = False  # its worktree starts with the work of an earlier run
    may_have_landed: bool = False  # the base's history is asked first
    is_advised: bool = False  # a person restarted it with advice
    premade: Premade | None = None
    started_on_red_base: bool = False
    # Where it stands.
    phase: Phase = Phase.PREPARING
    history: list[tuple[Phase, float]] = []
    waiting: Wait | None = None  # why the task is paused, or None while it holds a slot
    waiting_since: float = 0
    is_in_early_check: bool = False  # before the checking phase, it checks a Verifier's tests or a goal
    past_waits: list[PastWait] = []  # for the timeline
    notes: list[str] = []  # what has happened, for the summary
    # What goes to the lead.
    attempts: int = 0  # those spent
    attempts_before_escalation: int = 0  # those of them that earlier profiles spent
    escalations: list[str] = []  # the profiles that have taken the task over
    hand_over: HandOver | None = None  # it is due, and comes with `feedback`
    rework_count: int = 0
    rework_reasons: list[ReworkReason] = []
    feedback: str = ""  # the message about the latest rework
    goal_feedback: str = ""  # for the planner of a goal: how its `accept` did on the base
    answered: list[str] = []  # the blockers whose answers the lead has
    conflicted_with: str = ""  # the commit of its latest conflict
    outcome: Outcome | None = None  # as the lead last stated it
    unclear_words: str = ""  # what the lead said in place of a clear outcome
    # These two belong to the work on the branch, so a run that resumes that work takes them over.
    before_conflict: BeforeConflict | None = None  # its first one with the base
    merged_base: str = ""  # when the work was last saved: the base's commit that it had taken in
    # What comes from the Verifier.
    verification: Verification | None = None  # None if the run has no Verifier
    withdrawn_tests: tuple[str, ...] = ()  # a Verifier's files that have yet to be taken out of the worktree
    # What the gates have seen.
    candidate: Candidate | None = None
    is_candidate_stale: bool = False  # it lacks facts that the gates need, so it has to be made again
    revision: int = 0  # the number by which a person names the change that they saw
    judgements: dict[str, Judgement] = {}  # by gate
    awaits_approval_of: tuple[str, ...] = ()  # the gates whose concerns a person was last asked about
    ignored: list[str] = []  # the agents' files that git ignores, which do not land
    # How it ends.
    pending_merge_sha: str = ""  # recorded before the base moves to it
    pull_request: str = ""
    result: RunResult | None = None
    has_unmerged_work: bool | None = None  # None until the work is saved
    unmerged_files: list[str] = []
    ended_at: float = 0
    agents: list[Agent] = []  # as they were at the end. Until then, each has a file of its own

    @property
    def id(self) -> str:
        return self.task.id

    @property
    def lead_id(self) -> str:
        return f"{self.id}-{self.lead}"

    @property
    def verifier_id(self) -> str:
        return f"{self.id}-{VERIFIER}"

    @property
    def needs_lead(self) -> bool:
        """Whether an agent works on it. Premade work gets a lead only after an objection, or with advice."""
        return not self.premade or self.rework_count > 0 or self.is_advised

    @property
    def is_upstream_merge(self) -> bool:
        return self.premade is not None and not self.premade.reverts

    @property
    def has_work_to_land(self) -> bool:
        """Whether there is anything to land. A merge of the upstream lands even if it changes no file."""
        return self.candidate is not None and (bool(self.candidate.files) or self.is_upstream_merge)

    @property
    def branch_prefix(self) -> str:
        return OTHER_BRANCH_PREFIX if self.branch.startswith(OTHER_BRANCH_PREFIX) else BRANCH_PREFIX

    @property
    def waits_for_red_base(self) -> bool:
        return self.waiting is not None and self.waiting.attention_kind is AttentionKind.RED_BASE

    @property
    def joined_tests(self) -> VerifierTests | None:
        """The Verifier's tests, while they are part of the work."""
        tests = self.verification.tests if self.verification else None
        return tests if tests and not tests.open_dispute else None

    def test_failures(self, since_rework: int) -> int:
        """How often the work has gone back since then for something that a test may have caused."""
        return sum(reason in MAY_BE_FAULT_OF_TESTS for reason in self.rework_reasons[since_rework:])

    def in_copy(self, copy: Copy | None) -> "Run":
        """The run as the processes in this copy see it. Only its worktree and its ports differ."""
        if not copy:
            return self
        port = self.verification.port if self.verification and copy is Copy.VERIFY else self.port
        return replace(self, worktree=f"{self.worktree}-{copy}", port=port)
