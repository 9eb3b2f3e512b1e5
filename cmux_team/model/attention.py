"""What waits for a person, and what they can do about it.

It is derived from the team's state each time, so there is nothing to dismiss.
"""

from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct

from cmux_team.model.agent import Agent
from cmux_team.model.graph import dependants_of, reachable
from cmux_team.model.job import SILENT_SECONDS, CommandProgress
from cmux_team.model.settings import Budget, Settings
from cmux_team.model.spend import UsageSnapshot, reached_cap
from cmux_team.model.task import Priority, Status, TaskEntry, TaskType
from cmux_team.model.times import format_duration
from cmux_team.model.wait import AttentionKind, Wait
from cmux_team.remedies import Remedy, describe

_RAISE_CAP = 'Raise "budget.{0}" in .team/team.json'
_SHARED_CAUSES = {
    AttentionKind.LOGIN: "Several agents are not logged in.",
    AttentionKind.API_ERROR: "The model API fails for several agents.",
}
# Work goes on in spite of these, or goes on by itself, or waits because of another item.
_LEAST_URGENT = (
    AttentionKind.DEPENDENCY,
    AttentionKind.FILE,
    AttentionKind.SETTINGS,
    AttentionKind.BUDGET_GAP,
    AttentionKind.LIMIT,
)


class Attention(Struct, frozen=True):
    task_id: str | None
    kind: AttentionKind
    facts: str
    agent_id: str = ""
    blocker_id: str = ""
    remedies: tuple[Remedy, ...] = ()

    @property
    def reason(self) -> str:
        """The facts, with the command of each remedy."""
        return describe(self.facts, self.remedies, gap="\n")

    @property
    def key(self) -> str:
        """Identifies the item. It stays the same when details in the facts change."""
        is_about_team = self.task_id is None and not self.agent_id
        subject = self.facts.partition("\n")[0] if is_about_team else ""
        return " ".join((self.kind, self.task_id or "", self.agent_id, self.blocker_id, subject))


def by_urgency(items: Sequence[Attention], entries: Mapping[str, TaskEntry]) -> list[Attention]:
    """Sort the items: the whole team's first, then those that hold up the most tasks, then by priority.

    A permission request comes before the other items of tasks, since it is declined if it waits too long.
    """
    if len(items) < 2:
        return list(items)
    dependants = dependants_of(
        entry.task_in_graph for entry in entries.values() if entry.status is Status.READY
    )

    def rank(item: Attention) -> tuple[int, ...]:
        if item.kind in _LEAST_URGENT:
            return (2,)
        if not (entry := entries.get(item.task_id or "")):
            return (0,)
        held = reachable([entry.id], lambda task_id: dependants.get(task_id, ()))
        return (
            1,
            item.kind is not AttentionKind.PERMISSION,
            -len(held),
            list(Priority).index(entry.task.priority),
        )

    return sorted(items, key=rank)


def question_items(entries: Mapping[str, TaskEntry]) -> Iterator[Attention]:
    """Open blockers, and the tasks that failed."""
    for entry in entries.values():
        if entry.failed and entry.status is Status.ABORTED:
            restart = Remedy("Try again", "restart", entry.id, "[--message ADVICE]")
            remedies = restart, Remedy("Drop it", "delete", entry.id)
            yield Attention(entry.id, AttentionKind.ABORTED, entry.journal, remedies=remedies)
        elif entry.status is Status.DRAFT and entry.task.type is TaskType.BLOCKER:
            yield Attention(
                entry.raised_in or entry.id,
                AttentionKind.BLOCKER,
                f"Blocker {entry.id}: {entry.task.title}",
                entry.raised_by,
                entry.id,
                (Remedy("Answer", "answer", entry.id),),
            )


def agent_items(agents: Sequence[Agent]) -> Iterator[Attention]:
    """An item for each agent with a problem. A failed login or an outage that several meet is shown once."""
    alike: dict[object, list[tuple[Agent, Wait]]] = {}
    for agent in agents:
        if agent.problem and agent.problem.attention_kind:
            kind = agent.problem.attention_kind
            is_shared = kind in _SHARED_CAUSES and agent.task_id
            alike.setdefault((kind, agent.kind, agent.error) if is_shared else agent.id, []).append(
                (agent, agent.problem)
            )
    for (agent, problem), *others in alike.values():
        kind = problem.attention_kind or AttentionKind.ERROR
        if not others:
            yield Attention(agent.task_id or None, kind, problem.reason, agent.id, remedies=problem.remedies)
            continue
        task_ids = dict.fromkeys([agent.task_id, *(other.task_id for other, _ in others)])
        reason = f"{_SHARED_CAUSES[kind]}\n{problem.reason}\nWaiting: {', '.join(task_ids)}."
        yield Attention(None, kind, reason, remedies=problem.remedies)


def wait_items(waits: Mapping[str, Wait]) -> Iterator[Attention]:
    shared: dict[Wait, list[str]] = {}
    for task_id, wait in waits.items():
        if wait.attention_kind and wait.shared:
            shared.setdefault(wait, []).append(task_id)
        elif wait.attention_kind:
            yield Attention(task_id, wait.attention_kind, wait.reason, remedies=wait.remedies)
    for wait, task_ids in shared.items():
        facts = f"{wait.reason}\nWaiting: {', '.join(task_ids)}."
        yield Attention(None, wait.attention_kind or AttentionKind.ERROR, facts, remedies=wait.remedies)


def slow_check_items(commands: Mapping[str, CommandProgress], now: float) -> Iterator[Attention]:
    """An item for each slow or silent command.

    Its text has no running time, so that it is printed only once.
    """
    for task_id, command in commands.items():
        if command.is_slow(now):
            limit = format_duration(command.slow_after_seconds or 0)
            reason = (
                f"Its `{command.name}` has taken over {limit}. It usually takes {command.describe_usual()}.\n"
                f"See {command.log}."
            )
            remedy = Remedy("If it hangs, start over", "restart", task_id, "--message ADVICE")
            yield Attention(task_id, AttentionKind.SLOW_CHECK, reason, remedies=(remedy,))
        elif command.has_gone_silent(now):
            reason = (
                f"Its `{command.name}` has printed nothing for over {format_duration(SILENT_SECONDS)}.\n"
                f"See {command.log}. If it watches files, as `jest --watchAll` does, or waits for input, "
                "make it run once and end."
            )
            remedy = Remedy("Then start over", "restart", task_id)
            yield Attention(task_id, AttentionKind.SLOW_CHECK, reason, remedies=(remedy,))


def budget_items(
    settings: Settings, usage: UsageSnapshot, running: Sequence[str], agents: Sequence[Agent]
) -> Iterator[Attention]:
    budget = settings.budget
    if budget == Budget():
        return
    if reached_cap(budget, usage, None):
        spent = f"The team has spent {usage.today().dollars()} today, which reaches its cap."
        yield Attention(
            None,
            AttentionKind.BUDGET,
            f"Every request is held back.\n{spent} {_RAISE_CAP.format('day_usd')}, or wait a day.",
        )
    for task_id in running:
        if (cap := reached_cap(budget, usage, task_id)) and cap != "day_usd":
            used = f"It has used {usage.task(task_id).describe()}, so its next request is held back."
            yield Attention(
                task_id, AttentionKind.BUDGET, f"{used} {_RAISE_CAP.format(cap)} to let it go on."
            )
    gaps = sorted({f"some agents run untraced: {agent.untraced}" for agent in agents if agent.untraced})
    if not settings.trace.enabled:
        gaps.append('"trace.enabled" is false')
    for gap in gaps:
        choice = 'Change that, or take "budget" out of .team/team.json.'
        yield Attention(
            None, AttentionKind.BUDGET_GAP, f"The budget cannot be enforced, because {gap}.\n{choice}"
        )
