"""Notices when task after task meets the same failure, so that one fault does not abort the backlog."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from cmux_team.model.settings import Settings
from cmux_team.model.text import list_some
from cmux_team.model.times import BackOff
from cmux_team.model.wait import AttentionKind, Wait
from cmux_team.store.live import LiveTeam

TASKS_TO_HOLD = 2  # from this many with the same failure, none is aborted for it
TASKS_TO_PAUSE = 3  # from this many, no new task starts
RETRY = BackOff(4, 300)
# After this many retries, and again at each double, new tasks start until one of them fails too.
# The held tasks may share a fault that the rest of the backlog does not have.
FIRST_PROBE_RETRY = 5
HELD = Wait("the failure under attention to be fixed")


class Failure(NamedTuple):
    stage: str  # such as "setup". Any task that gets through the stage shows that the fault is not shared
    cause: str  # what failed and how, for a person
    output: str
    seconds: float  # how long it took to fail

    @property
    def signature(self) -> tuple[str, str]:
        """A key that is the same for the same fault, though ids, paths and times differ."""
        last_line = self.output.strip().rpartition("\n")[2]
        return self.stage, "" if self.stage == "setup" else re.sub(r"\S*[\d/]\S*", "", last_line)

    @property
    def grace_seconds(self) -> float:
        """How long the next task needs to meet the same failure, if it is going to."""
        return min(3 + 2 * self.seconds, RETRY.longest)


@dataclass
class _Fault:
    latest: Failure
    seen_in: set[str] = field(default_factory=set)
    retries: dict[str, int] = field(default_factory=dict)  # by each task that is held
    may_be_shared: bool = False  # False while it has met only tasks that have a fault of their own
    next_probe_retry: int = FIRST_PROBE_RETRY
    is_probing: bool = False

    @property
    def pauses_team(self) -> bool:
        return len(self.seen_in) >= TASKS_TO_PAUSE and not self.is_probing


class CircuitBreaker:
    def __init__(self, live: LiveTeam) -> None:
        self._live = live
        self._faults: dict[tuple[str, str], _Fault] = {}
        # By task: it tries again at this time, or as soon as these settings are replaced.
        self._retry_when: dict[str, tuple[float, Settings]] = {}
        self._failed_while_others_passed: set[tuple[str, str]] = set()  # task and stage

    def record_failure(self, task_id: str, failure: Failure) -> None:
        fault = self._faults.setdefault(failure.signature, _Fault(failure))
        fault.latest = failure
        if task_id not in fault.seen_in:
            fault.seen_in.add(task_id)
            fault.may_be_shared |= (task_id, failure.stage) not in self._failed_while_others_passed
            fault.is_probing = False
            self._live.changes.notify_all()

    def record_success(self, task_id: str, stage: str) -> None:
        self._failed_while_others_passed.discard((task_id, stage))
        for signature in [signature for signature in self._faults if signature[0] == stage]:
            for other in self._faults.pop(signature).seen_in - {task_id}:
                self._failed_while_others_passed.add((other, stage))
                self._retry_when.pop(other, None)
            self._publish()

    def is_shared(self, task_id: str, failure: Failure) -> bool:
        fault = self._faults.get(failure.signature)
        if not fault or task_id not in fault.seen_in:
            return False
        return fault.may_be_shared and len(fault.seen_in) >= TASKS_TO_HOLD

    def hold(self, task_id: str, failure: Failure) -> None:
        """Hold the task. It tries again after a back-off, or as soon as the settings change."""
        fault = self._faults[failure.signature]
        retries = fault.retries[task_id] = fault.retries.get(task_id, -1) + 1
        if retries >= fault.next_probe_retry:
            fault.is_probing, fault.next_probe_retry = True, 2 * retries
        self._retry_when[task_id] = (self._live.clock() + RETRY.delay(retries), self._live.settings)
        self._publish()

    def wait_of(self, task_id: str) -> Wait | None:
        retry_at, settings = self._retry_when.get(task_id, (0, None))
        return HELD if self._live.clock() < retry_at and settings is self._live.settings else None

    def forget(self, task_id: str) -> None:
        """The task has ended. Its failure still counts, for the next task that meets the same one."""
        self._retry_when.pop(task_id, None)
        self._failed_while_others_passed = {
            pair for pair in self._failed_while_others_passed if pair[0] != task_id
        }
        for fault in self._faults.values():
            if fault.retries.pop(task_id, None) is not None:
                self._publish()

    def _publish(self) -> None:
        faults = [fault for fault in self._faults.values() if fault.retries]
        self._live.record.pause = HELD if any(fault.pauses_team for fault in faults) else None
        self._live.set_alert("shared failure", _describe(faults[0]) if faults else None)
        self._live.save_record()
        self._live.changes.notify_all()


def _describe(fault: _Fault) -> Wait:
    lines = (
        f"In task after task, {fault.latest.cause}.",
        "No task is aborted for it. Fix the cause, and they go on by themselves.",
        fault.latest.output,
        f"Waiting: {list_some(sorted(fault.retries))}.",
    )
    return Wait("\n".join(filter(None, lines)), AttentionKind.SETUP)
