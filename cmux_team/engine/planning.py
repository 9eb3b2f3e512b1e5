"""The end of a planning task: its plan becomes drafts, or goes back to the planner."""

from cmux_team.backlog.plan import PLAN_SOURCE, file_plan
from cmux_team.engine.running_task import RunningTask
from cmux_team.errors import TeamError
from cmux_team.model.agent_output import Outcome
from cmux_team.model.candidate import Objection, ReworkReason, ReworkRequired
from cmux_team.model.task import NOTHING, RunResult, Status, TaskEntry, format_ids
from cmux_team.store.task_store import TaskStore


async def read_only_result(task: RunningTask) -> RunResult:
    """The result of a task that only reports. Raises `ReworkRequired` for a plan that cannot be used."""
    run = task.run
    if run.task.source != PLAN_SOURCE:
        return RunResult(Status.CLOSED, "It is read-only, so nothing landed.", NOTHING)
    if run.outcome is Outcome.NO_CHANGE_NEEDED:
        return RunResult(Status.CLOSED, "The planner found nothing to do.", NOTHING)
    output = task.lead_report

    def file_drafts(store: TaskStore) -> list[TaskEntry]:
        try:
            return file_plan(store, run.id, run.lead_id, output)
        except TeamError as error:
            raise ReworkRequired(
                Objection(ReworkReason.PLAN, "its plan cannot be used", str(error))
            ) from None

    ids = format_ids(entry.id for entry in await task.live.edit_tasks(file_drafts))
    journal = f"Its plan is in drafts {ids}. Start them with `cmux-team update-task {ids} --ready`."
    return RunResult(Status.CLOSED, journal, NOTHING)
