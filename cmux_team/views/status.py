"""The whole team at one moment, as `status --json` gives it, and how to tell that it has changed."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress

from cmux_team.model.agent import Agent
from cmux_team.model.attention import Attention
from cmux_team.model.run import Run
from cmux_team.model.task import Status
from cmux_team.store.files import file_signature
from cmux_team.store.log import log_tail
from cmux_team.store.overview import Overview, read_overview
from cmux_team.store.routes import proxy_pid
from cmux_team.store.services import manager_is_running
from cmux_team.store.task_store import TaskStore
from cmux_team.store.team import Team
from cmux_team.views.period import Period, last_looked, read_period, spend_since
from cmux_team.views.quota import read_quotas
from cmux_team.views.tasks import Json

__all__ = ["Overview", "read_overview"]  # also public: all that is defined here


def status_json(overview: Overview, log_lines: int = 5, period: Period | None = None) -> Json:
    """`period` is by default what has happened since the person last looked."""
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
        "attention": [attention_json(overview, item) for item in overview.attention],
        "notices": overview.notices,
        "spend_today": usage.today(),
        "quota": read_quotas(overview),
        "rate_limited_until": usage.limited_until if usage.limited_until > time.time() else None,
        "recent": _period_json(store, period or read_period(store, last_looked(store.team))),
        "log": log_tail(store.team, log_lines),
    }


def attention_json(overview: Overview, item: Attention) -> Json:
    from cmux_team.actions.table import offered_for_item

    offered = offered_for_item(overview, item)
    return {
        "task_id": item.task_id,
        "kind": item.kind,
        "reason": item.reason,
        "agent_id": item.agent_id,
        "blocker_id": item.blocker_id,
        "actions": [{"kind": each.action.name, "target": each.target} for each in offered],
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


def _period_json(store: TaskStore, period: Period) -> Json:
    ids = {what: [entry.id for entry in entries] for what, entries in period.groups.items()}
    return {"since": period.since or None, "spend": spend_since(store.team, period.since), **ids}


def change_token(team: Team) -> list[object]:
    """A value that changes when the team does. It costs a few `stat` calls for each running task.

    A record is replaced by renaming, which also changes its folder, so it is enough to look at folders.
    """
    paths = (
        team.state_file,
        team.history_file,
        team.settings_file,
        team.tasks,
        team.artifacts,
        team.run,
        team.logs / "manager.log",
        team.run / "master",
    )
    token: list[object] = []
    with suppress(OSError):  # `read_overview` reports the error
        token += map(file_signature, paths)
        token.append(manager_is_running(team))
        for task_folder in _subfolders(f"{team.run}/tasks"):
            token += map(file_signature, (task_folder, *_subfolders(task_folder)))
    return token


def _subfolders(parent: str) -> Iterator[str]:
    with suppress(FileNotFoundError), os.scandir(parent) as listing:
        yield from (item.path for item in listing if item.is_dir())
