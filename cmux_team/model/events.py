"""The events of a team's history. Each is appended once, and never changed."""

import re
from collections.abc import Iterable, Sequence
from typing import TypeVar

from msgspec import Struct

from cmux_team.model.agent_output import read_short_summary
from cmux_team.model.evidence import Evidence, ImportedSummary
from cmux_team.model.spend import Spend
from cmux_team.model.task import Status


def _kind(class_name: str) -> str:
    return re.sub(r"(?<=.)(?=[A-Z])", "_", class_name).lower()


class Event(Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="kind", tag=_kind):
    number: int = 0  # its place in the history, from 1
    time: float = 0  # seconds since 1970
    task_id: str = ""  # empty for an event of the whole team
    by: str = ""  # "person", an agent's id, or empty for the manager

    @classmethod
    def kind(cls) -> str:
        return str(cls.__struct_config__.tag)

    @property
    def detail(self) -> str:
        """What `events` prints after the kind."""
        return ""


E = TypeVar("E", bound=Event)


# A task's text.


class Edited(Event, frozen=True):
    title: str
    text: str  # the whole file

    @property
    def detail(self) -> str:
        return self.title


class Filed(Edited, frozen=True):
    pass


# A task's status.


class StatusChanged(Event, frozen=True):
    journal: str = ""
    commit: str = ""  # of the work that was delivered

    @property
    def detail(self) -> str:
        return self.journal


class MadeDraft(StatusChanged, frozen=True):
    pass


class MadeReady(StatusChanged, frozen=True):
    pass


class Started(StatusChanged, frozen=True):
    pass


class Restarted(StatusChanged, frozen=True):
    pass


class Planned(StatusChanged, frozen=True):
    """A round has begun. The task is ready again, and waits for its parts."""


class Landed(StatusChanged, frozen=True):
    pass


class Closed(StatusChanged, frozen=True):
    pass


class Aborted(StatusChanged, frozen=True):
    pass


class Deleted(StatusChanged, frozen=True):
    pass


def status_event(old: Status, new: Status, *, has_landed: bool) -> type[StatusChanged]:
    if new is Status.READY:
        return MadeReady if old is Status.DRAFT else Restarted
    if new is Status.CLOSED:
        return Landed if has_landed else Closed
    return {Status.DRAFT: MadeDraft, Status.ASSIGNED: Started, Status.ABORTED: Aborted}.get(new, Deleted)


class Reverted(Event, frozen=True):
    """Another task has undone this task's work."""

    other_task_id: str

    @property
    def detail(self) -> str:
        return f"by task {self.other_task_id}"


class Restored(Event, frozen=True):
    """Another task has brought back this task's reverted work."""

    other_task_id: str

    @property
    def detail(self) -> str:
        return f"by task {self.other_task_id}"


class Taken(Event, frozen=True):
    """A person has taken the lead's place."""


class Submitted(Event, frozen=True):
    """The person who took the task has handed it to the gates."""


# Who works on it.


class AttemptStarted(Event, frozen=True):
    """A lead has begun an attempt. If a fallback takes its place, the same attempt gets another of these."""

    attempt: int  # from 1 in each run. It goes on counting after an escalation
    agent_id: str
    profile: str
    model: str = ""  # as in the settings: empty for the agent program's default
    spent_before: Spend = Spend()  # by all of the task's agents, in all its runs

    @property
    def detail(self) -> str:
        return f"{self.attempt}, by {self.profile}" + (f" ({self.model})" if self.model else "")


class Looped(Event, frozen=True):
    """An agent kept making the same tool call with the same result. It was told so, or else ended."""

    agent_id: str
    launch: str
    call: str
    result: str
    times: int  # in this launch
    is_ended: bool = False

    @property
    def detail(self) -> str:
        what = "was ended" if self.is_ended else "was told to try another way"
        return (
            f"{self.agent_id} got the same result from `{self.call}` {self.times} times in a row, and {what}."
        )


# What people and agents say.


class Said(Event, frozen=True):
    text: str

    @property
    def detail(self) -> str:
        return self.text


class Asked(Said, frozen=True):
    """An agent has asked a question. `text` is the blocker's title."""

    blocker_id: str
    question: str = ""  # in full, and without the lead's report that the blocker's file may add


class Answered(Said, frozen=True):
    blocker_id: str


class Advised(Said, frozen=True):
    """A person's advice for the leads of later runs."""


class Messaged(Said, frozen=True):
    agent_id: str

    @property
    def key(self) -> str:
        """The name by which its agent's session knows it."""
        return f"message-{self.number}"

    @property
    def detail(self) -> str:
        return f"{self.agent_id}: {self.text}"


class Delivered(Event, frozen=True):
    agent_id: str
    message: int  # the number of the `Messaged` event

    @property
    def detail(self) -> str:
        return f"message {self.message} to {self.agent_id}"


class AgentKilled(Event, frozen=True):
    """`kill-agent` was run. It withdraws the messages that the agent has not got."""

    agent_id: str

    @property
    def detail(self) -> str:
        return self.agent_id


class Reported(Event, frozen=True):
    """What an agent wrote in its output file."""

    agent_id: str
    text: str

    @property
    def detail(self) -> str:
        return read_short_summary(self.text) if self.by else self.agent_id


class Summarized(Event, frozen=True):
    """A run has ended. If more is learnt about it later, another such event takes the place of this one."""

    evidence: Evidence | ImportedSummary


# Judging the work.


class Judged(Event, frozen=True):
    gate: str
    revision: int
    result: str  # "pass", "objection" or "unknown"
    note: str = ""

    @property
    def detail(self) -> str:
        return f"{self.gate}: {self.result}. {self.note[:1].upper()}{self.note[1:]}"


class Reviewed(Event, frozen=True):
    agent_id: str
    revision: int
    verdict: str
    text: str
    base: str = ""  # those of the candidate that it saw
    head: str = ""

    @property
    def detail(self) -> str:
        return f"{self.agent_id}: {self.verdict}"


class Gap(Struct, frozen=True):
    """The issue for something that a GitHub Project requires and the code lacks."""

    title: str
    url: str
    new: bool  # False if it had been filed before


class GapsFiled(Event, frozen=True):
    gaps: tuple[Gap, ...] = ()

    @property
    def detail(self) -> str:
        return ", ".join(gap.url for gap in self.gaps)


class SentBack(Event, frozen=True):
    reason: str
    cause: str
    evidence: str = ""
    rejections: tuple[int, ...] = ()  # the numbers of the `Rejected` events that it passes on
    # If a check or a review failed the work: a hash of all that it judged, and the work's `change_id`.
    fingerprint: str = ""
    change_id: str = ""

    @property
    def detail(self) -> str:
        return self.cause


class AboutChange(Event, frozen=True):
    """A person's act on one revision of a task's work."""

    revision: int
    change_id: str

    @property
    def detail(self) -> str:
        return f"revision {self.revision}"


class Shown(AboutChange, frozen=True):
    """A person asked to see the change. A screen that draws it by itself does not count."""

    version: str = ""  # the two commits that were compared, whose lines a comment names


class Approved(AboutChange, frozen=True):
    gates: tuple[str, ...] = ()  # the gates whose concerns the person was shown
    rest: str = ""  # the draft that was filed for what the work lacks


class Rejected(AboutChange, frozen=True):
    reason: str

    @property
    def detail(self) -> str:
        return f"revision {self.revision}: {self.reason}"


class MarkedRead(Event, frozen=True):
    """A person has read the finished task's work, so the report no longer asks for that."""


# The team.


class TeamCreated(Event, frozen=True):
    pass


class TeamStarted(Event, frozen=True):
    pass


class TeamStopped(Event, frozen=True):
    pass


class Paused(Event, frozen=True):
    pass


class Resumed(Event, frozen=True):
    pass


class SettingsAccepted(Event, frozen=True):
    changed: tuple[str, ...] = ()  # only the keys, since a value may hold a credential

    @property
    def detail(self) -> str:
        return ", ".join(self.changed)


def with_subclasses(kind: type[E]) -> list[type[E]]:
    return [kind, *(each for child in kind.__subclasses__() for each in with_subclasses(child))]


# Questions about one task's events, which are given oldest first.


def of_kind(events: Iterable[Event], kind: type[E]) -> list[E]:
    return [event for event in events if isinstance(event, kind)]


def after_last(events: Sequence[Event], kind: type[Event]) -> Sequence[Event]:
    """The events after the last one of this kind. All of them, if there is none."""
    last = max((index for index, event in enumerate(events) if isinstance(event, kind)), default=-1)
    return events[last + 1 :]


def undelivered_messages(events: Iterable[Event]) -> list[Messaged]:
    waiting: dict[int, Messaged] = {}
    for event in events:
        if isinstance(event, Messaged):
            waiting[event.number] = event
        elif isinstance(event, Delivered):
            waiting.pop(event.message, None)
        elif isinstance(event, AgentKilled):
            waiting = {number: each for number, each in waiting.items() if each.agent_id != event.agent_id}
    return list(waiting.values())


def pending_rejections(events: Sequence[Event]) -> list[Rejected]:
    """The rejections that have not been sent to a lead. Nothing lands while there is one."""
    passed_on = {number for event in of_kind(events, SentBack) for number in event.rejections}
    return [event for event in of_kind(events, Rejected) if event.number not in passed_on]


def approval_of(events: Sequence[Event], change_id: str) -> Approved | None:
    """The latest approval of this change. A later rejection of any change withdraws it."""
    approvals = of_kind(after_last(events, Rejected), Approved)
    return next((event for event in reversed(approvals) if event.change_id == change_id), None)


def last_report(events: Sequence[Event], agent_id: str) -> str:
    """What this agent of the latest run last wrote. It is empty after that output was set aside."""
    reports = of_kind(after_last(events, Started), Reported)
    return next((report.text for report in reversed(reports) if report.agent_id == agent_id), "")
