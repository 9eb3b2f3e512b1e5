"""The tools that file and follow a team's tasks. Each call looks for the team, so a new one is found."""

import time
from collections.abc import Callable, Sequence
from inspect import Parameter, Signature
from typing import Annotated, Any, Literal

import anyio
from mcp.server.mcpserver import Context
from mcp.types import CallToolResult
from pydantic import Field

from cmux_team.actions import tasks as task_actions
from cmux_team.actions.table import Action, Offer, Target
from cmux_team.actions.waiting import await_tasks
from cmux_team.errors import TeamError
from cmux_team.model.task import Priority, TaskType, parse_id, parse_ids
from cmux_team.trace.lookup import find_requests
from cmux_team.ui.context import team_and_caller
from cmux_team.ui.mcp.results import as_json
from cmux_team.views.status import Overview, read_overview, status_json
from cmux_team.views.tasks import Json, task_json
from cmux_team.views.tasks import list_tasks as find_tasks
from cmux_team.views.team import find_team
from cmux_team.views.waiting import wait_json

HEARTBEAT = 15.0  # seconds between progress notifications, for clients that give up on a silent call

# Waits have threads of their own, so that no number of them holds up another call.
WAITS = anyio.CapacityLimiter(100)

Ids = Sequence[str | int]
Limit = Annotated[int, Field(ge=1, le=1000)]


def create_task(
    title: str,
    body: str = "",
    ready: bool = False,
    priority: Literal["high", "medium", "low"] = "medium",
    type: Literal["task", "blocker", "decision", "finding"] = "task",  # noqa: A002 - the front matter's key
    depends_on: Ids = (),
    role: str = "",
) -> CallToolResult:
    """File a task for the agent team; a draft unless ready. The body is all that its agent is told."""
    team, caller = team_and_caller()
    done = task_actions.create_task(
        team,
        caller,
        title=title,
        body=body,
        ready=ready,
        priority=Priority(priority),
        type=TaskType(type),
        depends_on=tuple(_ids(depends_on)),
        role=role,
    )
    entry, hints = done.entry, list(map(str, done.hints))
    return as_json({"id": entry.id, "status": entry.status, "file": entry.path, "hints": hints})


def list_tasks(
    status: Literal["open", "draft", "ready", "assigned", "closed", "aborted", "all"] = "open",
    limit: Limit = 50,
) -> CallToolResult:
    """List the team's latest tasks."""
    found = find_tasks(find_team(), None if status == "all" else status).entries
    tasks = [{key: value for key, value in task_json(entry).items() if value} for entry in found[-limit:]]
    return as_json({"tasks": tasks, "total": len(found)})


def status() -> CallToolResult:
    """Show what the team is running, what waits and why, and what needs a person."""
    return as_json(status_json(read_overview(find_team())))


async def await_task(
    context: Context[None, Any], task_ids: Ids, timeout_seconds: Annotated[float, Field(ge=0)] = 600
) -> CallToolResult:
    """Wait for tasks to end, and get their summaries. After a time-out, call again."""
    if not (ids := _ids(task_ids)):
        raise TeamError("Name the tasks to wait for, as in [12].")
    if WAITS.available_tokens < 1:
        raise TeamError(f"{WAITS.total_tokens} waits are under way. Name several tasks in one call.")
    return as_json(await anyio.to_thread.run_sync(_wait, context, ids, timeout_seconds, limiter=WAITS))


def search_traces(text: str, task_id: str | int = "", limit: Limit = 10) -> CallToolResult:
    """Find literal text in the recorded model requests of the team's agents."""
    task = parse_id(str(task_id)) if task_id else None
    shown = ("id", "time", "agent_id", "found_in", "excerpt")
    found = find_requests(find_team(), task_id=task, search=text, limit=limit)
    return as_json({"requests": [{key: getattr(request, key) for key in shown} for request in found]})


def tool_for(action: Action, offer: Offer) -> Callable[..., CallToolResult]:
    """The tool for an entry in the table of actions. The SDK reads its arguments from the signature."""

    def tool(ids: Ids = (), **answers: str | None) -> CallToolResult:
        team, caller = team_and_caller()
        given = {name: text for name, text in answers.items() if text is not None}
        done = action.run(team, caller, list(map(str, ids)), **given)
        return as_json({"message": done.message, "hints": list(map(str, done.hints))})

    named = Parameter.KEYWORD_ONLY
    parameters = [] if offer.on is Target.TEAM else [Parameter("ids", named, annotation=Ids)]
    for name in offer.asks:
        default = Parameter.empty if action.requires(name) else None
        parameters.append(Parameter(name, named, default=default, annotation=str))
    vars(tool)["__signature__"] = Signature(parameters)
    return tool


def _ids(given: Ids) -> list[str]:
    return parse_ids(",".join(map(str, given)))


def _wait(context: Context[None, Any], ids: list[str], timeout: float) -> Json:
    team, caller = team_and_caller()
    began, beats = time.monotonic(), 0

    def watch(overview: Overview, pending: list[str]) -> None:
        nonlocal beats
        anyio.from_thread.check_cancelled()
        if pending and time.monotonic() - began >= beats * HEARTBEAT:
            beats += 1
            anyio.from_thread.run(context.report_progress, beats, None, f"Waiting for {', '.join(pending)}")

    result = await_tasks(team, caller, ids, timeout, watch)
    answer = wait_json(read_overview(team), result)
    del answer["attention"]  # this tool does not return early for a person
    return answer
