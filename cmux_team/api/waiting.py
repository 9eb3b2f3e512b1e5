"""Waiting for tasks and agents. Both read files only, so they outlast a restart of the manager."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from cmux_team.api.agents import find_agent
from cmux_team.errors import TeamError
from cmux_team.model.agent import Agent
from cmux_team.model.permissions import Caller
from cmux_team.model.schedule import failed_dependency, find_cycle
from cmux_team.model.task import Status, TaskEntry
from cmux_team.store.files import atomic_write, file_signature, locked
from cmux_team.store.inbox import list_inbox
from cmux_team.store.overview import Overview, read_overview
from cmux_team.store.runs import AgentFiles, read_run
from cmux_team.store.task_store import TaskStore
from cmux_team.store.task_sync import read_tasks
from cmux_team.store.team import Team

POLL = 0.03
REVIEW_EVERY = 1.0
GONE_FOR = 2.0  # an editor's save can take a file away for an instant


class Awaited(NamedTuple):
    closed: list[TaskEntry]
    failed: dict[str, str]  # why each will never close
    pending: list[str]  # what the time-out cut off


def await_tasks(
    team: Team,
    caller: Caller,
    task_ids: Sequence[str] | None,
    timeout: float | None = None,
    watch: Callable[[Overview, list[str]], None] = lambda overview, pending: None,
) -> Awaited:
    """With no ids, every task that is or becomes ready. `watch` sees each look, with what is pending."""
    for task_id in task_ids or ():
        if caller.task_id and _needs(task_id, caller, read_tasks(team)):
            raise TeamError(f"Task {task_id} cannot close before your own does, so the wait would never end.")
    began, wanted = time.monotonic(), dict.fromkeys(task_ids or ())
    deadline, last_seen = began + (math.inf if timeout is None else timeout), dict[str, float]()
    with _shown_as_waiting(team, caller, for_task=True):
        while True:
            overview, now = read_overview(team), time.monotonic()
            store = overview.store
            if task_ids is None:
                live = (e.id for e in store.entries.values() if e.status in (Status.READY, Status.ASSIGNED))
                wanted |= dict.fromkeys(task_id for task_id in live if not _needs(task_id, caller, store))
            last_seen |= {task_id: now for task_id in wanted if task_id not in store.missing}
            gone = {task_id for task_id in wanted if now - last_seen.get(task_id, began) > GONE_FOR}
            result = _sort_out(overview, list(wanted), gone, keep_drafts=task_ids is not None)
            watch(overview, result.pending)
            if caller.task_id in overview.runs:
                with suppress(OSError):
                    atomic_write(
                        AgentFiles(team, caller.agent_id).awaited, " ".join(result.pending), durable=False
                    )
            if not result.pending or now >= deadline:
                return result
            while file_signature(team.state_file) == store.signature and time.monotonic() < min(
                deadline, now + REVIEW_EVERY
            ):
                time.sleep(POLL)


def await_agents(
    team: Team, caller: Caller, names: Sequence[str], timeout: float | None = None
) -> list[Agent]:
    """Each as it is once all are done, or at the time-out. Whatever ends a task ends its agents."""
    ids = [find_agent(team, caller, name).id for name in names]
    for agent_id in ids:
        caller.require_own_task(agent_id.partition("-")[0])
    if caller.agent_id in ids:
        raise TeamError("That is you, so the wait would never end. Name the agents that you spawned.")
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    with _shown_as_waiting(team, caller, for_task=False):
        while True:
            # The inbox first: a message that is still there is about to reopen its agent.
            has_mail = any(letter.agent_id in ids and not letter.launch for letter in list_inbox(team))
            agents = [find_agent(team, caller, agent_id) for agent_id in ids]
            if (not has_mail and all(agent.is_done for agent in agents)) or time.monotonic() >= deadline:
                return agents
            time.sleep(POLL * 2)


def _needs(task_id: str, caller: Caller, store: TaskStore) -> bool:
    """Whether this task cannot close before the caller's own does."""
    return bool(caller.task_id and find_cycle(caller.task_id, [task_id], store.entries))


def _sort_out(overview: Overview, task_ids: list[str], gone: set[str], *, keep_drafts: bool) -> Awaited:
    entries, result = overview.store.entries, Awaited([], {}, [])
    for task_id in task_ids:
        entry = entries.get(task_id)
        if entry and entry.status is Status.CLOSED:
            result.closed.append(entry)
        elif culprit := failed_dependency(task_id, entries):
            fate = (
                f"was {entries[culprit].status}. {entries[culprit].journal}"
                if culprit in entries
                else "does not exist."
            )
            link = "" if culprit == task_id else f" depends on task {culprit}, which"
            result.failed[task_id] = f"Task {task_id}{link} {fate}".strip()
        elif task_id in gone and task_id not in overview.runs:
            result.failed[task_id] = f"Task {task_id} was deleted: its file is gone."
        elif keep_drafts or entries[task_id].status is not Status.DRAFT:
            result.pending.append(task_id)
    return result


@contextmanager
def _shown_as_waiting(team: Team, caller: Caller, *, for_task: bool) -> Iterator[None]:
    """The manager sees these locks: the agent is not quiet, and its task may give its slot back."""
    with ExitStack() as stack:
        if caller.task_id and read_run(team, caller.task_id):
            files = AgentFiles(team, caller.agent_id)
            for lock in (files.await_lock, *([files.await_task_lock] if for_task else [])):
                stack.enter_context(locked(lock, shared=True))
        yield
