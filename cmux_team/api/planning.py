"""Asking a planner to turn one request into draft tasks."""

from cmux_team.api.editing import EditResult, create_task
from cmux_team.backlog.plan import PLAN_SOURCE, drafts_of
from cmux_team.errors import TeamError
from cmux_team.model.permissions import Caller, Permission
from cmux_team.model.task import MAX_RAISED_BY_ONE_TASK, Priority, TaskEntry, clean_title
from cmux_team.prompts.messages import render_message
from cmux_team.store.task_sync import read_tasks
from cmux_team.store.team import Team

MAX_REQUEST_IN_TITLE = 72


def plan(team: Team, caller: Caller, request: str) -> EditResult:
    """Files a read-only task for a planner. The drafts exist once that task has closed."""
    caller.require(Permission.MANAGE_TASKS)
    if not request.strip():
        raise TeamError("The request is empty. Say what should be built.")
    first_line = request.strip().partition("\n")[0].lstrip("# ")
    return create_task(
        team,
        caller,
        title=f"Plan: {clean_title(first_line, MAX_REQUEST_IN_TITLE)}",
        body=render_message(team, "plan", "request", text=request, limit=MAX_RAISED_BY_ONE_TASK),
        ready=True,
        role="planner",
        read_only=True,
        priority=Priority.HIGH,  # a person waits for it, so it goes ahead of the backlog
        source=PLAN_SOURCE,
    )


def planned_tasks(team: Team, plan_id: str) -> list[TaskEntry]:
    return drafts_of(read_tasks(team), plan_id)
