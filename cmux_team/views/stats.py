"""What each agent, model or role has landed on the user's own tasks, and at what cost."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple

from msgspec import Struct

from cmux_team.model.events import AttemptStarted, Event, Taken, of_kind
from cmux_team.model.proof import Proof
from cmux_team.model.spend import Spend
from cmux_team.model.task import TaskEntry
from cmux_team.model.times import epoch
from cmux_team.store.task_sync import read_tasks
from cmux_team.store.team import Team
from cmux_team.trace import ledger
from cmux_team.views.states import State, ending

Grouping = Literal["agent", "model", "role"]
_HAS_LANDED = (State.LANDED, State.ON_A_BRANCH, State.REVERTED)


class Stats(Struct, frozen=True):
    """The record of one agent, model or role as a lead. Apart from `key`, the fields are the keys in JSON."""

    key: str
    tasks: int  # in which it led an attempt
    landings: int  # of which it led the last attempt
    first_try_share: float  # of its tasks, those that landed after its first attempt
    proof: dict[Proof, int]  # of its landings that changed source
    reverts: int
    cost_usd: float | None  # of its attempts, failed ones too. None if none of them was traced
    cost_per_landing_usd: float | None
    estimated: bool


class _Share(NamedTuple):
    """The part that one agent, model or role had in one task."""

    entry: TaskEntry
    attempts: int
    has_landed: bool
    spend: Spend


def read_stats(team: Team, by: Grouping, since: float = 0) -> list[Stats]:
    """The statistics of the tasks that have ended since then, with the most landings first."""
    store = read_tasks(team)
    events: dict[str, list[Event]] = defaultdict(list)
    for event in store.history.events(kinds=(AttemptStarted, Taken)):
        events[event.task_id].append(event)
    spent = {total.key: total.spend for total in ledger.totals(team, "task")}
    shares: dict[str, list[_Share]] = defaultdict(list)
    for entry in store.entries.values():
        if _counts(entry, since) and (attempts := of_kind(events[entry.id], AttemptStarted)):
            keys = list(_keys(team, attempts, by))
            has_landed = ending(entry) in _HAS_LANDED and not isinstance(events[entry.id][-1], Taken)
            spends = _spend_by_key(attempts, keys, spent.get(entry.id, Spend()))
            for key, count in Counter(keys).items():
                shares[key].append(_Share(entry, count, has_landed and key == keys[-1], spends[key]))
    rows = [_add_up(key, group) for key, group in shares.items()]
    return sorted(rows, key=lambda row: (-row.landings, row.key))


def _counts(entry: TaskEntry, since: float) -> bool:
    """A revert or a merge of the upstream is no agent's work. Research and planning are not meant to land."""
    is_meant_to_land = not (entry.premade or entry.task.read_only or entry.split)
    return is_meant_to_land and not entry.is_open and epoch(entry.ended_at or entry.deleted_at) >= since


def _keys(team: Team, attempts: list[AttemptStarted], by: Grouping) -> Iterator[str]:
    ends = [*(attempt.time for attempt in attempts[1:]), math.inf]
    for attempt, end in zip(attempts, ends, strict=True):
        if by == "agent":
            yield attempt.profile
        elif by == "role":
            yield attempt.agent_id.removeprefix(f"{attempt.task_id}-")
        else:  # The settings may name an alias, or no model at all.
            traced = ledger.main_model(team, attempt.task_id, attempt.agent_id, attempt.time, end)
            yield traced or attempt.model or f"{attempt.profile}'s default"


def _spend_by_key(attempts: list[AttemptStarted], keys: list[str], total: Spend) -> dict[str, Spend]:
    """An attempt is charged for all that the task's agents spent until the next one began."""
    spends: dict[str, Spend] = defaultdict(Spend)
    before = Spend()
    for key, after in zip(keys, [*(attempt.spent_before for attempt in attempts[1:]), total], strict=True):
        if after.requests > before.requests:
            spends[key] += after - before
            before = after
    return spends


def _add_up(key: str, shares: list[_Share]) -> Stats:
    landed = [share for share in shares if share.has_landed]
    spend = sum((share.spend for share in shares), Spend())
    traced_landings = sum(bool(share.spend.requests) for share in landed)
    return Stats(
        key=key,
        tasks=len(shares),
        landings=len(landed),
        first_try_share=round(sum(share.attempts == 1 for share in landed) / len(shares), 4),
        proof={proof: sum(share.entry.proof is proof for share in landed) for proof in reversed(Proof)},
        reverts=sum(bool(share.entry.reverted_by) for share in landed),
        cost_usd=round(spend.usd, 8) if spend.requests else None,
        cost_per_landing_usd=round(spend.usd / traced_landings, 8) if traced_landings else None,
        estimated=bool(spend.estimated),
    )
