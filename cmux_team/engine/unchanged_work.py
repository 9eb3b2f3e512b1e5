"""Work that comes back as it was when it failed. It is judged once more, in case of a flaky test."""

import hashlib
from collections.abc import Sequence

from cmux_team.engine.gates.check import ACCEPT, CHECK
from cmux_team.engine.gates.gate import Gate, Policy
from cmux_team.engine.gates.review import REVIEW
from cmux_team.engine.running_task import RunningTask
from cmux_team.model.candidate import Objection, ReworkReason, ReworkRequired
from cmux_team.model.events import Answered, Event, Messaged, SentBack, Started, of_kind
from cmux_team.model.run import Phase

MAX_FAILURES = 2  # the first, and one rerun
# The gates that take time or money, each with the reason of its plain failure.
_COSTLY = {CHECK: ReworkReason.CHECK, ACCEPT: ReworkReason.ACCEPT, REVIEW: ReworkReason.REVIEW}


def with_fingerprint(task: RunningTask, gate: Gate, objection: Objection) -> Objection:
    """Mark a failure, so that the same work is known when it comes back."""
    if objection.concern or objection.reason is not _COSTLY.get(gate):
        return objection
    return objection._replace(fingerprint=_fingerprint(task, gate))


def failures_of_same_work(task: RunningTask, gate: Gate) -> list[SentBack]:
    if task.is_taken:
        return []  # A person who submits again may have mended the machine.
    fingerprint = _fingerprint(task, gate)
    return [each for each in of_kind(_since_news(task), SentBack) if each.fingerprint == fingerprint]


def raise_on_known_failure(task: RunningTask, pending: Sequence[Gate]) -> None:
    """Raises `ReworkRequired` if one of these gates has failed this very work, and again in a rerun."""
    if pending[0].phase is Phase.COMMITTING:
        return  # These gates come first, since they read what the lead says, which may be new.
    for gate in filter(_COSTLY.__contains__, pending):
        if len(failures := failures_of_same_work(task, gate)) >= MAX_FAILURES:
            last = failures[MAX_FAILURES - 1]
            cause = f"nothing has changed since {last.cause}"
            raise ReworkRequired(Objection(_COSTLY[gate], cause, last.evidence, fingerprint=last.fingerprint))


def _fingerprint(task: RunningTask, gate: Gate) -> str:
    key = gate.key(task.candidate, Policy.of(task.live.settings, task.run))
    answer = task.lead_report if gate is REVIEW else ""  # A lead may say there why a review is mistaken.
    return hashlib.sha256(repr((gate.name, key, answer)).encode()).hexdigest()[:16]


def _since_news(task: RunningTask) -> Sequence[Event]:
    """The events since word last came from outside, such as "the database is up now"."""
    events = task.events
    news = (
        index
        for index, event in enumerate(events)
        if isinstance(event, Started | Answered | Messaged) and not event.by.startswith(f"{task.run.id}-")
    )
    return events[max(news, default=0) :]
