"""Takes a candidate through the gates, and decides what each result means for the task.

Work may land only when `may_land` says so: every gate that applies has judged this very content, a person
has approved whatever a gate could not pass, and no rejection is waiting.
"""

from collections.abc import Collection, Mapping, Sequence
from functools import partial

from cmux_team.analysis.secrets import hide_secrets
from cmux_team.engine import reviewer, unchanged_work
from cmux_team.engine.gates import applying_gates, current_judgements
from cmux_team.engine.gates.approval import READY_TO_LAND
from cmux_team.engine.gates.check import CHECK
from cmux_team.engine.gates.gate import Gate, Policy, Review, StepFailure, Trial
from cmux_team.engine.gates.proof import PROOF
from cmux_team.engine.ports import Commits
from cmux_team.engine.running_task import RunningTask
from cmux_team.model.candidate import (
    Candidate,
    GateResult,
    Objection,
    Pass,
    ReworkReason,
    ReworkRequired,
    Unknown,
)
from cmux_team.model.events import (
    Event,
    Judged,
    Rejected,
    approval_of,
    of_kind,
    pending_rejections,
)
from cmux_team.model.evidence import Judgement
from cmux_team.model.job import WRONG_PLACE, CheckoutFault, JobResult, Step
from cmux_team.model.proof import Proof
from cmux_team.model.run import Phase
from cmux_team.model.text import last_lines, valid_text
from cmux_team.model.wait import AttentionKind, Wait
from cmux_team.remedies import Remedy
from cmux_team.store.task_store import TaskStore

REJECTED_BEFORE = "A person rejected this very change, and it has not been changed since."


def pending_gates(task: RunningTask) -> list[Gate]:
    """The gates that apply to the candidate, and have not judged it."""
    judged = _judgements(task)
    return [gate for gate in applying_gates(task.candidate, _policy(task)) if gate.name not in judged]


def concerns(task: RunningTask, events: Sequence[Event]) -> dict[str, str]:
    """By gate: why the candidate needs an approval that it does not have."""
    found = {name: judgement.concern for name, judgement in _judgements(task).items() if judgement.concern}
    if any(event.change_id == task.candidate.change_id for event in of_kind(events, Rejected)):
        found.setdefault("approval", REJECTED_BEFORE)
    approval = approval_of(events, task.candidate.change_id)
    return {} if approval and found.keys() <= set(approval.gates) else found


def may_land(task: RunningTask, events: Sequence[Event]) -> bool:
    return not (pending_gates(task) or concerns(task, events) or pending_rejections(events))


async def judge(task: RunningTask, gate: Gate) -> bool:
    """True if the gate is done with the candidate. False if the base or the policy has changed meanwhile.

    Raises `ReworkRequired`.
    """
    run, candidate, policy = task.run, task.candidate, _policy(task)
    if (key := gate.key(candidate, policy)) is None:
        return False
    result = await gate.evaluate(candidate, policy, TaskFacts(task))
    if key != gate.key(candidate, _policy(task)):
        return False
    hide = partial(hide_secrets, task.live.settings)
    judged = Judged(gate.name, run.revision, type(result).__name__.lower(), hide(valid_text(_words(result))))
    if gate is CHECK and not isinstance(result, Pass):
        run.judgements.pop(PROOF.name, None)  # its run may have failed for this same reason
    match result:
        case Pass(note, flag, log, proof):
            run.judgements[gate.name] = Judgement(key, note, flag, log=log, proof=proof)
        case Unknown(is_base_red=True):
            await task.save(judged)
            await _wait_for_green_base(task)
            return False
        case Objection() if not (result.concern and result.reason in run.rework_reasons):
            await task.save(judged)
            result = unchanged_work.with_fingerprint(task, gate, result)
            raise ReworkRequired(result._replace(costs_attempt=result.costs_attempt and not result.concern))
        case Objection(concern=concern, flag=flag) | Unknown(reason=concern, flag=flag):
            proof = result.proof if isinstance(result, Objection) else None
            note, concern = hide(valid_text(result.note)), hide(valid_text(concern))
            run.judgements[gate.name] = Judgement(key, note, flag, concern, proof=proof)
    if gate.phase is not Phase.APPROVING and gate is not PROOF and (note := run.judgements[gate.name].text):
        task.note(note)
    await update_proof(task)
    await task.save(judged)
    return True


async def update_proof(task: RunningTask) -> None:
    """Make the task show the proof of its present candidate. Nothing states one before the check passes."""
    proof, judgement = _proof(task), _judgements(task).get(PROOF.name)
    if judgement and (proof or judgement.concern) and judgement.text not in task.run.notes:
        task.note(judgement.text)
    if proof is not task.entry.proof:
        await task.live.edit_tasks(partial(_record_proof, task.run.id, proof))


async def wait_for_approval(task: RunningTask) -> None:
    """Returns once nothing more needs a person, or the gates have to look again. Raises `ReworkRequired`."""
    run = task.run
    while True:
        changed = task.live.changes.next_change()
        raise_on_rejection(task)
        if pending_gates(task) or not (found := concerns(task, task.events)):
            return
        if tuple(found) != run.awaits_approval_of:  # `approve-task` reads from the record what it approves
            run.awaits_approval_of = tuple(found)
            await task.save()
        await task.enter(Phase.APPROVING)
        await task.wait(_approval_wait(run.id, found))
        await changed.wait()


def raise_on_rejection(task: RunningTask) -> None:
    if rejections := pending_rejections(task.events):
        reasons = "\n\n".join(event.reason for event in rejections)
        numbers = tuple(event.number for event in rejections)
        cause = "a person rejected it"
        raise ReworkRequired(Objection(ReworkReason.REJECTED, cause, reasons, False, rejections=numbers))


def _approval_wait(task_id: str, concerns: dict[str, str]) -> Wait:
    lines = [text for text in concerns.values() if text != READY_TO_LAND] or [READY_TO_LAND]
    remedies = (
        Remedy("Read it", "diff", task_id),
        Remedy("Land it", "approve", task_id),
        Remedy("Send it back", "reject", task_id),
    )
    return Wait("\n".join(lines), AttentionKind.APPROVAL, remedies=remedies)


def _policy(task: RunningTask) -> Policy:
    return Policy.of(task.live.settings, task.run)


def _judgements(task: RunningTask) -> dict[str, Judgement]:
    return current_judgements(task.run, _policy(task))


def _proof(task: RunningTask) -> Proof | None:
    """The last that a gate has stated. Until the check has passed, there is none."""
    judged = _judgements(task)
    stated = [judgement.proof for judgement in judged.values() if judgement.proof]
    return stated[-1] if stated and CHECK.name in judged else None


def _record_proof(task_id: str, proof: Proof | None, store: TaskStore) -> None:
    store[task_id].proof = proof


def _words(result: GateResult) -> str:
    if isinstance(result, Objection):
        return result.cause
    return result.note if isinstance(result, Pass) else result.reason


async def _wait_for_green_base(task: RunningTask) -> None:
    while True:
        base = await task.repository.base_sha(task.run)
        on_base = await task.checks.check_base(task.run, base, green_since=None)
        if not (on_base and (failed := on_base.failed)):
            return
        failure = f"`{failed.step.command}` {failed.failure} on {task.run.base} by itself."
        remedy = (
            'Commit a fix there, or fix "check" in team.json, and waiting tasks go on. '
            'If it needs untracked files of yours, name them under "copy". '
            "A task with `--priority high` still starts, in case it is the fix."
        )
        is_our_fault = on_base.checkout_fault is CheckoutFault.PLACE
        lines = (
            *((failure, WRONG_PLACE) if is_our_fault else (f"The base is red: {failure}", remedy)),
            last_lines(failed.output, 6, 800),
        )
        await task.wait(Wait("\n".join(filter(None, lines)), AttentionKind.RED_BASE, shared=True))
        await task.live.changes.sleep(1)


class TaskFacts:
    """The `Facts` of one running task. Gates see only that protocol."""

    def __init__(self, task: RunningTask) -> None:
        self._task = task

    @property
    def commits(self) -> Commits:
        return self._task.repository

    def lead_report(self) -> str:
        return self._task.lead_report

    def task_text(self) -> str:
        return self._task.text()

    def title_of(self, task_id: str) -> str:
        entry = self._task.live.tasks.entries.get(task_id)
        return entry.task.title if entry else ""

    def was_sent_back(self, reason: ReworkReason) -> bool:
        return reason in self._task.run.rework_reasons

    async def run_step(self, candidate: Candidate, step: Step) -> Pass | StepFailure:
        checks, run = self._task.checks, self._task.run
        result, is_base_red = await checks.evaluate(run, candidate, step), False
        if step.name == "check" and isinstance(result, JobResult) and result.failed:
            # If this tree has failed before, the base was green then, so the fault is the work's own.
            is_rerun = unchanged_work.failures_of_same_work(self._task, CHECK)
            green_since = None if is_rerun else self._task.live.clock()
            on_base = await checks.check_base(run, candidate.base, green_since=green_since)
            is_base_red = bool(on_base and on_base.failed)
            if on_base and on_base.checkout_fault is CheckoutFault.KEPT_FILES:  # The task met the same fault.
                result = await checks.evaluate(run, candidate, step)
        return result if isinstance(result, Pass) else StepFailure(result, is_base_red, run.ignored)

    def may_fix_red_base(self) -> bool:
        return self._task.checks.should_tell_of_red_base(self._task.run)

    async def test_reports(self, commit: str, log_name: str) -> list[bytes]:
        return await self._task.checks.reports(self._task.run, commit, log_name)

    async def try_failing(self, candidate: Candidate, paths: Collection[str]) -> Trial:
        return await self._task.prover.try_failing(self._task.run, candidate, paths)

    async def try_tests_alone(
        self, candidate: Candidate, paths: Collection[str], texts: Mapping[str, str]
    ) -> Trial:
        return await self._task.prover.try_tests_alone(self._task.run, candidate, paths, texts)

    async def try_accept_on_base(self, candidate: Candidate) -> Trial:
        return await self._task.prover.try_accept_on_base(self._task.run, candidate)

    async def tested_parts(self) -> dict[str, bool]:
        return await self._task.prover.tested_parts(self._task.run)

    def has_passed(self, gate: Gate) -> bool:
        judgement = _judgements(self._task).get(gate.name)
        return judgement is not None and not judgement.concern

    def proof(self) -> Proof | None:
        return _proof(self._task)

    async def review(self, candidate: Candidate) -> Review:
        return await reviewer.review(self._task, candidate)
