"""One running task, as the pipeline sees it. Its record is written here and nowhere else."""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from cmux_team.analysis.secrets import hide_secrets
from cmux_team.engine.agent_group import AgentGroup
from cmux_team.engine.check_runner import CheckRunner
from cmux_team.engine.circuit_breaker import HELD, CircuitBreaker, Failure
from cmux_team.engine.gates import GATES, applies_to
from cmux_team.engine.gates.gate import Gate
from cmux_team.engine.merge_queue import MergeQueue
from cmux_team.engine.ports import Ports
from cmux_team.engine.scheduler import Slot
from cmux_team.engine.teardown import landed_result
from cmux_team.engine.upstream_sync import UpstreamSync
from cmux_team.model.candidate import Blocked, Candidate, Pass, Rework, ReworkReason, ReworkRequired
from cmux_team.model.run import Phase, Run, StoredPass
from cmux_team.model.task import RunResult, Status, TaskEntry
from cmux_team.model.text import last_lines, valid_text
from cmux_team.model.wait import SLOT, Wait
from cmux_team.prompts.messages import render_message
from cmux_team.store.live import LiveTeam
from cmux_team.store.runs import save_run

SHORTEST_RECORDED_WAIT = 2.0  # seconds
MAX_RECORDED_WAITS = 100
# What a task without a slot waits for, in the phases that need none.
_WITHOUT_SLOT = {Phase.LANDING: Wait("its turn in the merge queue"), Phase.CLEANING: Wait("its clean-up")}
_NEEDS_NEW_SETUP = (ReworkReason.CHECK, ReworkReason.ACCEPT, ReworkReason.RED_BASE)


class Shared(NamedTuple):
    """What a task has in common with the others."""

    live: LiveTeam
    ports: Ports
    checks: CheckRunner
    breaker: CircuitBreaker
    upstream: UpstreamSync
    queue: MergeQueue  # of its base


class RunningTask:
    def __init__(self, shared: Shared, run: Run, slot: Slot) -> None:
        self.live, self.ports, self.checks, self.breaker, self.upstream, self.queue = shared
        self.run, self.slot = run, slot
        self.repository = self.ports.repository
        self.workspace = self.ports.open_workspace(run)
        self.agents = AgentGroup(self.live, self.ports, run, slot)
        self._gates = [gate(self) for gate in GATES]
        self.times_overtaken = 0  # how often the base has moved between its check and its landing

    @property
    def candidate(self) -> Candidate:
        assert self.run.candidate, "every phase after committing has one"
        return self.run.candidate

    @property
    def gates(self) -> list[Gate]:
        return [gate for gate in self._gates if applies_to(gate, self.run)]

    @property
    def entry(self) -> TaskEntry | None:
        """None only while task-state.json is lost."""
        return self.live.tasks.entries.get(self.run.id)

    @property
    def is_taken(self) -> bool:
        """Whether a person has taken the lead's place."""
        return self.entry is not None and self.entry.taken

    @property
    def is_with_person(self) -> bool:
        """It is taken, and has not been submitted since it last came back."""
        return self.entry is not None and self.entry.taken and self.entry.submission <= self.run.rework_count

    async def save(self) -> None:
        await self.live.write(save_run, self.live.team, self.run)

    def note(self, text: str) -> None:
        """For the summary. It is saved with the next change."""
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
        if self.times_overtaken:
            self.live.set_alert(f"busy {self.run.id}", None)

    async def _record(self, phase: Phase) -> None:
        run = self.run
        assert run.phase.may_lead_to(phase), f"{run.phase} cannot lead to {phase}"
        if phase is not run.phase:
            run.history.append((phase, time.time()))
        run.phase = phase
        self._end_wait()
        run.waiting = None if self.slot.is_held else _WITHOUT_SLOT.get(phase, SLOT)
        await self.save()
        self.live.log("task_phase", task=run.id, phase=phase)

    # Slots and waits.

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
            run.past_waits = [*run.past_waits[-MAX_RECORDED_WAITS:], (run.waiting_since, now)]
        run.waiting_since = now

    # The candidate and its gates.

    async def update_candidate(self) -> None:
        """Merge the base into the work, and record the result as what the gates judge."""
        run, candidate = self.run, await self.workspace.merge_base_branch()
        if not run.candidate or run.candidate.change_id != candidate.change_id:
            run.revision += 1
        run.candidate = candidate
        applying = {gate.name for gate in self.gates if gate.key(candidate) is not None}
        run.passes = {name: stored for name, stored in run.passes.items() if name in applying}
        await self.save()

    def pending_gates(self) -> list[Gate]:
        """Those that apply to the candidate, and have no stored pass for it. With none, it may land."""
        keys = {gate: gate.key(self.candidate) for gate in self.gates}
        return [
            gate for gate, key in keys.items() if key is not None and not self.run.has_passed(gate.name, key)
        ]

    async def evaluate(self, gate: Gate) -> bool:
        """True if the gate passed. False after a wait: ask it again. Raises `ReworkRequired`."""
        key = gate.key(self.candidate)
        match await gate.evaluate(self.candidate):
            case Rework() as rework:
                raise ReworkRequired(rework)
            case Pass() as result if key is not None and key == gate.key(self.candidate):
                self.run.passes[gate.name] = StoredPass(key, result)
                if result.note:
                    self.note(result.note)
                await self.save()
                return True
            case Blocked() as blocked:
                wait: Wait | None = blocked.wait
                while wait:
                    await self.wait(wait)
                    wait = await blocked.look_again()
        return False

    # Rework.

    async def request_rework(self, rework: Rework) -> None:
        """Send the work back to the lead, or give up if that would take an attempt that it does not have."""
        run, settings = self.run, self.live.settings
        if rework.reason in (ReworkReason.CHECK, ReworkReason.ACCEPT):
            self.queue.record_failed_check()
        evidence = hide_secrets(settings, valid_text(rework.evidence))
        costs_attempt = rework.costs_attempt and run.needs_lead and not self.is_taken
        attempts = run.attempts + costs_attempt
        if costs_attempt and attempts >= settings.max_attempts:
            run.attempts = attempts
            await self.fail(f"Gave up at attempt {attempts}: {rework.cause}.", evidence)
            return
        feedback = render_message(
            self.live.team,
            "retry",
            "task",
            edition=rework.reason,
            text=evidence,
            cause=rework.cause,
            base=run.base,
            check=settings.check,
            accept=run.task.accept,
            attempts_left=settings.max_attempts - attempts,
        )
        if self.is_taken:
            feedback = f"It has not landed: {rework.cause}.\n{last_lines(evidence, 12, 1500)}".strip()
        if rework.patch:
            await self.workspace.apply_patch(rework.patch)
        if rework.undo_commits:
            await self.workspace.undo_commits(self.candidate)
        run.attempts, run.feedback = attempts, feedback
        run.rework_count += 1
        run.rework_reasons.append(rework.reason)
        if rework.reason is ReworkReason.REJECTED:
            run.revision += 1  # the rejection is used up, so even unchanged work is asked about again
        self.note(f"Sent back to the {'person' if self.is_taken else 'lead'}: {rework.cause}.")
        needs_setup = (
            bool(settings.setup) and rework.reason in _NEEDS_NEW_SETUP
        )  # the base may have new inputs
        needs_preparing = needs_setup or run.phase is Phase.PREPARING or not self.workspace.is_valid
        await self._record(Phase.PREPARING if needs_preparing else Phase.WORKING)
