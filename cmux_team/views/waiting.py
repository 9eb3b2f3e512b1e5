"""A wait for tasks to end: its result, and what a person has to do before they can end."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from cmux_team.model.attention import Attention
from cmux_team.model.graph import with_dependencies
from cmux_team.model.task import Status, TaskEntry, TaskType
from cmux_team.model.wait import AttentionKind
from cmux_team.remedies import RESUME, START, Remedy
from cmux_team.store.files import is_locked
from cmux_team.store.overview import Overview
from cmux_team.store.services import manager_is_running, watchdog_lock
from cmux_team.store.summaries import read_summary
from cmux_team.store.team import Team
from cmux_team.views.status import attention_json
from cmux_team.views.tasks import Json

# An item of these kinds that names no task holds every task.
_HOLDS_ALL_WORK = (
    AttentionKind.DISK,
    AttentionKind.CRASH_LOOP,
    AttentionKind.SETUP,
    AttentionKind.BUDGET,
    AttentionKind.LOGIN,
    AttentionKind.API_ERROR,
)


class WaitResult(NamedTuple):
    closed: list[TaskEntry]
    failed: dict[str, str]  # why each will never close
    pending: list[str]  # still open when the wait ended
    attention: Sequence[Attention] = ()  # with `until_attention`: what they need from a person


def wait_json(overview: Overview, result: WaitResult) -> Json:
    store = overview.store

    def summary(task_id: str) -> str:
        return read_summary(store.team, store[task_id]).text if task_id in store.entries else ""

    return {
        "closed": [{"id": entry.id, "summary": summary(entry.id)} for entry in result.closed],
        "failed": [
            {"id": task_id, "reason": reason, "summary": summary(task_id)}
            for task_id, reason in result.failed.items()
        ],
        "pending": [_pending_json(overview, task_id) for task_id in result.pending],
        "attention": [attention_json(overview, item) for item in result.attention],
    }


def _pending_json(overview: Overview, task_id: str) -> Json:
    wait, entry = overview.waits.get(task_id), overview.store.entries.get(task_id)
    return {
        "id": task_id,
        "status": entry.status if entry else None,
        "waiting": str(wait) if wait else None,
        "attention": [item.reason for item in overview.attention if item.task_id == task_id],
    }


def needs_of(overview: Overview, task_ids: Collection[str]) -> list[Attention]:
    """What a person has to do before these tasks, and the tasks that they depend on, can end."""
    if not overview.manager and not _is_stopped(overview.store.team):
        return []  # it is starting, and has not brought the records up to date
    needed = set(with_dependencies(task_ids, overview.store.entries, Status.READY))
    # Tasks that wait for the same reason share one item, which names no task.
    team_kinds = {
        *_HOLDS_ALL_WORK,
        *(wait.attention_kind for each, wait in overview.waits.items() if each in needed),
    }

    def is_in_the_way(item: Attention) -> bool:
        if item.task_id is None:
            return item.kind in team_kinds and not item.agent_id
        return (item.task_id in needed or item.blocker_id in needed) and not _is_for_the_lead(overview, item)

    return [*_not_started(overview, task_ids, needed), *filter(is_in_the_way, overview.attention)]


def _is_for_the_lead(overview: Overview, item: Attention) -> bool:
    """A sub-agent that has ended badly is its lead's to deal with. A lead that crashed is started again."""
    agent, lead = (
        overview.agent_for(item.task_id or "", item.agent_id),
        overview.agent_for(item.task_id or ""),
    )
    has_sub_agent_ended = agent is not None and agent is not lead and agent.is_done
    return item.kind is AttentionKind.CRASH or (has_sub_agent_ended and not item.blocker_id)


def _not_started(overview: Overview, task_ids: Collection[str], needed: set[str]) -> Iterator[Attention]:
    """A stopped team, a pause and a draft. `status` does not list these, since a person chose them."""
    entries = [entry for entry in overview.store.entries.values() if entry.id in needed]
    if not overview.manager:
        yield Attention(None, AttentionKind.STOPPED, "The team is stopped.", remedies=(START,))
    if overview.paused and any(entry.status is Status.READY for entry in entries):
        yield Attention(None, AttentionKind.PAUSED, "No new task starts.", remedies=(RESUME,))
    for entry in entries:
        if entry.id in task_ids and entry.status is Status.DRAFT and entry.task.type is not TaskType.BLOCKER:
            remedy = Remedy("Start it", "ready", entry.id)
            yield Attention(entry.id, AttentionKind.DRAFT, "It is a draft.", remedies=(remedy,))


def _is_stopped(team: Team) -> bool:
    """Whether the team is stopped. It is not while `start` runs, or a killed manager is being restarted."""
    locks = (watchdog_lock(team, "manager"), team.run / "start.lock")
    return not (manager_is_running(team) or any(map(is_locked, locks)))
