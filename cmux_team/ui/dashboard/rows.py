"""The list's rows: what needs a person, then what runs, is queued, is drafted and has finished."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cmux_team.api.queries import Overview
from cmux_team.model.agent import Agent
from cmux_team.model.attention import Attention
from cmux_team.model.run import Run
from cmux_team.model.task import Priority, Status, TaskEntry, TaskType
from cmux_team.model.times import clock_time, epoch
from cmux_team.model.wait import Wait
from cmux_team.ui.dashboard import looks
from cmux_team.ui.dashboard.looks import Mark


class Row(NamedTuple):
    """`key` stays the same while the row moves. A row without one is a heading."""

    key: str
    title: str
    mark: Mark = Mark()
    label: str = ""
    state: str = ""
    aside: str = ""
    since: float = 0  # shown as a running clock
    note: str = ""  # a second line
    branch: str = ""  # what hangs an agent under its task
    task_id: str = ""
    agent_id: str = ""
    item: Attention | None = None


class Section(NamedTuple):
    title: str
    mark: Mark
    groups: list[list[Row]]  # a task and its agents are shown, and filtered, together


def sections_of(overview: Overview) -> tuple[Section, ...]:
    entries, asked = overview.store.listed(), {item.blocker_id for item in overview.attention}
    order = list(Priority)
    ready = sorted(
        (e for e in entries if e.status is Status.READY), key=lambda e: order.index(e.task.priority)
    )
    drafts = [e for e in entries if e.status is Status.DRAFT and e.id not in asked]
    ended = sorted((e for e in entries if not e.is_open), key=lambda e: e.ended_at, reverse=True)
    running = [list(_running(overview, e)) for e in entries if e.status is Status.ASSIGNED]
    master = [[_agent(overview.master, "")._replace(title="Master")]] if overview.master else []
    return (
        Section("Needs you", looks.NEEDED, [[_needed(overview, item)] for item in overview.attention]),
        Section("Running", looks.RUNNING, running + master),
        Section("Queued", looks.QUEUED, [[_queued(overview, entry)] for entry in ready]),
        Section("Drafts", looks.DRAFT, [[_draft(entry)] for entry in drafts]),
        Section("Finished", looks.DONE, [[_finished(overview, entry)] for entry in ended]),
    )


def listed(sections: Sequence[Section], wanted: str) -> list[Row]:
    """Headings and rows. With a filter, those that hold each of its words in any letter case."""
    words, rows = wanted.casefold().split(), []
    for section in sections:
        groups = [group for group in section.groups if not words or _matches(section, group, words)]
        if groups:
            count = sum(bool(group[0].task_id or group[0].item) for group in groups)
            rows.append(Row("", section.title, section.mark, state=str(count or "")))
            rows += (row for group in groups for row in group)
    return rows


def _matches(section: Section, group: list[Row], words: list[str]) -> bool:
    shown = (f"{row.label} {row.title} {row.state} {row.note}" for row in group)
    text = " ".join((section.title, *shown)).casefold()
    return all(word in text for word in words)


def _task(entry: TaskEntry, state: str, aside: str = "") -> Row:
    mark = looks.TASK_MARKS[entry.status]
    return Row(f"task {entry.id}", entry.task.title, mark, entry.id, state, aside, task_id=entry.id)


def _needed(overview: Overview, item: Attention) -> Row:
    entry, reason = overview.store.entries.get(item.task_id or ""), item.reason.partition("\n")[0]
    return Row(
        item.key,
        entry.task.title if entry else item.agent_id or "The team",
        looks.NEEDED,
        label=item.task_id or "",
        state=item.kind.replace("_", " "),
        note=reason.partition(" See `")[0],  # here a key does what those commands do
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
        is_for_you = overview.manager and any(item.task_id == run.id for item in overview.attention)
        row = row._replace(mark=looks.HELD, state="waits for you" if is_for_you else _waits(wait))
    yield row
    agents = [agent for agent in overview.agents[run.id] if not (wait and agent.is_done)]
    for agent in agents:
        yield _agent(agent, "└" if agent is agents[-1] else "├")


def _phase(run: Run) -> str:
    return f"{run.phase}, try {run.attempts + 1}" if run.attempts else run.phase


def _agent(agent: Agent, branch: str) -> Row:
    return Row(
        f"agent {agent.id}",
        agent.role_id,
        looks.AGENT_MARKS[agent.state],
        state=agent.state,
        since=agent.since if agent.task_id and not agent.is_done else 0,
        branch=branch,
        task_id=agent.task_id,
        agent_id=agent.id,
    )


def _queued(overview: Overview, entry: TaskEntry) -> Row:
    wait = overview.waits.get(entry.id)
    return _task(entry, _waits(wait) if wait else "starts now", _priority(entry))


def _waits(wait: Wait) -> str:
    """The remedy is left to the Task tab."""
    return "waits for you" if wait.attention_kind else str(wait).partition(", with `")[0]


def _draft(entry: TaskEntry) -> Row:
    kind = "draft" if entry.task.type is TaskType.TASK else entry.task.type
    return _task(entry, f"{kind} from {entry.raised_in}" if entry.raised_by else kind, _priority(entry))


def _finished(overview: Overview, entry: TaskEntry) -> Row:
    work, state = entry.deliverable, str(entry.status)
    if entry.status is Status.CLOSED and work and work.sha:
        state = {"merged": f"landed {work.sha[:7]}", "pr": "pull request"}.get(work.kind, "on its branch")
    moment = epoch(entry.ended_at)
    when = clock_time(moment).partition(" ")[0][-5:] if moment else ""  # today's time, else the date
    return _task(entry, state, f"{_spent(overview, entry)} {when:>7}")


def _spent(overview: Overview, entry: TaskEntry) -> str:
    spend = overview.usage.tasks.get(entry.id)
    return f"${spend.usd:,.2f}{'+' * bool(spend.unpriced)}" if spend and spend.usd else ""


def _priority(entry: TaskEntry) -> str:
    return "" if entry.task.priority is Priority.MEDIUM else entry.task.priority
