"""What waits for a person, and what they can do about it.

It is derived from the team's state each time, so there is nothing to dismiss.
"""

from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum

from msgspec import Struct

from cmux_team.model.agent import Agent
from cmux_team.model.graph import dependants_of, reachable
from cmux_team.model.progress import SILENT_SECONDS, CommandProgress
from cmux_team.model.run import Phase, Run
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


class ActionKind(StrEnum):
    """What a person can do. Front ends offer the actions in this order."""

    APPROVE = "approve"
    REJECT = "reject"
    ANSWER = "answer"
    ALLOW = "allow"  # a permission request
    DECLINE = "decline"
    READY = "ready"
    ATTACH = "attach"
    MESSAGE = "message"
    ABORT = "abort"
    RESTART = "restart"
    DELETE = "delete"
    ACKNOWLEDGE = "acknowledge"  # close a finding or a decision that has been read
    EDIT = "edit"
    TAKE = "take"
    SUBMIT = "submit"
    FOLLOW_UP = "follow_up"
    REVERT = "revert"


class Action(Struct, frozen=True):
    kind: ActionKind
    # An agent's id for `attach` and `message`, its `open_request` for `allow` and `decline`,
    # the blocker's id for `answer`, and otherwise the task's.
    target: str


class Attention(Struct, frozen=True):
    task_id: str | None
    kind: AttentionKind
    facts: str
    agent_id: str = ""
    blocker_id: str = ""
    remedies: tuple[Remedy, ...] = ()
    actions: tuple[Action, ...] = ()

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


def available_actions(
    entry: TaskEntry | None, run: Run | None, agent: Agent | None, blocker_id: str
) -> tuple[Action, ...]:
    """What a person can do with a task, its agent and its open blocker. Any of them may be absent."""
    task_id = entry.id if entry else ""
    agent_id, request = (agent.id, agent.open_request) if agent else ("", "")
    status = entry.status if entry else None
    awaits_approval = run is not None and run.phase is Phase.APPROVING
    is_note = entry is not None and entry.task.type in (TaskType.FINDING, TaskType.DECISION)
    work = entry.deliverable if entry and status is Status.CLOSED else None
    has_landed = work is not None and work.kind == "merged" and bool(work.sha)
    is_taken = entry is not None and entry.taken and status is not Status.CLOSED
    can_be_taken = entry is not None and not (is_taken or entry.task.read_only)
    rules = (
        (ActionKind.APPROVE, task_id, awaits_approval),
        (ActionKind.REJECT, task_id, awaits_approval),
        (ActionKind.ANSWER, blocker_id, bool(blocker_id)),
        (ActionKind.ALLOW, request, bool(request)),
        (ActionKind.DECLINE, request, bool(request)),
        (ActionKind.READY, task_id, status is Status.DRAFT and not blocker_id),
        (ActionKind.ATTACH, agent_id, bool(agent_id)),
        (ActionKind.MESSAGE, agent_id, bool(agent_id)),
        (ActionKind.ABORT, task_id, status in (Status.READY, Status.ASSIGNED)),
        (ActionKind.RESTART, task_id, status in (Status.ASSIGNED, Status.ABORTED)),
        (ActionKind.DELETE, task_id, status in (Status.DRAFT, Status.ABORTED)),
        (ActionKind.ACKNOWLEDGE, task_id, status is Status.DRAFT and is_note),
        (ActionKind.EDIT, task_id, status not in (None, Status.CLOSED, Status.DELETED)),
        (ActionKind.TAKE, task_id, status in (Status.ASSIGNED, Status.ABORTED) and can_be_taken),
        (ActionKind.SUBMIT, task_id, is_taken),
        (ActionKind.FOLLOW_UP, task_id, has_landed),
        (ActionKind.REVERT, task_id, has_landed),
    )
    return tuple(Action(kind, target) for kind, target, applies in rules if applies)


def by_urgency(items: Sequence[Attention], entries: Mapping[str, TaskEntry]) -> list[Attention]:
    """Sort the items: the whole team's first, then those that hold up the most tasks, then by priority."""
    if len(items) < 2:
        return list(items)
    dependants = dependants_of(entry.task for entry in entries.values() if entry.status is Status.READY)

    def rank(item: Attention) -> tuple[int, ...]:
        if item.kind in _LEAST_URGENT:
            return (2,)
        if not (entry := entries.get(item.task_id or "")):
            return (0,)
        held = reachable([entry.id], lambda task_id: dependants.get(task_id, ()))
        return 1, -len(held), list(Priority).index(entry.task.priority)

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
                f"make it run once and end. Then run `cmux-team restart-task {task_id}`."
            )
            yield Attention(task_id, AttentionKind.SLOW_CHECK, reason)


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
        yield Attention(None, AttentionKind.BUDGET_GAP, f"The budget cannot be enforced, because {gap}.")
