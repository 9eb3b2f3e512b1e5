"""The JSON shapes of tasks, agents, status and waits, which scripts rely on."""

import time
from typing import TYPE_CHECKING, Any

from cmux_team.api.activity import Activity, activity_since, describe_ending, last_looked, spend_since
from cmux_team.model.agent import Agent
from cmux_team.model.run import Run
from cmux_team.model.task import Status, TaskEntry
from cmux_team.store.log import log_tail
from cmux_team.store.overview import Overview
from cmux_team.store.routes import proxy_pid
from cmux_team.store.summaries import read_summary
from cmux_team.store.task_store import TaskStore

if TYPE_CHECKING:
    from cmux_team.api.waiting import WaitResult

Json = dict[str, Any]


def task_json(entry: TaskEntry) -> Json:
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
        "created_at": task.created_at or None,
        "created_by": task.created_by or None,
        "journal": entry.journal or None,
        "deliverable": entry.deliverable,
        "branch": entry.branch or None,
        "ending": None if entry.is_open else describe_ending(entry),
        "flags": entry.flags,
        "reverted_by": entry.reverted_by or None,
    }


def agent_json(agent: Agent) -> Json:
    return {
        "id": agent.id,
        "task_id": agent.task_id or None,
        "role": agent.role,
        "title": agent.title,
        "state": agent.state,
        "pane": agent.pane or None,
        "pid": agent.pid or None,
    }


def status_json(overview: Overview, log_lines: int = 5, activity: Activity | None = None) -> Json:
    """`activity` is by default what has happened since the person last looked."""
    store, manager, usage = overview.store, overview.manager, overview.usage
    return {
        "manager": {
            "running": manager is not None,
            "pid": manager and manager.pid,
            "tmux_socket": manager and manager.tmux_socket,
            "paused": overview.paused,
        },
        "master": overview.master and agent_json(overview.master),
        "proxy": {"pid": proxy_pid(store.team)},
        "conductors": [_run_json(overview, run) for run in overview.runs.values()],
        "tasks": count_tasks(store),
        "waiting": [{"task_id": task_id, "reason": str(wait)} for task_id, wait in overview.waits.items()],
        "attention": overview.attention,
        "notices": overview.notices,
        "spend_today": usage.today(),
        "rate_limited_until": usage.limited_until if usage.limited_until > time.time() else None,
        "recent": _activity_json(store, activity or activity_since(store, last_looked(store.team))),
        "log": log_tail(store.team, log_lines),
    }


def wait_json(overview: Overview, result: "WaitResult") -> Json:
    store = overview.store

    def summary(task_id: str) -> str:
        return read_summary(store.team, store[task_id]) if task_id in store.entries else ""

    return {
        "closed": [{"id": entry.id, "summary": summary(entry.id)} for entry in result.closed],
        "failed": [
            {"id": task_id, "reason": reason, "summary": summary(task_id)}
            for task_id, reason in result.failed.items()
        ],
        "pending": [_pending_json(overview, task_id) for task_id in result.pending],
        "attention": result.attention,
    }


def count_tasks(store: TaskStore) -> dict[str, int]:
    counts = dict.fromkeys(map(str, Status), 0)
    for entry in store.entries.values():
        counts[entry.status] += 1
    return {"open": counts[Status.DRAFT] + counts[Status.READY] + counts[Status.ASSIGNED], **counts}


def _run_json(overview: Overview, run: Run) -> Json:
    return {
        "task_id": run.id,
        "title": run.task.title,
        "phase": run.phase,
        "worktree": run.worktree,
        "branch": run.branch,
        "attempts": run.attempts,
        "waiting": str(run.waiting) if run.waiting else None,
        "agents": [agent_json(agent) for agent in overview.agents[run.id]],
        "command": overview.commands.get(run.id),
        "queued_messages": [
            {"agent_id": agent.id, "text": text}
            for agent in overview.agents[run.id]
            for text in overview.messages.get(agent.id, ())
        ],
    }


def _activity_json(store: TaskStore, activity: Activity) -> Json:
    ids = {what: [entry.id for entry in entries] for what, entries in activity.groups.items()}
    return {"since": activity.since or None, "spend": spend_since(store.team, activity.since), **ids}


def _pending_json(overview: Overview, task_id: str) -> Json:
    wait, entry = overview.waits.get(task_id), overview.store.entries.get(task_id)
    return {
        "id": task_id,
        "status": entry.status if entry else None,
        "waiting": str(wait) if wait else None,
        "attention": [item.reason for item in overview.attention if item.task_id == task_id],
    }
