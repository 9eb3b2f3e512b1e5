"""What waits for a person. It is derived each time, so nothing has to be dismissed."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from msgspec import Struct

from cmux_team.model.agent import Agent
from cmux_team.model.settings import Budget, Settings
from cmux_team.model.spend import UsageSnapshot, reached_cap
from cmux_team.model.task import Status, TaskEntry, TaskType
from cmux_team.model.wait import AttentionKind, Wait

_RAISE = 'Raise "budget.{0}" in .team/team.json'


class Attention(Struct, frozen=True):
    task_id: str | None
    kind: AttentionKind
    reason: str
    agent_id: str = ""
    blocker_id: str = ""

    @property
    def key(self) -> str:
        """The same for as long as it is the same matter, however its wording changes."""
        subject = self.reason.partition("\n")[0] if self.task_id is None and not self.agent_id else ""
        return " ".join((self.kind, self.task_id or "", self.agent_id, self.blocker_id, subject))


def question_items(entries: Mapping[str, TaskEntry], missing: Collection[str]) -> Iterator[Attention]:
    """Open blockers, and the tasks that the team gave up on."""
    for entry in entries.values():
        if entry.failed and entry.status is Status.ABORTED:
            remedy = f"Run `cmux-team restart-task {entry.id}`, or drop it with `delete-task`."
            yield Attention(entry.id, AttentionKind.ABORTED, f"{entry.journal}\n{remedy}")
        elif (
            entry.status is Status.DRAFT
            and entry.task.type is TaskType.BLOCKER
            and (entry.raised_by or entry.id not in missing)
        ):
            remedy = f'Answer with `cmux-team close-task {entry.id} --journal "..."`.'
            reason = f"Blocker {entry.id}: {entry.task.title}\n{remedy}"
            yield Attention(
                entry.raised_in or entry.id, AttentionKind.BLOCKER, reason, entry.raised_by, entry.id
            )


def wait_items(waits: Mapping[str, Wait]) -> Iterator[Attention]:
    shared: dict[tuple[AttentionKind, str], list[str]] = {}
    for task_id, wait in waits.items():
        if wait.attention_kind and wait.shared:
            shared.setdefault((wait.attention_kind, wait.reason), []).append(task_id)
        elif wait.attention_kind:
            yield Attention(task_id, wait.attention_kind, wait.reason)
    for (need, reason), task_ids in shared.items():
        yield Attention(None, need, f"{reason}\nWaiting: {', '.join(task_ids)}.")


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
            f"Every request is held back.\n{spent} {_RAISE.format('day_usd')}, or wait a day.",
        )
    for task_id in running:
        if (cap := reached_cap(budget, usage, task_id)) and cap != "day_usd":
            used = f"It has used {usage.task(task_id).describe()}, so its next request is held back."
            yield Attention(task_id, AttentionKind.BUDGET, f"{used} {_RAISE.format(cap)} to let it go on.")
    gaps = sorted({f"some agents run untraced: {agent.untraced}" for agent in agents if agent.untraced})
    if not settings.trace.enabled:
        gaps.append('"trace.enabled" is false')
    if usage.today().unpriced and (budget.task_usd is not None or budget.day_usd is not None):
        gaps.append(f'{", ".join(usage.today().unpriced)} is unpriced, so only "task_tokens" can cap it')
    for gap in gaps:
        yield Attention(None, AttentionKind.BUDGET_GAP, f"The budget cannot bind, since {gap}.")
