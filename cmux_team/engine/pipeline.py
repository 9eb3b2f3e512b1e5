"""The life of a task: prepare, work, commit, pass the gates, land, clean up.

Each phase is recorded before it acts, and can be run again. So recovery after a kill is this same code,
entered at the recorded phase.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import anyio

from cmux_team.engine import judging, lead, rounds, unchanged_work, verifier
from cmux_team.engine.circuit_breaker import Failure
from cmux_team.engine.conflicts import send_back_conflict
from cmux_team.engine.delivery import deliver, is_checked_in_queue
from cmux_team.engine.running_task import RunningTask
from cmux_team.engine.teardown import landed_result, teardown
from cmux_team.errors import RETRYABLE_ERRORS, ExecutorError, InfraError, JobLost, explain
from cmux_team.model.candidate import CannotMerge, MergeConflict, Objection, ReworkReason, ReworkRequired
from cmux_team.model.job import CommandResult, wait_after_lost_job
from cmux_team.model.run import Phase
from cmux_team.model.task import Deliverable
from cmux_team.model.text import last_lines, valid_text
from cmux_team.model.times import BackOff
from cmux_team.model.wait import AttentionKind, Wait
from cmux_team.store.runs import last_ended_run, mark_output
from cmux_team.system.waiting import run_until_interrupted

RETRY = BackOff(2, 30)

Step = Callable[[RunningTask], Awaitable[None]]


async def run_task(task: RunningTask) -> None:
    async with task.agents.supervised():
        await run_until_interrupted(partial(_advance_to_end, task), partial(_work_beside_lead, task))
    await _retry_with_backoff(task, _clean_up)


async def _advance_to_end(task: RunningTask) -> None:
    while not task.run.result:
        await _retry_with_backoff(task, _advance)


async def _work_beside_lead(task: RunningTask) -> None:
    """While the lead works, run the Verifier, and get a checkout ready for the check. It never returns."""
    await task.live.changes.wait_for(lambda: task.run.phase is not Phase.PREPARING)
    async with anyio.create_task_group() as group:
        group.start_soon(verifier.run_beside_lead, task)
        group.start_soon(_prepare_check, task)
    await anyio.sleep_forever()


async def _prepare_check(task: RunningTask) -> None:
    run, live = task.run, task.live
    will_be_checked = task.checks.steps(run) and not run.task.read_only
    if run.phase is Phase.WORKING and run.needs_lead and live.settings.setup and will_be_checked:
        with suppress(*RETRYABLE_ERRORS):  # The check meets the same failure, and reports it.
            await task.ports.executor.prepare(run, await task.repository.base_sha(run))


async def _next_step(task: RunningTask) -> None:
    try:
        match task.run.phase:
            case Phase.PREPARING:
                await _prepare(task)
            case Phase.WORKING if task.is_taken:
                await lead.wait_for_person(task)
            case Phase.WORKING:
                await lead.work(task)
            case Phase.VERIFYING:
                await verifier.join_tests(task)
            case Phase.COMMITTING:
                await _commit(task)
            case _ if await task.workspace.differs_from(task.candidate):
                await task.enter(Phase.COMMITTING)  # a person has edited the worktree
            case _:
                await _pass_gates_and_deliver(task)
    except MergeConflict as conflict:
        await send_back_conflict(task, conflict)


async def _prepare(task: RunningTask) -> None:
    run = task.run
    if commit := await _earlier_landing(task):
        await task.finish(landed_result(run, commit))
        return
    await rounds.judge_parts(task)
    if run.result:
        return
    if not task.is_taken:  # a person does not queue behind agents
        await task.wait_while(partial(task.breaker.wait_of, run.id))
        await task.acquire_slot()
    await task.upstream.pull(run, task.queue.lock)
    await task.workspace.create(repair=ReworkReason.WORKTREE in run.rework_reasons)
    await task.live.write(mark_output, task.live.team, run.id)
    if not await _merge_dependencies(task):
        return
    await rounds.judge_goal(task)
    if run.result:
        return
    await verifier.prepare(task)
    setup = await task.workspace.set_up()
    if setup and (setup.failure or setup.notes):
        task.note(setup.describe())
    can_be_fixed_here = task.is_taken or run.lead_id in task.agents.sessions
    if setup and setup.failure and not can_be_fixed_here:
        await _handle_failed_setup(task, setup)
        return
    if setup and not setup.failure:
        task.breaker.record_success(run.id, "setup")
    await task.enter(Phase.WORKING)


async def _commit(task: RunningTask) -> None:
    if task.run.task.read_only:
        await rounds.finish_read_only(task)
        return
    await task.acquire_slot()
    await task.workspace.commit()
    if not await _merge_dependencies(task):
        return
    task.run.ignored = await task.workspace.ignored_files()
    await task.upstream.pull(task.run, task.queue.lock)
    await task.update_candidate()
    await _pass_gates_and_deliver(task)


async def _pass_gates_and_deliver(task: RunningTask) -> None:
    await judging.update_proof(task)
    judging.raise_on_rejection(task)
    while gates := judging.pending_gates(task):
        unchanged_work.raise_on_known_failure(task, gates)
        if is_checked_in_queue(task, gates):
            break
        gate = gates[0]
        if gate.phase is not Phase.APPROVING:  # that phase begins when a person is asked
            await task.enter(gate.phase)
        if gate.needs_slot:
            await task.acquire_slot()
        if not await judging.judge(task, gate):
            await task.enter(Phase.COMMITTING)  # it may have waited for a better base, which it has to merge
            return
    await judging.wait_for_approval(task)
    if not judging.concerns(task, task.events):
        await deliver(task)


async def _clean_up(task: RunningTask) -> None:
    run = task.run
    if run.result and run.result.deliverable and run.result.deliverable.kind == "merged":
        task.upstream.request_push(run.base)
    await teardown(task.live, task.ports, run, task.workspace)


# Parts of preparing.


async def _earlier_landing(task: RunningTask) -> str | None:
    """Another clone may have run a task whose file came through git. The base's commits tell."""
    run = task.run
    if run.rework_count or not run.may_have_landed:
        return None
    landing = await task.repository.find_landing(run)
    return landing.commit if landing else None


async def _merge_dependencies(task: RunningTask) -> bool:
    """Work that was left on a branch, or landed on another base, is not in this base. False if it fails."""
    run, entries = task.run, task.live.tasks.entries
    for entry in [entries[task_id] for task_id in run.task.depends_on if task_id in entries]:
        work = entry.deliverable
        if not (work and work.sha) or (work.kind, work.branch) == ("merged", run.base) or entry.reverted_by:
            continue
        try:
            if not await task.repository.branch_contains(run.base, work.sha):
                since, commit = _change_of(task, entry.id, work)
                await task.workspace.merge(commit, f"the work of task {entry.id}", since)
        except CannotMerge as reason:
            await task.fail(
                f"It depends on task {entry.id}, whose work {reason}.\n"
                f"Bring that work to {run.base} yourself, and drop the dependency."
            )
            return False
    return True


def _change_of(task: RunningTask, task_id: str, work: Deliverable) -> tuple[str, str]:
    """From which commit to which. The first is empty for work on the same base, which is merged whole."""
    if work.kind == "merged":
        return f"{work.sha}^", work.sha
    last_run = last_ended_run(task.live.team, task_id)
    base = last_run.base if last_run else task.live.tasks[task_id].task.base_branch
    if base in ("", task.run.base):
        return "", work.sha
    if not (last_run and last_run.candidate):
        raise CannotMerge(f"cannot be told from the other commits of {base}")
    return last_run.candidate.base, last_run.candidate.head


async def _handle_failed_setup(task: RunningTask, setup: CommandResult) -> None:
    cause = f"`setup` {setup.failure}"
    failure = Failure(
        "setup", f"{cause} ({setup.step.command})", last_lines(setup.output, 6, 800), setup.seconds
    )
    if not await task.hold_if_shared(failure, is_last_try=True):
        await task.fail(f'{cause}. Fix "setup" in team.json.', setup.output)


# What can break into any step: a person's command, a broken worktree, the agents going back to work.


async def _advance(task: RunningTask) -> None:
    try:
        await _reconcile(task)
        if not task.run.result:
            interrupted = partial(task.live.changes.wait_for, partial(_is_interrupted, task, task.is_taken))
            await run_until_interrupted(partial(_next_step, task), interrupted)
    except ReworkRequired as required:
        await task.request_rework(required.objection)


def _is_interrupted(task: RunningTask, was_taken: bool) -> bool:
    if task.run.result:
        return False
    is_taken_now = task.is_taken and not was_taken
    return bool(task.entry.requested_result or _is_broken(task) or lead.is_reopened(task) or is_taken_now)


async def _reconcile(task: RunningTask) -> None:
    """Deal with what interrupted the last step, or with what a killed manager left."""
    run = task.run
    if run.result:
        await task.save()  # we are here again because that write failed
        return
    await _follow_renamed_base(task)
    if run.pending_merge_sha:  # the base may have moved without our seeing it
        if await task.repository.branch_contains(run.base, run.pending_merge_sha):
            await task.finish(landed_result(run, run.pending_merge_sha))
            return
        run.pending_merge_sha = ""
    if requested := task.entry.requested_result:
        await task.finish(requested)
    elif _is_broken(task):
        await task.request_rework(Objection(ReworkReason.WORKTREE, "its worktree was deleted or broken"))
        await task.agents.requeue_workers()
    elif lead.is_reopened(task):
        await task.enter(Phase.WORKING)


async def _follow_renamed_base(task: RunningTask) -> None:
    """A task keeps the base that it started with, unless that branch is gone and another is named."""
    run = task.run
    named = task.entry.task.base_branch or task.live.settings.base_branch
    if not named or named == run.base:
        return
    if not await task.repository.branch_contains(run.base, f"refs/heads/{run.base}"):
        task.note(f"{run.base} is gone, so it lands on {named}.")
        run.base = named
        await task.save()


def _is_broken(task: RunningTask) -> bool:
    return task.run.phase is not Phase.PREPARING and not task.workspace.is_valid


async def _retry_with_backoff(task: RunningTask, step: Step) -> None:
    """A failure that is not the work's fault costs no attempt. It is shown, and tried again."""
    failures = lost_jobs = 0
    while True:
        try:
            return await step(task)
        except JobLost as error:
            lost_jobs += 1
            wait, delay = wait_after_lost_job(task.run.id, valid_text(str(error)), lost_jobs)
        except RETRYABLE_ERRORS as error:
            failures += 1
            kind = AttentionKind.EXECUTOR if isinstance(error, ExecutorError) else AttentionKind.ERROR
            facts, remedies = explain(error)
            wait = Wait(valid_text(f"{facts}\nThis is tried again by itself."), kind, remedies=remedies)
            delay = max(
                RETRY.delay(failures - 2) if failures > 1 else 0,
                error.retry_after if isinstance(error, InfraError) else 0,
            )
        with suppress(OSError):  # on a full disk, not even the reason can be written
            await task.wait(wait)
        await anyio.sleep(0.5)
        await _sleep_unless_a_person_acts(task, delay)


async def _sleep_unless_a_person_acts(task: RunningTask, seconds: float) -> None:
    settings, was_taken, was_reopened = task.live.settings, task.is_taken, lead.is_reopened(task)

    def has_acted() -> bool:
        if (task.is_taken, lead.is_reopened(task)) != (was_taken, was_reopened):
            return True
        return task.live.settings is not settings or bool(task.entry.requested_result and not task.run.result)

    await task.live.changes.wait_for(has_acted, seconds=seconds)
