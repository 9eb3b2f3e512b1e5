"""The runs of a task that has parts. Each judges the round that has ended, and plans the next if need be.

Between two runs the task is ready, and waits for its parts. So it holds no slot and no worktree then.

| The task | Is done when | Its next parts come from |
|---|---|---|
| One that was split | Its parts have closed | (It has one round.) |
| A goal | Its `accept` passes on the base as well | A planner, who gets the command's output |
| A GitHub issue | The issue's task has closed | That task again, if it has failed |
| A GitHub Project | A Reviewer finds no gap | The same, and the issues that are filed for the gaps |
"""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from msgspec.structs import replace

from cmux_team.analysis.secrets import hide_secrets
from cmux_team.backlog.plan import file_plan, has_plan
from cmux_team.engine.running_task import RunningTask
from cmux_team.errors import TeamError, ToolTimeout, Unavailable
from cmux_team.model.agent_output import Outcome, Verdict, read_verdict
from cmux_team.model.candidate import Objection, ReworkReason, ReworkRequired
from cmux_team.model.events import GapsFiled, Judged
from cmux_team.model.job import JobResult, Step
from cmux_team.model.parts import delivered_work, parts_of, wait_for_parts
from cmux_team.model.run import Phase
from cmux_team.model.task import (
    IN_PARTS,
    MAX_RAISED_BY_ONE_TASK,
    NOTHING,
    PLAN_SOURCE,
    RunResult,
    Split,
    Status,
    TaskEntry,
    format_ids,
)
from cmux_team.model.text import fenced, last_lines, list_some, one_line, valid_text
from cmux_team.prompts.messages import render_message
from cmux_team.store.task_store import TaskStore

# What a run does under the team's lock to begin a round. It returns the journal, and raises `TeamError`.
BeginRound = Callable[[TaskStore], str]


# Before the lead starts. Each of these may end the run, and then no agent is launched.


async def judge_parts(task: RunningTask) -> None:
    """Do what needs no worktree."""
    split, parts = _split(task), _parts(task)
    if not split or await _wait_again(task):
        return
    if split.is_from_github:
        await _stop_if_refused(task, _judge_issues(task, split))
    elif parts and not task.run.task.accept:
        await _close(task)


async def judge_goal(task: RunningTask) -> None:
    """Run `accept` on the base. Parts that were left on branches have been merged into the worktree."""
    run, split = task.run, _split(task)
    if not (split and run.task.accept):
        return
    if run.conflicted_with:
        reason = (
            f"The goal cannot be judged, since the work on its branches conflicts. Merge it into {run.base}."
        )
        await _stop(task, reason)
        return
    commit = (await task.workspace.merge_base_branch()).head
    async with task.early_check():
        result = await task.checks.try_commit(run, commit, Step("accept", run.task.accept))
    verdict, output = _describe(task, result)
    await task.save(Judged("accept", run.revision, "pass" if result.ok else "objection", verdict))
    task.note(verdict)
    unfinished = [part for part in _parts(task) if part.status is not Status.CLOSED]
    if await _wait_again(task):
        return
    if result.failed and result.failed.step.name == "setup":
        await _stop(task, f"The goal cannot be judged. {verdict}", output)
    elif result.ok and unfinished:
        await _stop(task, f"{verdict} But part {_ids(unfinished)} has not landed.")
    elif result.ok and _parts(task):
        await _close(task, verdict)
    elif reason := _reason_to_stop(task, split):
        await _stop(task, f"The goal is not reached {reason}. {verdict}", output)
    else:
        run.goal_feedback = _goal_feedback(task, verdict, output, unfinished)


def _describe(task: RunningTask, result: JobResult) -> tuple[str, str]:
    """A sentence on how the command ended, and the end of its output."""
    command, hide = result.commands[-1], partial(hide_secrets, task.live.settings)
    ending = command.failure or "passes"
    if result.rewritten:
        ending = f"passes only by changing {list_some(result.rewritten)}"
    verdict = f"`{command.step.command}` {ending} on {task.run.base} ({command.log.name})."
    return hide(verdict), hide(valid_text(command.output))


def _reason_to_stop(task: RunningTask, split: Split) -> str:
    """Why there will be no other round. It is empty if there will be one."""
    has_landed_nothing = split.rounds and not delivered_work(split.latest_parts, task.live.tasks.entries)
    if has_landed_nothing and not split.is_from_github:
        return f"after round {split.rounds}, which landed nothing"
    if split.rounds >= (split.max_rounds or task.live.settings.max_attempts):
        return f"after {split.rounds} round{'' if split.rounds == 1 else 's'}"
    return ""


def _goal_feedback(task: RunningTask, verdict: str, output: str, unfinished: Sequence[TaskEntry]) -> str:
    context = partial(render_message, task.live.team, "plan", "context")
    feedback = context(edition="goal", verdict=verdict, text=fenced(output))
    lines = "\n".join(f"- {part.id} {part.task.title}: {one_line(part.journal, 500)}" for part in unfinished)
    return f"{feedback}\n{context(edition='unfinished', text=lines)}" if lines else feedback


# The lead.


def brief(task: RunningTask) -> str:
    """What the lead is asked to do: the task itself, or else to plan it."""
    split, team = _split(task), task.live.team
    if not split or split.is_from_github:
        return task.text()
    parts = [
        render_message(team, "plan", "request", text=task.text(), limit=MAX_RAISED_BY_ONE_TASK),
        render_message(team, "plan", "context", edition="ready") if split.starts_parts else "",
        task.run.goal_feedback,
    ]
    return "\n".join(filter(None, parts))


async def take_proposal(task: RunningTask) -> bool:
    """If a blocked lead proposes parts, file them as drafts and end the run. Return whether it does."""
    run, report = task.run, await task.agents.read_report(task.run.lead_id)
    if _split(task) or run.premade or report.outcome is not Outcome.BLOCKED or not has_plan(report.text):
        return False
    run.outcome = report.outcome

    def file_parts(store: TaskStore) -> str:
        store[run.id].split = Split()
        _file_plan(task, report.text, store)
        return f"Its lead proposes to split it. {one_line(report.question, 900)}".strip()

    await _begin_round(task, file_parts, keeps_work=True)
    return True


async def finish_read_only(task: RunningTask) -> None:
    """End a run that only reports. Raises `ReworkRequired` for a plan that cannot be used."""
    run, split = task.run, _split(task)
    if not split:
        await task.finish(RunResult(Status.CLOSED, "It is read-only, so nothing landed.", NOTHING))
    elif split.project:
        await _stop_if_refused(task, _take_review(task, split))
    elif run.outcome is not Outcome.NO_CHANGE_NEEDED:
        await _begin_round(task, partial(_file_plan, task, task.lead_report))
    elif task.entry.closes_once_planned:
        await task.finish(RunResult(Status.CLOSED, "The planner found nothing to do.", NOTHING))
    else:
        await _end_with(task, partial(_give_up_splitting, task))


def _give_up_splitting(task: RunningTask, store: TaskStore) -> RunResult:
    """`No change needed` may mean that it is done, or that it needs no parts. So a person decides."""
    store.undo_split(store[task.run.id])
    return _failure(task, "The planner proposed no parts.", task.lead_report)


def _file_plan(task: RunningTask, output: str, store: TaskStore) -> str:
    entry = store[task.run.id]
    try:
        parts = file_plan(store, entry, task.run.lead_id, hide_secrets(task.live.settings, output))
    except TeamError as error:
        raise ReworkRequired(Objection(ReworkReason.PLAN, "its plan cannot be used", str(error))) from None
    if not entry.closes_once_planned:
        return _describe_round(entry, task.live.settings.max_attempts)
    if drafts := format_ids(part.id for part in parts if part.status is Status.DRAFT):
        return f"Its plan is in drafts {drafts}. They start once they are made ready."
    return f"Its plan is in tasks {_ids(parts)}."


# GitHub.


async def _judge_issues(task: RunningTask, split: Split) -> None:
    """Tasks that have failed get another round. A Project is reviewed once there are none."""
    due = [part.id for part in _parts(task) if part.failed]
    if due and (reason := _reason_to_stop(task, split)):
        await _stop(task, f"It is not done {reason}: task {format_ids(due)} has failed.")
        return
    if due and split.project:
        due = await task.ports.open_forge().import_project(split.project)
    if due:
        await _begin_round(task, partial(_start_tasks, task, due))
    elif split.project:
        await task.ports.open_forge().write_requirements(task.run.id, split.project)
    elif any(part.status is Status.CLOSED for part in _parts(task)):
        await _close(task)
    else:
        journal = "The task of its issue was aborted or deleted, or depends on one that was."
        await task.finish(RunResult(Status.ABORTED, journal, NOTHING))


async def _take_review(task: RunningTask, split: Split) -> None:
    """File the Reviewer's gaps as issues. Their tasks are the next round."""
    forge, report = task.ports.open_forge(), hide_secrets(task.live.settings, task.lead_report)
    gaps = await forge.file_gaps(split.project, report)
    await task.save(GapsFiled(tuple(gaps)))
    if await _wait_again(task):
        return
    if not gaps and read_verdict(report) is not Verdict.APPROVED:
        await _stop(task, "The Reviewer neither approved nor named a gap.", report)
    elif not gaps:
        await _close(task, "The Reviewer found no gap.")
    elif not split.starts_parts:
        await _close(task, f"Its gaps are in {list_some([gap.url for gap in gaps], 10)}.")
    elif reason := _reason_to_stop(task, split):
        await _stop(task, f"It is not done {reason}: the Reviewer has found gaps.")
    elif due := await forge.import_project(split.project):
        await _begin_round(task, partial(_start_tasks, task, due))
    else:
        await _stop(task, "Each of its gaps has been worked on or closed already. Look at their issues.")


def _start_tasks(task: RunningTask, task_ids: Sequence[str], store: TaskStore) -> str:
    store.begin_round(store[task.run.id], [store[task_id] for task_id in task_ids])
    return _describe_round(store[task.run.id], task.live.settings.max_attempts)


async def _stop_if_refused(task: RunningTask, step: Awaitable[None]) -> None:
    """GitHub would refuse the same call again. An outage is the pipeline's to show and to wait out."""
    try:
        await step
    except (Unavailable, ToolTimeout):
        raise
    except TeamError as error:
        await _stop(task, str(error))


# How a run ends.


async def _wait_again(task: RunningTask) -> bool:
    """End the run if a person has restarted or added a part since it began. Return whether they have."""
    if has_open_parts := bool(wait_for_parts(task.entry, task.live.tasks.entries)):
        await task.finish(RunResult(Status.READY, task.run.previous_result, NOTHING))
    return has_open_parts


async def _begin_round(task: RunningTask, begin: BeginRound, *, keeps_work: bool = False) -> None:
    def change(store: TaskStore) -> RunResult:
        journal = valid_text(begin(store))
        status = Status.CLOSED if store[task.run.id].closes_once_planned else Status.READY
        return RunResult(status, journal, None if keeps_work else NOTHING)

    await _end_with(task, change)


async def _end_with(task: RunningTask, change: Callable[[TaskStore], RunResult]) -> None:
    """Change the tasks and end the run in one transaction, so that a kill cannot file any part twice."""

    def change_and_end(store: TaskStore) -> RunResult:
        result = store[task.run.id].requested_result or change(store)
        store.save_run(replace(task.run, phase=Phase.CLEANING, result=result))
        return result

    await task.finish(await task.live.edit_tasks(change_and_end))


async def _close(task: RunningTask, verdict: str = "") -> None:
    parts = _parts(task)
    work = delivered_work([part.id for part in parts], task.live.tasks.entries)
    lines = [f"It was done in parts {_ids(parts)}." if parts else "", verdict]
    if reverted := [each for each in work if each.reverted_by]:
        lines.append(f"Task {_ids(reverted)} has been reverted since.")
    if parts and not work:
        lines.append("None of them changed anything.")
    await task.finish(RunResult(Status.CLOSED, " ".join(filter(None, lines)), IN_PARTS if work else NOTHING))


async def _stop(task: RunningTask, reason: str, evidence: str = "") -> None:
    await task.finish(_failure(task, reason, evidence))


def _failure(task: RunningTask, reason: str, evidence: str) -> RunResult:
    """Unlike the result of `RunningTask.fail`, it keeps no work, since a planner's edits are thrown away."""
    journal = hide_secrets(task.live.settings, valid_text(f"{reason}\n{last_lines(evidence, 12, 1500)}"))
    return RunResult(Status.ABORTED, journal.strip(), NOTHING, failed=True)


def _describe_round(entry: TaskEntry, max_attempts: int) -> str:
    assert entry.split
    if entry.is_goal:
        return entry.split.describe_round(max_attempts)
    return f"It is split into parts {format_ids(entry.parts)}."


def _split(task: RunningTask) -> Split | None:
    """A request is always planned, even if only its file says so, as in another clone."""
    return task.entry.split or (Split() if task.run.task.source == PLAN_SOURCE else None)


def _parts(task: RunningTask) -> list[TaskEntry]:
    return parts_of(task.entry, task.live.tasks.entries)


def _ids(entries: Sequence[TaskEntry]) -> str:
    return format_ids(entry.id for entry in entries)
