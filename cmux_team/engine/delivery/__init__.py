"""What happens to work that has passed its gates, for each value of the `delivery` setting."""

from cmux_team.engine import judging
from cmux_team.engine.delivery import merge, pull_request
from cmux_team.engine.gates.gate import Gate
from cmux_team.engine.running_task import RunningTask
from cmux_team.engine.teardown import unchanged_result
from cmux_team.model.run import Phase
from cmux_team.model.task import Deliverable, RunResult, Status


def is_checked_in_queue(task: RunningTask, pending: list[Gate]) -> bool:
    """Whether only checks are left, which the merge queue runs better, on what will really land."""
    is_merged = task.live.settings.delivery in ("merge", "squash") and task.run.has_work_to_land
    only_checks = all(gate.runs_in_queue for gate in pending)
    has_failed = task.checks.has_unused_failure(task.run, task.candidate)
    needs_person = bool(judging.concerns(task, task.events))  # who is asked only about checked work
    return is_merged and only_checks and not (has_failed or needs_person or task.queue.is_too_deep)


async def deliver(task: RunningTask) -> None:
    """Ends the task, or returns to have its worktree and its gates looked at again."""
    run, delivery = task.run, task.live.settings.delivery
    if run.has_work_to_land and delivery in ("merge", "squash"):
        await merge.land(task)
    elif await task.workspace.differs_from(task.candidate) or not judging.may_land(task, task.events):
        await task.enter(Phase.COMMITTING)
    elif not task.candidate.files:
        await task.finish(unchanged_result(run))
    elif delivery == "branch":
        work = Deliverable("branch", run.branch, task.candidate.head)
        await task.finish(RunResult(Status.CLOSED, f"Left on branch {run.branch}.", work))
    else:
        await pull_request.publish(task)
