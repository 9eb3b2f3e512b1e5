"""One running task, as the pipeline sees it. Its record is written here and nowhere else."""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from cmux_team.analysis.secrets import hide_secrets
from cmux_team.engine.agent_group import AgentGroup
from cmux_team.engine.check_runner import CheckRunner
from cmux_team.engine.circuit_breaker import HELD, CircuitBreaker, Failure
from cmux_team.engine.gates.proof import PROOF
from cmux_team.engine.gates.verifier import VERIFIER_TESTS
from cmux_team.engine.merge_queue import MergeQueue
from cmux_team.engine.ports import Ports
from cmux_team.engine.prover import Prover
from cmux_team.engine.scheduler import Slot
from cmux_team.engine.teardown import landed_result
from cmux_team.engine.upstream_sync import UpstreamSync
from cmux_team.model.agent import Agent, HandOver
from cmux_team.model.agent_output import find_admission, read_not_done, read_points
from cmux_team.model.attempts import attempt_limit, escalation, fresh_lead
from cmux_team.model.candidate import Candidate, Objection, ReworkReason
from cmux_team.model.events import Event, SentBack, Started, after_last, approval_of, last_report, of_kind
from cmux_team.model.run import MAY_BE_FAULT_OF_TESTS, Phase, Run
from cmux_team.model.schedule import is_checked_in_job
from cmux_team.model.task import RunResult, Status, TaskEntry
from cmux_team.model.text import last_lines, valid_text
from cmux_team.model.wait import SLOT, PastWait, Wait
from cmux_team.prompts.briefs import render_verifier_notice
from cmux_team.prompts.messages import render_message
from cmux_team.store.live import LiveTeam
from cmux_team.store.task_sync import starting_text

SHORTEST_RECORDED_WAIT = 2.0  # seconds
MAX_RECORDED_WAITS = 100
# What a task without a slot waits for, in the phases that need none.
_WITHOUT_SLOT = {Phase.LANDING: Wait("its turn in the merge queue"), Phase.CLEANING: Wait("its clean-up")}
# The base that was merged in may have changed what `setup` installs.
_NEEDS_NEW_SETUP = (ReworkReason.CHECK, ReworkReason.ACCEPT, ReworkReason.RED_BASE)


class Shared(NamedTuple):
    """What a task has in common with the others."""

    live: LiveTeam
    ports: Ports
    checks: CheckRunner
    prover: Prover
    breaker: CircuitBreaker
    upstream: UpstreamSync
    queue: MergeQueue  # of its base


class RunningTask:
    def __init__(self, shared: Shared, run: Run, slot: Slot) -> None:
        self.live, self.ports, self.checks, self.prover, self.breaker, self.upstream, self.queue = shared
        self.run, self.slot = run, slot
        self.repository = self.ports.repository
        self.workspace = self.ports.open_workspace(run)
        self.agents = AgentGroup(self.live, self.ports, run, slot)
        self.times_overtaken = 0  # how often the base has moved between its check and its landing

    @property
    def candidate(self) -> Candidate:
        assert self.run.candidate, "every phase after committing has one"
        return self.run.candidate

    @property
    def entry(self) -> TaskEntry:
        return self.live.tasks[self.run.id]

    @property
    def events(self) -> list[Event]:
        """The task's history, over all its runs."""
        return self.live.events(self.run.id)

    @property
    def is_taken(self) -> bool:
        """Whether a person has taken the lead's place."""
        return self.entry.taken

    @property
    def is_with_person(self) -> bool:
        """Whether a person has taken the task, and has not submitted it since it last came back."""
        return self.entry.taken and self.entry.submission <= self.run.rework_count

    @property
    def lead_report(self) -> str:
        """What this run's lead wrote when it last finished."""
        return last_report(self.events, self.run.lead_id)

    @property
    def dispute(self) -> str:
        """What the lead's report has against the Verifier's tests."""
        return read_points(self.lead_report, "Disputed tests")

    def text(self) -> str:
        """The task's title and body, as they were when it started."""
        return f"# {self.run.task.title}\n\n{starting_text(self.live.team, self.entry).body}".strip()

    async def save(self, *events: Event) -> None:
        """Write the run's record, and append these events to the task's history with it."""
        await self.live.commit(*(replace(event, task_id=self.run.id) for event in events), run=self.run)

    def note(self, text: str) -> None:
        """Add a line for the summary. It is saved with the next change."""
        self.run.notes.append(valid_text(text))
        self.live.log("task_note", task=self.run.id, note=self.run.notes[-1])

    # Phases.

    async def enter(self, phase: Phase) -> None:
        """Record a phase, before anything is done in it."""
        if phase is not self.run.phase:
            await self._record(phase)

    async def finish(self, result: RunResult) -> None:
        self.run.result = result
        await self._record(Phase.CLEANING)

    async def fail(self, reason: str, evidence: str = "") -> None:
        journal = f"{reason}\n{last_lines(evidence, 12, 1500)}".strip()
        await self.finish(RunResult(Status.ABORTED, hide_secrets(self.live.settings, journal), failed=True))

    async def fail_unless_landed(self, reason: str) -> None:
        commit = self.run.pending_merge_sha
        if commit and await self.repository.branch_contains(self.run.base, commit):
            await self.finish(landed_result(self.run, commit))
        else:
            await self.fail(reason)

    def forget(self) -> None:
        """The task has ended. Nothing that it shares with the others may go on waiting for it."""
        self.queue.release_files(self.run.id)
        self.checks.forget(self.run.id)
        self.breaker.forget(self.run.id)
        self.live.forget_events(self.run.id)
        if self.times_overtaken:
            self.live.set_alert(f"busy {self.run.id}", None)

    async def _record(self, phase: Phase, *events: Event) -> None:
        run = self.run
        assert run.phase.may_lead_to(phase), f"{run.phase} cannot lead to {phase}"
        if phase is not run.phase:
            run.history.append((phase, time.time()))
        self._move_to(phase)
        self._end_wait()
        run.waiting = None if self.slot.is_held else _WITHOUT_SLOT.get(phase, SLOT)
        await self.save(*events)
        self.live.log("task_phase", task=run.id, phase=phase)

    def _move_to(self, phase: Phase) -> None:
        run, settings = self.run, self.live.settings
        had_job_slot = self.slot.is_held and is_checked_in_job(settings, run)
        run.phase, run.is_in_early_check = phase, False
        if had_job_slot and not is_checked_in_job(settings, run):
            self.slot.release()  # Another task may have taken its Conductor's slot meanwhile.
            self.slot.try_acquire()

    # Slots and waits.

    @asynccontextmanager
    async def early_check(self) -> AsyncIterator[None]:
        """Hold a slot for a check before the checking phase. For a Job, that is not a Conductor's slot."""
        await self.acquire_slot()
        self.run.is_in_early_check = True
        try:
            await self.save()
            yield
        finally:
            self._move_to(self.run.phase)
        await self.acquire_slot()
        await self.save()

    async def try_acquire_slot(self) -> bool:
        await self._set_waiting(None if self.slot.try_acquire() else SLOT)
        return self.slot.is_held

    async def acquire_slot(self) -> None:
        if not await self.try_acquire_slot():
            await self.live.changes.wait_for(self.slot.try_acquire)
            await self._set_waiting(None)

    async def wait(self, wait: Wait) -> None:
        """Show what the task waits for, and let other tasks have its slot and its files."""
        try:
            await self._set_waiting(wait)
        finally:
            self.slot.release()
            self.queue.release_files(self.run.id)

    async def wait_while(self, reason: Callable[[], Wait | None]) -> None:
        while True:
            changed = self.live.changes.next_change()
            if not (wait := reason()):
                return
            await self.wait(wait)
            await changed.wait()

    async def wait_for_agent(self, agent: Agent, has_ended: Callable[[Agent], bool]) -> None:
        """Wait for a Reviewer or the Verifier. While it is stuck, other tasks may have the slot."""
        while True:
            changed = self.live.changes.next_change()
            if has_ended(agent):
                return
            if wait := self.agents.blocking_reason([agent]):
                await self.wait(wait)
            else:
                await self.try_acquire_slot()
            await changed.wait()

    async def hold_if_shared(self, failure: Failure, *, is_last_try: bool) -> bool:
        """True if other tasks meet the same failure. Before its last try is spent, a task waits to see."""
        is_shared = partial(self.breaker.is_shared, self.run.id, failure)
        self.breaker.record_failure(self.run.id, failure)
        if is_last_try and not is_shared():
            await self.wait(Wait("a moment, to see whether other tasks fail in the same way"))
            await self.live.changes.wait_for(is_shared, seconds=failure.grace_seconds)
        if not is_shared():
            return False
        self.breaker.hold(self.run.id, failure)
        await self.wait(HELD)  # with its slot, the lead would be launched again at once
        return True

    async def _set_waiting(self, wait: Wait | None) -> None:
        if wait != self.run.waiting:
            self._end_wait()
            self.run.waiting = wait
            await self.save()
            if wait:
                self.live.log("task_waiting", task=self.run.id, reason=wait.reason)

    def _end_wait(self) -> None:
        run, now = self.run, time.time()
        if run.waiting and run.waiting_since and now - run.waiting_since >= SHORTEST_RECORDED_WAIT:
            ended = PastWait(run.waiting_since, now, run.waiting.subject)
            run.past_waits = [*run.past_waits[-MAX_RECORDED_WAITS:], ended]
        run.waiting_since = now

    # The Verifier's tests.

    async def keep_verifier_tests(self) -> None:
        """Take the tests as the worktree has them, since a tool of the project may have tidied them."""
        if (state := self.run.verification) and (tests := self.run.joined_tests):
            state.tests = replace(tests, commit=await self.workspace.commit_files(state.base, tests.files))

    def _may_be_fault_of_tests(self, objection: Objection) -> bool:
        """Whether the lead disputes the Verifier's tests, or has not yet seen such a failure with them."""
        if not (tests := self.run.joined_tests) or objection.reason not in MAY_BE_FAULT_OF_TESTS:
            return False
        return bool(self.dispute) or objection.reason not in self.run.rework_reasons[tests.rework_count :]

    async def _follow_decision_on_tests(self, objection: Objection) -> None:
        """A person who approved the work without them has dropped them. One who rejected it upholds them."""
        state, candidate = self.run.verification, self.run.candidate
        if not (state and candidate and (tests := state.tests)):
            return
        approval = approval_of(self.events, candidate.change_id)
        if approval and VERIFIER_TESTS.name in approval.gates:
            state.tests = None
        elif tests.open_dispute and objection.reason is ReworkReason.REJECTED:
            await self.workspace.restore_files(tests.commit, tests.files)
            state.tests = replace(tests, open_dispute=None)

    # The candidate, and sending it back.

    async def update_candidate(self) -> None:
        """Merge the base into the work, and record the result as what the gates judge."""
        run, candidate = self.run, await self.workspace.merge_base_branch()
        if run.candidate and run.candidate.base != candidate.base:
            await self._forget_proof_on_red_base(run.candidate)
        not_done = read_not_done(self.lead_report)
        if not run.candidate or run.candidate.change_id != candidate.change_id:
            run.revision += 1
        elif not self.is_taken:  # the same work lacks the same things, whatever its lead says now
            not_done = not_done or run.candidate.not_done
        run.before_conflict = run.before_conflict or candidate.before_merge
        run.is_candidate_stale = False
        run.candidate = replace(
            candidate,
            before_merge=run.before_conflict,
            outcome=run.outcome,
            unclear_words=run.unclear_words,
            not_done=not_done,
            admission=find_admission(self.lead_report),
        )
        await self.save()

    async def _forget_proof_on_red_base(self, old: Candidate) -> None:
        """On a red base every trial fails, so the proof must not be carried over to a newer base."""
        run, check = self.run, self.live.settings.check_command
        if PROOF.name in run.judgements and not await self.checks.has_passed(old.head, check):
            on_base = await self.checks.check_base(run, old.base, green_since=None)
            if on_base and on_base.failed:
                del run.judgements[PROOF.name]

    async def request_rework(self, objection: Objection) -> None:
        """Send the work back. With no attempt left, it goes to a stronger profile, or else the task fails."""
        run, settings = self.run, self.live.settings
        if objection.reason in (ReworkReason.CHECK, ReworkReason.ACCEPT):
            self.queue.record_failed_check()
        await self._follow_decision_on_tests(objection)
        if self._may_be_fault_of_tests(objection):
            objection = objection._replace(costs_attempt=False)
        evidence = hide_secrets(settings, valid_text(objection.evidence))
        costs_attempt = objection.costs_attempt and run.needs_lead and not self.is_taken
        attempts = run.attempts + costs_attempt
        attempts_left = attempt_limit(settings, run) - attempts
        is_used_up = costs_attempt and attempts_left <= 0
        lead = self.agents.sessions.get(run.lead_id)
        stronger = escalation(settings, run, lead.agent if lead else None) if is_used_up else None
        if is_used_up and not stronger:
            run.attempts = attempts
            await self.fail(f"Gave up at attempt {attempts}: {objection.cause}.", evidence)
            return
        feedback = self._feedback(objection, evidence, settings.max_attempts if stronger else attempts_left)
        if objection.patch:
            await self.workspace.apply_patch(objection.patch)
            await self.keep_verifier_tests()
        if objection.undo_commits:
            await self.workspace.undo_commits(self.candidate)
        run.attempts, run.feedback = attempts, feedback
        run.rework_count += 1
        run.rework_reasons.append(objection.reason)
        if objection.reason is ReworkReason.REJECTED:
            run.revision += 1  # the rejection is used up, so even unchanged work is asked about again
        self.note(f"Sent back to the {'person' if self.is_taken else 'lead'}: {objection.cause}.")
        if costs_attempt and (hand_over := stronger or fresh_lead(objection.reason, attempts_left)):
            self._plan_hand_over(hand_over)
        needs_setup = bool(settings.setup) and objection.reason in _NEEDS_NEW_SETUP
        needs_preparing = needs_setup or run.phase is Phase.PREPARING or not self.workspace.is_valid
        sent_back = SentBack(objection.reason, objection.cause, evidence, objection.rejections)
        if objection.fingerprint:
            sent_back = replace(
                sent_back, fingerprint=objection.fingerprint, change_id=self.candidate.change_id
            )
        await self._record(Phase.PREPARING if needs_preparing else Phase.WORKING, sent_back)

    def _feedback(self, objection: Objection, evidence: str, attempts_left: int) -> str:
        if self.is_taken:
            return f"It has not landed: {objection.cause}.\n{last_lines(evidence, 12, 1500)}".strip()
        render = partial(render_message, self.live.team, "retry", "task")
        feedback = render(
            edition=objection.reason,
            text=evidence,
            cause=objection.cause,
            base=self.run.base,
            check=self.live.settings.check_command,
            accept=self.run.task.accept,
            attempts_left=attempts_left,
        )
        feedback += render_verifier_notice(self.live.team, self.run)
        is_unchanged = objection.fingerprint and any(
            (each.reason, each.change_id) == (objection.reason, self.candidate.change_id)
            for each in of_kind(after_last(self.events, Started), SentBack)
        )
        return render(edition="unchanged", text=feedback) if is_unchanged else feedback

    def _plan_hand_over(self, hand_over: HandOver) -> None:
        """The working phase carries it out. An escalation that is still due stays so."""
        run = self.run
        if hand_over.profile:
            run.hand_over, run.attempts_before_escalation = hand_over, run.attempts
            run.escalations.append(hand_over.profile)
        else:
            run.hand_over = run.hand_over or hand_over
        successor = f"`{hand_over.profile}`" if hand_over.profile else "a fresh lead"
        self.note(f"Attempt {run.attempts + 1} went to {successor}.")
