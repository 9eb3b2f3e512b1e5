"""What a gate is: a function that judges one candidate, under a policy, from the facts that it asks for."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import NamedTuple, Protocol

from cmux_team.engine.ports import Commits
from cmux_team.model.agent_output import Verdict
from cmux_team.model.candidate import Candidate, GateResult, Pass, ReworkReason
from cmux_team.model.job import JobResult, Step
from cmux_team.model.proof import Proof, VerifierTests
from cmux_team.model.run import Phase, Run
from cmux_team.model.settings import Settings


class Policy(NamedTuple):
    """The settings that decide whether one task's work may land."""

    base: str
    check: str  # empty if none runs
    is_check_set: bool  # `"check": "true"` is set, though nothing runs
    accept: str  # as it was when the task started, so that no agent can change it
    expected_files: tuple[str, ...]  # the task's `files`
    check_report: str
    check_environment: str  # stands for all else that a command's result depends on
    min_proof: Proof
    guard_tests: bool
    guard_secrets: bool
    verifier_tests: VerifierTests | None
    review: bool
    approve: bool
    protected: tuple[str, ...]

    @classmethod
    def of(cls, settings: Settings, run: Run) -> "Policy":
        return cls(
            base=run.base,
            check=settings.check_command,
            is_check_set=bool((settings.check or "").strip()),
            accept=run.task.accept,
            expected_files=run.task.files,
            check_report=settings.check_report or "",
            check_environment=settings.check_environment,
            min_proof=Proof(settings.min_proof),
            guard_tests=settings.guard_tests,
            guard_secrets=settings.guard_secrets,
            verifier_tests=run.verification.tests if run.verification else None,
            review=settings.review if run.task.review is None else run.task.review,
            approve=settings.approve,
            protected=settings.protected,
        )


class StepFailure(NamedTuple):
    result: JobResult
    is_base_red: bool  # the base fails the check by itself too
    ignored: list[str]  # the agents' files that git ignores, which the command did not have


class Trial(NamedTuple):
    """How a command did on a commit on which it ought to fail."""

    has_failed: bool
    reports: tuple[bytes, ...] = ()


class Review(NamedTuple):
    reviewer: str  # its role id
    verdict: Verdict
    text: str


class Facts(Protocol):
    """All that a gate can reach. Nothing here changes the task, its work or the base."""

    @property
    def commits(self) -> Commits: ...

    def lead_report(self) -> str:
        """The lead's output. It is empty if the work has no lead."""

    def task_text(self) -> str:
        """The task's title and body."""

    def title_of(self, task_id: str) -> str: ...

    def was_sent_back(self, reason: ReworkReason) -> bool:
        """Whether this run's lead has had its work back for this reason."""

    async def run_step(self, candidate: Candidate, step: Step) -> Pass | StepFailure:
        """Run `check` or `accept` in a clean checkout, unless the result for this tree is known."""

    def may_fix_red_base(self) -> bool:
        """Whether this task's lead should hear that the base is red. Telling all would only cost money."""

    async def test_reports(self, commit: str, log_name: str) -> list[bytes]:
        """What a passing check wrote on this commit. It is empty if the check fails, or writes none.

        Raises `TooLargeToRead`.
        """

    async def try_failing(self, candidate: Candidate, paths: Collection[str]) -> Trial:
        """Run the check on the work, with these source files made to fail on load."""

    async def try_tests_alone(
        self, candidate: Candidate, paths: Collection[str], texts: Mapping[str, str]
    ) -> Trial:
        """Run the check on the baseline, with only these files of the work, and these texts."""

    async def try_accept_on_base(self, candidate: Candidate) -> Trial: ...

    async def tested_parts(self) -> dict[str, bool]:
        """For each part of the base that was tried: whether the check fails when that part does."""

    def has_passed(self, gate: "Gate") -> bool:
        """Whether an earlier gate has judged this candidate, and had no concern."""

    def proof(self) -> Proof | None:
        """What the earlier gates have seen of this candidate."""

    async def review(self, candidate: Candidate) -> Review:
        """Have a fresh Reviewer judge the change. The verdict is always a readable one."""


class Gate(NamedTuple):
    name: str  # in the history and in the summary
    phase: Phase  # what `status` shows meanwhile
    # Everything that the result depends on, or None if the gate does not apply. A result is stored under
    # this key, and holds for any candidate with the same one.
    key: Callable[[Candidate, Policy], str | None]
    # It may be cancelled or killed at any point, and is then called again. A failure that is not the
    # work's fault raises `InfraError`.
    evaluate: Callable[[Candidate, Policy, Facts], Awaitable[GateResult]]
    needs_slot: bool = True
    stays_out_of_queue: bool = False

    @property
    def runs_in_queue(self) -> bool:
        """Whether the merge queue can run it, on the tree that will really land."""
        return self.phase is Phase.CHECKING and not self.stays_out_of_queue
