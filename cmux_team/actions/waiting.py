"""Waiting for tasks and agents. It only reads files, so a wait survives a restart of the manager."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from cmux_team.errors import TeamError
from cmux_team.model.agent import Agent
from cmux_team.model.attention import Attention
from cmux_team.model.events import undelivered_messages
from cmux_team.model.graph import failed_dependency
from cmux_team.model.permissions import Caller
from cmux_team.model.run import Phase
from cmux_team.model.schedule import find_cycle
from cmux_team.model.task import Status
from cmux_team.model.wait import AttentionKind
from cmux_team.store.files import atomic_write, file_signature, locked
from cmux_team.store.history import History
from cmux_team.store.overview import Overview, read_overview
from cmux_team.store.runs import AgentFiles, read_run
from cmux_team.store.task_store import TaskStore
from cmux_team.store.task_sync import read_tasks
from cmux_team.store.team import Team
from cmux_team.views.agents import find_agent
from cmux_team.views.waiting import WaitResult, needs_of

POLL = 0.03
REREAD_INTERVAL = 1.0
SLOT_INTERVAL = 0.2
ATTENTION_GRACE = 1.5  # seconds; an item outlives its cause until the manager has noticed


class _AwaitedTasks:
    """What one wait remembers from one read of the team to the next."""

    def __init__(self, caller: Caller, task_ids: Sequence[str] | None) -> None:
        self._caller, self._is_for_all = caller, task_ids is None
        self._task_ids = list(task_ids or ())
        self._first_seen: dict[str, float] = {}  # by attention item

    def classify(self, overview: Overview) -> WaitResult:
        store, known = overview.store, set(self._task_ids)
        for entry in store.entries.values() if self._is_for_all else ():
            is_new = entry.status in (Status.READY, Status.ASSIGNED) and entry.id not in known
            if is_new and not _depends_on_caller(entry.id, self._caller, store):
                self._task_ids.append(entry.id)
        return _classify(overview, self._task_ids, keep_drafts=not self._is_for_all)

    def has_lasting_need(self, needs: list[Attention], now: float) -> bool:
        self._first_seen = {item.key: self._first_seen.get(item.key, now) for item in needs}
        return any(now - seen >= ATTENTION_GRACE for seen in self._first_seen.values())


def await_tasks(
    team: Team,
    caller: Caller,
    task_ids: Sequence[str] | None,
    timeout: float | None = None,
    watch: Callable[[Overview, list[str]], None] = lambda overview, pending: None,
    *,
    until_attention: bool = False,
    until_planned: bool = False,
) -> WaitResult:
    """With no ids, waits for every task that is or becomes ready. `watch` is called after each read.

    With `until_attention`, it also returns when only a person can bring the tasks to their end.
    With `until_planned`, it no longer waits for a task that has parts for a person to read.
    """
    for task_id in task_ids or ():
        if caller.task_id and _depends_on_caller(task_id, caller, read_tasks(team)):
            raise TeamError(f"Task {task_id} cannot close before your own does, so the wait would never end.")
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    awaited = _AwaitedTasks(caller, task_ids)
    with _marked_as_waiting(team, caller, for_task=True):
        while True:
            signature = file_signature(team.state_file)
            overview, now = read_overview(team), time.monotonic()
            result = awaited.classify(overview)
            if until_planned:
                planned = {item.task_id for item in overview.attention if item.kind is AttentionKind.PARTS}
                result = result._replace(pending=[each for each in result.pending if each not in planned])
            watch(overview, result.pending)
            _record_awaited(overview, caller, result.pending)
            is_over = now >= deadline or not (result.pending or _has_no_slot(overview, caller))
            if until_attention and result.pending:
                needs = needs_of(overview, [*result.pending, *result.failed])
                if awaited.has_lasting_need(needs, now) or is_over:
                    return result._replace(attention=needs)
            if is_over:
                return result
            reread_at = min(deadline, now + (REREAD_INTERVAL if result.pending else SLOT_INTERVAL))
            while file_signature(team.state_file) == signature and time.monotonic() < reread_at:
                time.sleep(POLL)


def await_agents(
    team: Team, caller: Caller, names: Sequence[str], timeout: float | None = None
) -> list[Agent]:
    """Returns the agents when all are done, or at the time-out. When a task ends, its agents end too."""
    ids = [find_agent(team, caller, name).id for name in names]
    for agent_id in ids:
        caller.require_own_task(agent_id.partition("-")[0])
    if caller.agent_id in ids:
        raise TeamError("That is you, so the wait would never end. Name the agents that you spawned.")
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    history, task_ids = History(team), {agent_id.partition("-")[0] for agent_id in ids}
    with _marked_as_waiting(team, caller, for_task=False):
        while True:
            # Read the history first: a message that is on its way is about to restart its agent.
            messages = [
                each for task_id in task_ids for each in undelivered_messages(history.events(task_id))
            ]
            agents = [find_agent(team, caller, agent_id) for agent_id in ids]
            has_message = any(
                each.agent_id == agent.id and each.number > agent.last_event and read_run(team, agent.task_id)
                for each in messages
                for agent in agents
            )
            if (not has_message and all(agent.is_done for agent in agents)) or time.monotonic() >= deadline:
                return agents
            time.sleep(POLL * 2)


def _record_awaited(overview: Overview, caller: Caller, task_ids: list[str]) -> None:
    """So that the manager can say what the caller's own task waits for."""
    if caller.task_id in overview.runs:
        with suppress(OSError):
            files = AgentFiles(overview.store.team, caller.agent_id)
            atomic_write(files.awaited, " ".join(task_ids), durable=False)


def _has_no_slot(overview: Overview, caller: Caller) -> bool:
    """A task gives up its slot while its agents wait. They go on only when it has one again."""
    run = overview.runs.get(caller.task_id)
    return bool(overview.manager and run and run.waiting and run.phase is Phase.WORKING)


def _depends_on_caller(task_id: str, caller: Caller, store: TaskStore) -> bool:
    """Whether this task cannot close before the caller's own does."""
    return bool(caller.task_id and find_cycle(caller.task_id, [task_id], store.entries))


def _classify(overview: Overview, task_ids: list[str], *, keep_drafts: bool) -> WaitResult:
    entries, result = overview.store.entries, WaitResult([], {}, [])
    for task_id in task_ids:
        entry = entries.get(task_id)
        if entry and entry.status is Status.CLOSED:
            result.closed.append(entry)
        elif failed_id := failed_dependency(task_id, entries):
            outcome = (
                f"was {entries[failed_id].status}. {entries[failed_id].journal}"
                if failed_id in entries
                else "does not exist."
            )
            relation = "has part" if entry and failed_id in entry.parts else "depends on task"
            link = "" if failed_id == task_id else f" {relation} {failed_id}, which"
            result.failed[task_id] = f"Task {task_id}{link} {outcome}".strip()
        elif keep_drafts or entries[task_id].status is not Status.DRAFT:
            result.pending.append(task_id)
    return result


@contextmanager
def _marked_as_waiting(team: Team, caller: Caller, *, for_task: bool) -> Iterator[None]:
    """These locks tell the manager that the agent is waiting, not stuck, and that its slot can be freed."""
    with ExitStack() as stack:
        if caller.task_id and read_run(team, caller.task_id):
            files = AgentFiles(team, caller.agent_id)
            for lock in (files.await_lock, *([files.await_task_lock] if for_task else [])):
                stack.enter_context(locked(lock, shared=True))
        yield
