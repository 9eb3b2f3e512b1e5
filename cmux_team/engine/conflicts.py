"""Sends a merge conflict to the lead, one task at a time for each file."""

from cmux_team.engine.running_task import RunningTask
from cmux_team.model.candidate import MergeConflict, Objection, ReworkReason
from cmux_team.model.run import Phase
from cmux_team.model.text import valid_text
from cmux_team.model.wait import Wait
from cmux_team.store.summaries import read_summary

QUOTED_TASKS = 5


async def send_back_conflict(task: RunningTask, conflict: MergeConflict) -> None:
    run, files = task.run, [valid_text(name) for name in conflict.files]
    is_with_base = conflict.name == run.base and task.live.settings.delivery in ("merge", "squash")
    if is_with_base and not task.queue.try_reserve(run.id, files):
        await task.workspace.abort_merge()
        await task.enter(Phase.COMMITTING)
        await wait_for_files(task, files)
        return
    evidence = "\n".join([*files, *await _describe_other_tasks(task, conflict)])
    is_repeat = run.conflicted_with == conflict.commit
    run.conflicted_with = conflict.commit
    if conflict.name.rpartition("/")[2] == run.base.rpartition("/")[2]:  # the base, here or on a remote
        run.before_conflict = run.before_conflict or conflict.before
    await task.request_rework(
        Objection(ReworkReason.CONFLICT, str(conflict), evidence, costs_attempt=is_repeat)
    )


async def wait_for_files(task: RunningTask, files: list[str]) -> None:
    """Wait until no other lead is resolving a conflict in these files, and reserve them for this task."""

    def reason() -> Wait | None:
        if task.queue.try_reserve(task.run.id, files):
            return None
        other = task.queue.reserved_by(files, other_than=task.run.id)
        return Wait(f"task {other}, which is resolving a conflict in the same files")

    await task.wait_while(reason)


async def _describe_other_tasks(task: RunningTask, conflict: MergeConflict) -> list[str]:
    """Describe the tasks on the other side of the conflict, so that the lead can keep their intent."""
    if not conflict.before:
        return []
    entries, lines = task.live.tasks.entries, []
    landings = await task.repository.landings(conflict.before.base, conflict.commit, conflict.files)
    for entry in [entries[each.task_id] for each in landings if each.task_id in entries][:QUOTED_TASKS]:
        lines.append(
            f"\nThe other side holds the work of task {entry.id}, which must stay: {entry.task.title}"
        )
        lines.append(read_summary(task.live.team, entry).lead_summary)
    return lines
