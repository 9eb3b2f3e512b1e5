"""The rows of the list (needs you, running, queued, drafts, finished)."""

import time
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from cmux_team.api.activity import describe_ending, needed_no_change
from cmux_team.api.queries import Overview
from cmux_team.model.agent import Agent
from cmux_team.model.attention import Attention
from cmux_team.model.run import Run
from cmux_team.model.task import Priority, Status, TaskEntry, TaskType
from cmux_team.model.times import clock_time, epoch
from cmux_team.model.wait import Wait
from cmux_team.ui.dashboard import theme
from cmux_team.ui.dashboard.theme import Icon


class Row(NamedTuple):
    """`key` stays the same while the row moves. A row without one is a heading."""

    key: str
    title: str
    icon: Icon = Icon()
    label: str = ""
    state: str = ""
    aside: str = ""
    since: float = 0  # shown as a running clock
    note: str = ""  # a second line
    branch: str = ""  # the tree line that joins an agent to its task
    task_id: str = ""
    agent_id: str = ""
    item: Attention | None = None
    is_unread: bool = False  # an open finding or decision


class Section(NamedTuple):
    title: str
    icon: Icon
    groups: list[list[Row]]  # a task and its agents are shown, and filtered, together


def task_key(task_id: str) -> str:
    return f"task {task_id}"


def sections_of(overview: Overview, last_look: float) -> tuple[Section, ...]:
    entries = overview.store.listed()
    asked = {item.blocker_id for item in overview.attention}
    order = list(Priority)
    by_priority = sorted(entries, key=lambda entry: order.index(entry.task.priority))
    ready = [entry for entry in by_priority if entry.status is Status.READY]
    drafts = [entry for entry in entries if entry.status is Status.DRAFT and entry.id not in asked]
    assigned = [entry for entry in entries if entry.status is Status.ASSIGNED]
    ended = [entry for entry in entries if not entry.is_open]
    ended.sort(key=lambda entry: entry.ended_at, reverse=True)
    recent = sum(epoch(entry.ended_at) >= last_look for entry in ended)
    finished = [[_finished(overview, entry)] for entry in ended]
    return (
        Section("Needs you", theme.ATTENTION, [[_attention(overview, item)] for item in overview.attention]),
        _running_section(overview, assigned) if overview.manager else _stopped_section(overview, assigned),
        Section("Queued", theme.QUEUED, [[_queued(overview, entry)] for entry in ready]),
        Section("Drafts", theme.DRAFT, [[_draft(entry)] for entry in drafts]),
        Section("Finished", theme.DONE, finished[:recent]),
        Section("Finished earlier", Icon(), finished[recent:]),
    )


def _running_section(overview: Overview, entries: list[TaskEntry]) -> Section:
    groups = [list(_running(overview, entry)) for entry in entries]
    if overview.master:
        groups.append([_agent(overview, overview.master, "")._replace(title="Master")])
    return Section("Running", theme.RUNNING, groups)


def _stopped_section(overview: Overview, entries: list[TaskEntry]) -> Section:
    """Without the manager, the records of phases and agents are out of date, so none is shown."""
    rows = (_task(entry, "stopped", _spent(overview, entry)) for entry in entries)
    return Section("Stopped", theme.STOPPED, [[row._replace(icon=theme.STOPPED)] for row in rows])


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
    shown = (f"{row.label} {row.title} {row.state} {row.note}" for row in group)
    text = " ".join((section.title, *shown)).casefold()
    return all(word in text for word in words)


def task_icon(entry: TaskEntry) -> Icon:
    if entry.flags:
        return theme.FLAGGED
    return theme.NO_CHANGE if needed_no_change(entry) else theme.TASK_ICONS[entry.status]


def _task(entry: TaskEntry, state: str, aside: str = "") -> Row:
    icon = task_icon(entry)
    return Row(task_key(entry.id), entry.task.title, icon, entry.id, state, aside, task_id=entry.id)


def _attention(overview: Overview, item: Attention) -> Row:
    entry, reason = overview.store.entries.get(item.task_id or ""), item.reason.partition("\n")[0]
    return Row(
        item.key,
        entry.task.title if entry else item.agent_id or "The team",
        theme.ATTENTION,
        label=item.task_id or "",
        state=item.kind.replace("_", " "),
        note=reason.partition(" See `")[0],  # the dashboard has keys for those commands
        task_id=item.task_id or "",
        agent_id=item.agent_id,
        item=item,
    )


def _running(overview: Overview, entry: TaskEntry) -> Iterator[Row]:
    if not (run := overview.runs.get(entry.id)):
        yield _task(entry, "starting")
        return
    row = _task(entry, _phase(run), _spent(overview, entry))
    row = row._replace(title=run.task.title, since=run.history[0][1] if run.history else 0)
    if wait := overview.waits.get(run.id):
        is_for_you = any(item.task_id == run.id for item in overview.attention)
        row = row._replace(icon=theme.WAITING, state="waits for you" if is_for_you else _waits(wait))
    if command := overview.commands.get(run.id):
        row = row._replace(note=f"{command.describe(time.time())}: {command.last_line or 'no output'}")
    yield row
    agents = [agent for agent in overview.agents[run.id] if not (wait and agent.is_done)]
    for agent in agents:
        yield _agent(overview, agent, "└" if agent is agents[-1] else "├")


def _phase(run: Run) -> str:
    return f"{run.phase}, try {run.attempts + 1}" if run.attempts else run.phase


def _agent(overview: Overview, agent: Agent, branch: str) -> Row:
    queued = overview.messages.get(agent.id, [])
    return Row(
        f"agent {agent.id}",
        agent.role_id,
        theme.AGENT_ICONS[agent.state],
        state=agent.state,
        since=agent.since if agent.task_id and not agent.is_done else 0,
        note=f"{len(queued)} message{'s' * (len(queued) > 1)} queued: {queued[-1]}" if queued else "",
        branch=branch,
        task_id=agent.task_id,
        agent_id=agent.id,
    )


def _queued(overview: Overview, entry: TaskEntry) -> Row:
    wait = overview.waits.get(entry.id)
    state = _waits(wait) if wait else "starts now"
    return _task(entry, state if overview.manager else "queued", _priority(entry))


def _waits(wait: Wait) -> str:
    """The remedy is left to the Task tab."""
    return "waits for you" if wait.attention_kind else str(wait).partition(", with `")[0]


def _draft(entry: TaskEntry) -> Row:
    kind = "draft" if entry.task.type is TaskType.TASK else entry.task.type
    row = _task(entry, f"{kind} from {entry.raised_in}" if entry.raised_by else kind, _priority(entry))
    return row._replace(is_unread=entry.task.type in (TaskType.FINDING, TaskType.DECISION))


def _finished(overview: Overview, entry: TaskEntry) -> Row:
    moment = epoch(entry.ended_at)
    when = clock_time(moment).partition(" ")[0][-5:] if moment else ""  # today's time, else the date
    row = _task(entry, describe_ending(entry), f"{_spent(overview, entry)} {when:>7}")
    return row._replace(note=f"Worth a second look: {'; '.join(entry.flags)}") if entry.flags else row


def _spent(overview: Overview, entry: TaskEntry) -> str:
    spend = overview.usage.tasks.get(entry.id)
    return f"${spend.usd:,.2f}" if spend and spend.usd else ""


def _priority(entry: TaskEntry) -> str:
    return "" if entry.task.priority is Priority.MEDIUM else entry.task.priority
