"""The list of tasks, and one task: its text, its summary and what its agents wrote."""

from typing import Any, NamedTuple

from cmux_team.model.run import Run
from cmux_team.model.task import Status, TaskEntry
from cmux_team.model.wait import Wait
from cmux_team.store.overview import Overview, read_overview
from cmux_team.store.runs import last_ended_run
from cmux_team.store.summaries import read_output, read_summary, summary_file
from cmux_team.store.task_sync import read_tasks, starting_text
from cmux_team.store.team import Team
from cmux_team.views.states import ending

__all__ = ["read_summary"]  # also public: all that is defined here

MAX_OUTPUTS = 20

Json = dict[str, Any]


class TaskList(NamedTuple):
    entries: list[TaskEntry]
    problems: list[str]  # task files that could not be read


class TaskDetails(NamedTuple):
    entry: TaskEntry
    run: Run | None
    wait: Wait | None
    body: str
    summary: str  # empty while the task is open


def list_tasks(team: Team, status: str | None = None, *, thorough: bool = False) -> TaskList:
    """`status` is a task status or "open". Deleted tasks are listed only when asked for."""
    store = read_tasks(team, thorough=thorough)
    entries = list(store.entries.values()) if status == Status.DELETED else store.listed()
    if status == "open":
        entries = [entry for entry in entries if entry.is_open]
    elif status:
        entries = [entry for entry in entries if entry.status == status]
    return TaskList(entries, store.describe_problems())


def task_details(team: Team, task_id: str) -> TaskDetails:
    overview = read_overview(team, read_tasks(team, thorough=True))
    entry = overview.store[task_id]
    run = overview.runs.get(task_id)
    body = overview.store.file(entry).body
    summary = "" if entry.is_open else read_summary(team, entry).text
    return TaskDetails(entry, run, overview.waits.get(task_id), body, summary)


def task_body(overview: Overview, entry: TaskEntry) -> str:
    """The task's text. For a running task, it is the text that the task started with."""
    store = overview.store
    return (starting_text(store.team, entry) if entry.id in overview.runs else store.file(entry)).body


def latest_run(overview: Overview, task_id: str) -> Run | None:
    return overview.runs.get(task_id) or last_ended_run(overview.store.team, task_id)


def task_outputs(team: Team, task_id: str, first: str = "") -> dict[str, str]:
    """What the task's agents wrote, by file name. The output of the agent with role id `first` is first."""
    paths = sorted(set(team.output(task_id).glob("*.md")) - {summary_file(team, task_id)})
    paths.sort(key=lambda path: path.stem != first)
    return {path.name: read_output(path) for path in paths[:MAX_OUTPUTS]}


def task_json(entry: TaskEntry) -> Json:
    """A task as every command and MCP tool gives it. Scripts rely on these keys."""
    task = entry.task
    return {
        "id": entry.id,
        "title": task.title,
        "status": entry.status,
        "priority": task.priority,
        "type": task.type,
        "depends_on": task.depends_on,
        "file": entry.path,
        "role": task.role or None,
        "agent": task.agent or None,
        "base_branch": task.base_branch or None,
        "exclusive": task.exclusive,
        "run_after_all": task.run_after_all,
        "verify": task.verify,
        "review": task.review,
        "created_at": task.created_at or None,
        "created_by": task.created_by or None,
        "journal": entry.journal or None,
        "deliverable": entry.deliverable,
        "branch": entry.branch or None,
        "ending": ending(entry),
        "flags": entry.flags,
        "proof": entry.proof,
        "reverted_by": entry.reverted_by or None,
        "parent": entry.parent or None,
        "parts": entry.parts,
    }
