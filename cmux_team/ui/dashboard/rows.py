"""The rows of the list (needs you, to read, running, queued, drafts, finished)."""

import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import filterfalse, groupby
from typing import NamedTuple

from cmux_team.model.agent import Agent
from cmux_team.model.attention import Attention
from cmux_team.model.task import Priority, Status, TaskEntry, TaskType
from cmux_team.model.text import counted
from cmux_team.model.times import clock_time, epoch
from cmux_team.ui.dashboard import theme
from cmux_team.ui.dashboard.theme import Icon
from cmux_team.views.period import Period
from cmux_team.views.reading import describe_change, describe_reasons, is_to_read
from cmux_team.views.states import State, TaskState, TaskStates
from cmux_team.views.status import Overview


class Row(NamedTuple):
    """`key` stays the same while the row moves. A row without one is a heading."""

    key: str
    title: str
    icon: Icon = Icon()
    label: str = ""
    state: str = ""
    aside: str = ""
    change: str = ""  # the proof and size of finished work
    since: float = 0  # shown as a running clock
    note: str = ""  # a second line
    branch: str = ""  # the tree line that joins an agent to its task
    task_id: str = ""
    agent_id: str = ""
    item: Attention | None = None
    is_unread: bool = False  # an open finding or decision, or finished work to read


class Section(NamedTuple):
    title: str
    icon: Icon
    groups: list[list[Row]]  # a task and its agents are shown, and filtered, together


def task_key(task_id: str) -> str:
    return f"task {task_id}"


def sections_of(overview: Overview, period: Period) -> tuple[Section, ...]:
    entries, states = overview.store.listed(), TaskStates(overview)
    asked = {item.blocker_id for item in overview.attention}
    order = list(Priority)
    by_priority = sorted(entries, key=lambda entry: order.index(entry.task.priority))
    ready = [entry for entry in by_priority if entry.status is Status.READY]
    drafts = [entry for entry in entries if entry.status is Status.DRAFT and entry.id not in asked]
    assigned = [entry for entry in entries if entry.status is Status.ASSIGNED]
    earlier = [entry for entry in entries if not entry.is_open and epoch(entry.ended_at) < period.since]
    earlier.sort(key=lambda entry: entry.ended_at, reverse=True)

    def finished(ended: Iterable[TaskEntry]) -> list[list[Row]]:
        return [[_finished(overview, entry, states[entry.id])] for entry in ended]

    return (
        Section("Needs you", theme.ATTENTION, [[_attention(overview, item)] for item in overview.attention]),
        Section("To read", theme.FLAGGED, finished(period.to_read)),
        (_running_section if overview.manager else _stopped_section)(overview, assigned, states),
        Section("Queued", theme.QUEUED, [[_queued(overview, entry, states[entry.id])] for entry in ready]),
        Section("Drafts", theme.DRAFT, [[_draft(entry, states[entry.id])] for entry in drafts]),
        Section("Finished", theme.DONE, finished(filterfalse(is_to_read, period.ended))),
        Section("Finished earlier", Icon(), finished(earlier)),
    )


def _running_section(overview: Overview, entries: list[TaskEntry], states: TaskStates) -> Section:
    groups = [list(_running(overview, entry, states[entry.id])) for entry in entries]
    if overview.master:
        groups.append([_agent(overview, overview.master, "")._replace(title="Master")])
    return Section("Running", theme.RUNNING, groups)


def _stopped_section(overview: Overview, entries: list[TaskEntry], states: TaskStates) -> Section:
    """Without the manager, the records of phases and agents are out of date, so none is shown."""
    groups = [[_task(entry, states[entry.id], _spent(overview, entry))] for entry in entries]
    return Section("Stopped", theme.STOPPED, groups)


def listed(sections: Sequence[Section], wanted: str) -> list[Row]:
    """Headings and rows. With a filter, those that hold each of its words in any letter case."""
    words, rows = wanted.casefold().split(), []
    for section in sections:
        groups = [group for group in section.groups if not words or _matches(section, group, words)]
        if groups:
            count = sum(bool(group[0].task_id or group[0].item) for group in groups)
            rows.append(Row("", section.title, section.icon, state=str(count or "")))
            rows += (row for group in groups for row in group)
    return rows


def section_around(rows: Sequence[Row], row: Row) -> list[Row]:
    """The rows between the same two headings as `row`."""
    sections = (list(run) for _, run in groupby(rows, key=lambda each: bool(each.key)))
    return next((section for section in sections if row in section), [])


def next_to_handle(rows: Sequence[Row], current: Row) -> list[Row]:
    """The other rows that wait for a person as `current` does: those below it, then those above."""
    at = rows.index(current)
    others = [*rows[at + 1 :], *rows[:at]]
    if current.item or any(row.item and row.task_id == current.task_id for row in others if row.task_id):
        return [row for row in others if row.item]
    return [row for row in others if row.is_unread] if current.is_unread else []


def _matches(section: Section, group: list[Row], words: list[str]) -> bool:
    shown = (f"{row.label} {row.title} {row.state} {row.change} {row.note}" for row in group)
    text = " ".join((section.title, *shown)).casefold()
    return all(word in text for word in words)


def task_icon(entry: TaskEntry, state: TaskState) -> Icon:
    return theme.FLAGGED if is_to_read(entry) else theme.TASK_ICONS[state.kind]


def _task(entry: TaskEntry, state: TaskState, aside: str = "") -> Row:
    icon = task_icon(entry, state)
    return Row(task_key(entry.id), entry.task.title, icon, entry.id, state.label, aside, task_id=entry.id)


def _attention(overview: Overview, item: Attention) -> Row:
    entry, reason = overview.store.entries.get(item.task_id or ""), item.facts.partition("\n")[0]
    return Row(
        item.key,
        entry.task.title if entry else item.agent_id or "The team",
        theme.ATTENTION,
        label=item.task_id or "",
        state=item.kind.replace("_", " "),
        note=reason,
        task_id=item.task_id or "",
        agent_id=item.agent_id,
        item=item,
    )


def _running(overview: Overview, entry: TaskEntry, state: TaskState) -> Iterator[Row]:
    row = _task(entry, state, _spent(overview, entry))
    if not (run := overview.runs.get(entry.id)):
        yield row
        return
    attempt = f", try {run.attempts + 1}" if run.attempts and state.kind is State.RUNNING else ""
    since = run.history[0][1] if run.history else 0
    row = row._replace(title=run.task.title, state=state.describe() + attempt, since=since)
    if command := overview.commands.get(run.id):
        row = row._replace(note=f"{command.describe(time.time())}: {command.last_line or 'no output'}")
    yield row
    agents = [agent for agent in overview.agents[run.id] if not (run.id in overview.waits and agent.is_done)]
    for agent in agents:
        yield _agent(overview, agent, "└" if agent is agents[-1] else "├")


def _agent(overview: Overview, agent: Agent, branch: str) -> Row:
    queued = overview.messages.get(agent.id, [])
    return Row(
        f"agent {agent.id}",
        agent.role_id,
        theme.AGENT_ICONS[agent.state],
        state=agent.state,
        since=agent.since if agent.task_id and not agent.is_done else 0,
        note=f"{counted(len(queued), 'message')} queued: {queued[-1]}" if queued else "",
        branch=branch,
        task_id=agent.task_id,
        agent_id=agent.id,
    )


def _queued(overview: Overview, entry: TaskEntry, state: TaskState) -> Row:
    row = _task(entry, state, _priority(entry))
    return row._replace(state=state.describe()) if overview.manager else row


def _draft(entry: TaskEntry, state: TaskState) -> Row:
    kind = "draft" if entry.task.type is TaskType.TASK else entry.task.type
    return _task(entry, state, _priority(entry))._replace(
        state=f"{kind} from {entry.raised_in}" if entry.raised_by else kind,
        is_unread=entry.task.type in (TaskType.FINDING, TaskType.DECISION),
    )


def _finished(overview: Overview, entry: TaskEntry, state: TaskState) -> Row:
    moment = epoch(entry.ended_at)
    when = clock_time(moment).partition(" ")[0][-5:] if moment else ""  # today's time, else the date
    row = _task(entry, state, f"{_spent(overview, entry)} {when:>7}")
    return row._replace(
        change=describe_change(entry), note=describe_reasons(entry), is_unread=is_to_read(entry)
    )


def _spent(overview: Overview, entry: TaskEntry) -> str:
    spend = overview.usage.tasks.get(entry.id)
    return spend.dollars() if spend and spend.usd else ""


def _priority(entry: TaskEntry) -> str:
    return "" if entry.task.priority is Priority.MEDIUM else entry.task.priority
