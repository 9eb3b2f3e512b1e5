"""The rows of the list (needs you, running, queued, drafts, finished), and the selected row."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cmux_team.api.queries import Overview
from cmux_team.api.team import Team
from cmux_team.model.agent import Agent
from cmux_team.model.attention import Action, ActionKind, Attention
from cmux_team.model.permissions import Caller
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


class Section(NamedTuple):
    title: str
    icon: Icon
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
        Section(
            "Needs you", theme.ATTENTION, [[_attention_row(overview, item)] for item in overview.attention]
        ),
        Section("Running", theme.RUNNING, running + master),
        Section("Queued", theme.QUEUED, [[_queued(overview, entry)] for entry in ready]),
        Section("Drafts", theme.DRAFT, [[_draft(entry)] for entry in drafts]),
        Section("Finished", theme.DONE, [[_finished(overview, entry)] for entry in ended]),
    )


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


def _matches(section: Section, group: list[Row], words: list[str]) -> bool:
    shown = (f"{row.label} {row.title} {row.state} {row.note}" for row in group)
    text = " ".join((section.title, *shown)).casefold()
    return all(word in text for word in words)


def _task(entry: TaskEntry, state: str, aside: str = "") -> Row:
    icon = theme.TASK_ICONS[entry.status]
    return Row(f"task {entry.id}", entry.task.title, icon, entry.id, state, aside, task_id=entry.id)


def _attention_row(overview: Overview, item: Attention) -> Row:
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
        is_for_you = overview.manager and any(item.task_id == run.id for item in overview.attention)
        row = row._replace(icon=theme.WAITING, state="waits for you" if is_for_you else _waits(wait))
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
        theme.AGENT_ICONS[agent.state],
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


class Selection(NamedTuple):
    overview: Overview
    row: Row
    caller: Caller

    @property
    def team(self) -> Team:
        return self.overview.store.team

    @property
    def entry(self) -> TaskEntry | None:
        return self.overview.store.entries.get(self.row.task_id)

    @property
    def run(self) -> Run | None:
        return self.overview.runs.get(self.row.task_id)

    @property
    def agent(self) -> Agent | None:
        """The row's own agent, or else its task's lead."""
        return self.overview.agent_for(self.row.task_id, self.row.agent_id)

    @property
    def blocker(self) -> TaskEntry | None:
        answer = self.action(ActionKind.ANSWER)
        return self.overview.store.entries.get(answer.target) if answer else None

    def action(self, kind: ActionKind) -> Action | None:
        """The action of this kind, if the row offers it."""
        row = self.row
        offered = row.item.actions if row.item else self.overview.actions(row.task_id, row.agent_id)
        return next((action for action in offered if action.kind is kind), None)
