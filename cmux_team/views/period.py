"""What has happened in a period: by default, since the person last looked."""

import time
from contextlib import suppress
from typing import NamedTuple

from msgspec import Struct

from cmux_team.errors import TeamError
from cmux_team.model.permissions import Caller
from cmux_team.model.spend import Spend
from cmux_team.model.task import Status, TaskEntry, TaskType
from cmux_team.model.times import clock_time, epoch, parse_duration
from cmux_team.store.files import read_or_none, write_record
from cmux_team.store.task_store import TaskStore
from cmux_team.store.team import Team
from cmux_team.views.reading import is_to_read, riskiest_first
from cmux_team.views.states import State, ending

# Looks that are closer together than this are one visit, and show the same period. Otherwise a second
# `status`, or a `report` after it, would be empty.
VISIT_GAP_SECONDS = 30 * 60
_DELIVERED = (State.LANDED, State.ON_A_BRANCH)


class _Visit(Struct):
    since: float  # the last look of the visit before
    last_look: float


class Period(NamedTuple):
    """The tasks that ended or were raised in the period, each list oldest first."""

    since: float  # 0: since the team was first started
    landed: list[TaskEntry]
    closed: list[TaskEntry]  # with no work on the base, such as an answered blocker, or reverted work
    failed: list[TaskEntry]
    aborted: list[TaskEntry]  # on request
    raised: list[TaskEntry]  # by agents

    @property
    def groups(self) -> dict[str, list[TaskEntry]]:
        return {name: getattr(self, name) for name in self._fields[1:]}

    @property
    def to_read(self) -> list[TaskEntry]:
        """The finished tasks that a person should read, riskiest first."""
        return riskiest_first(filter(is_to_read, self.landed + self.closed))

    @property
    def ended(self) -> list[TaskEntry]:
        """Every task that ended, in the report's order: failed, to read, landed, and then the others."""
        to_read, others = self.to_read, riskiest_first(self.landed) + self.closed
        listed = {entry.id for entry in to_read}
        return [*self.failed, *to_read, *(entry for entry in others if entry.id not in listed), *self.aborted]

    @property
    def done_in_parts(self) -> list[TaskEntry]:
        return [entry for entry in self.closed if ending(entry) is State.DONE_IN_PARTS]

    @property
    def ended_otherwise(self) -> list[TaskEntry]:
        """The tasks that ended with no work on the base, and did not fail."""
        return [entry for entry in self.closed if ending(entry) is not State.DONE_IN_PARTS] + self.aborted

    @property
    def drafts(self) -> list[TaskEntry]:
        """The raised tasks that nobody has started or dropped. Blockers are under attention instead."""
        drafts = (entry for entry in self.raised if entry.status is Status.DRAFT)
        return [entry for entry in drafts if entry.task.type is not TaskType.BLOCKER]

    def describe(self) -> str:
        return f"since {clock_time(self.since)}" if self.since else "since the team was started"

    def describe_counts(self) -> str:
        """Such as `7 landed, 1 failed, 2 new drafts`."""
        drafts, endings = len(self.drafts), list(map(ending, self.closed))
        counts = {
            "failed": len(self.failed),
            "reverted": endings.count(State.REVERTED),
            "needed no change": endings.count(State.NO_CHANGE_NEEDED),
            "to read": len(self.to_read),
            "new draft" if drafts == 1 else "new drafts": drafts,
        }
        others = [f"{count} {what}" for what, count in counts.items() if count]
        return ", ".join([f"{len(self.landed)} landed", *others])


def last_looked(team: Team) -> float:
    """When the person's previous visit ended, or 0 if there was none. Changes nothing."""
    visit = read_or_none(team.run / "visit.json", _Visit)
    if not visit:
        return 0
    return visit.last_look if time.time() - visit.last_look > VISIT_GAP_SECONDS else visit.since


def record_look(team: Team, caller: Caller) -> None:
    """Note that the caller has been shown what happened. An agent's look does not count."""
    if not caller.agent_id:
        with suppress(OSError):  # a full disk must not stop anyone from looking
            write_record(team.run / "visit.json", _Visit(last_looked(team), time.time()), durable=False)


def period_start(team: Team, caller: Caller, duration: str | None, *, is_look: bool) -> float:
    """The moment that a `duration` such as `8h` reaches back to. With none, when the person last looked."""
    if duration is not None:
        return max(0, time.time() - parse_duration(duration))
    moment = last_looked(team)
    if is_look:
        record_look(team, caller)
    return moment


def read_period(store: TaskStore, moment: float) -> Period:
    listed = store.listed()
    closed = _ended_since(listed, Status.CLOSED, moment)
    aborted = _ended_since(listed, Status.ABORTED, moment)
    undelivered = {entry.id for entry in closed if ending(entry) not in _DELIVERED}
    return Period(
        since=moment,
        landed=[entry for entry in closed if entry.id not in undelivered],
        closed=[entry for entry in closed if entry.id in undelivered],
        failed=[entry for entry in aborted if entry.failed],
        aborted=[entry for entry in aborted if not entry.failed],
        raised=[entry for entry in listed if entry.raised_by and epoch(entry.task.created_at) >= moment],
    )


def unread_before(store: TaskStore, moment: float) -> list[TaskEntry]:
    """The tasks to read that ended before the period, riskiest first."""
    unread = filter(is_to_read, store.entries.values()) if moment else ()
    return riskiest_first(entry for entry in unread if epoch(entry.ended_at) < moment)


def _ended_since(entries: list[TaskEntry], status: Status, moment: float) -> list[TaskEntry]:
    ended = [entry for entry in entries if entry.status is status]
    recent = [entry for entry in ended if epoch(entry.ended_at) >= moment] if moment else ended
    return sorted(recent, key=lambda entry: entry.ended_at)


def spend_since(team: Team, moment: float) -> Spend | None:
    """What was spent since the moment. None if no request was traced, or the traces cannot be read."""
    if not team.traces.exists():
        return None
    from cmux_team.trace import ledger  # it is slow to import

    with suppress(TeamError, OSError):
        spend = ledger.spend_since(team, moment)
        return spend if spend.requests else None
    return None
