"""The order in which tasks land on one base, and the speculative checks that make it quick.

Tasks that finish together would otherwise be checked one after another, each on the base that the one
before it moved. So while a task waits, it checks the tree that it will have once those ahead have landed.
If a task ahead fails, the speculative checks behind it run again. They only add to the trees that are
known to pass, so nothing can land on a stale result.
"""

from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import anyio

from cmux_team.model.candidate import Candidate
from cmux_team.store.live import LiveTeam
from cmux_team.system.waiting import run_until_interrupted

MIN_SPECULATION_SECONDS = 1.0  # a quicker check is simply run again
MIN_STALL_SECONDS = 10.0
STALL_FACTOR = 3  # the first task is overtaken once it takes this many times as long as usual
# A task is checked by itself before it joins a queue in which all are less likely than this to pass.
# `benchmarks/speculation.py` shows what other values cost.
MIN_CHANCE_TO_PASS = 0.5
CHECKS_REMEMBERED = 100
ASSUMED_AT_START = [False] + [True] * 19  # one check in twenty fails, until real results replace these

Merge = Callable[[Candidate], Awaitable[Candidate | None]]
Check = Callable[[Candidate], Awaitable[bool]]


@dataclass(eq=False)
class QueuePlace:
    task_id: str
    expected: Candidate | None = None  # what the base will be once it has landed; None while unknown
    is_left_out: bool = False  # it conflicts or fails, so those behind it speculate without it


class MergeQueue:
    def __init__(self, live: LiveTeam, usual_seconds: Callable[[], float | None]) -> None:
        self._live, self._usual_seconds = live, usual_seconds
        self.lock = anyio.Lock()  # held while the base is moved
        self.places: list[QueuePlace] = []
        self._first_since = 0.0
        self._last_landed_tree = ""
        self._has_passed: deque[bool] = deque(ASSUMED_AT_START, maxlen=CHECKS_REMEMBERED)
        self._reservations: dict[str, set[str]] = {}  # by task

    @contextmanager
    def enter(self, task_id: str) -> Iterator[QueuePlace]:
        """Keep the task in the queue for as long as the block runs, however it ends."""
        place = QueuePlace(task_id)
        if not self.places:
            self._first_since = self._live.clock()
        self.places.append(place)
        try:
            yield place
        finally:
            self._remove(place)

    def expect(self, place: QueuePlace, candidate: Candidate | None, *, is_left_out: bool = False) -> None:
        place.expected, place.is_left_out = candidate, is_left_out
        self._live.changes.notify_all()

    @property
    def is_too_deep(self) -> bool:
        """Whether unchecked work is so far back that its failure would waste more checks than its own."""
        pass_rate = sum(self._has_passed) / len(self._has_passed)
        return pass_rate ** len(self.places) < MIN_CHANCE_TO_PASS

    def record_failed_check(self) -> None:
        self._has_passed.append(False)

    def record_landing(self, candidate: Candidate) -> None:
        self._has_passed.append(True)
        self._last_landed_tree = candidate.tree

    async def wait_for_turn(self, place: QueuePlace, merge: Merge, check: Check) -> None:
        """Wait until nobody is ahead. `merge` puts the task's work on top of the candidate ahead."""
        changes = self._live.changes
        while self._is_behind(place):
            await changes.wait_for(lambda: not self._is_behind(place) or self._can_speculate(place))
            if self._is_behind(place) and (ahead := self._candidate_ahead(place)):
                is_stale = partial(self._is_stale, place, ahead)
                speculate = partial(self._speculate, place, ahead, merge, check)
                if not await run_until_interrupted(speculate, partial(changes.wait_for, is_stale)):
                    self.expect(place, None)

    async def _speculate(self, place: QueuePlace, ahead: Candidate, merge: Merge, check: Check) -> bool:
        merged = await merge(ahead)
        self.expect(place, merged, is_left_out=merged is None)
        if merged and not await check(merged):
            self.expect(place, None, is_left_out=True)
        await self._live.changes.wait_for(lambda: not self._is_behind(place))
        return True

    def _can_speculate(self, place: QueuePlace) -> bool:
        usual = self._usual_seconds()
        is_worth_it = usual is None or usual >= MIN_SPECULATION_SECONDS
        return is_worth_it and self._candidate_ahead(place) is not None

    def _place_ahead(self, place: QueuePlace) -> QueuePlace | None:
        """The nearest task ahead in the queue that is not left out."""
        ahead = self.places[: self.places.index(place)] if place in self.places else []
        return next((other for other in reversed(ahead) if not other.is_left_out), None)

    def _candidate_ahead(self, place: QueuePlace) -> Candidate | None:
        ahead = self._place_ahead(place)
        return ahead.expected if ahead else None

    def _is_stale(self, place: QueuePlace, speculated_on: Candidate) -> bool:
        self._overtake_if_stalled()
        if not self._place_ahead(place):
            return self._last_landed_tree != speculated_on.tree
        ahead = self._candidate_ahead(place)
        return ahead is None or ahead.tree != speculated_on.tree

    def _is_behind(self, place: QueuePlace) -> bool:
        self._overtake_if_stalled()
        return place in self.places[1:]

    def _overtake_if_stalled(self) -> None:
        """Pass a task whose check hangs. It enters the queue again if its check does succeed."""
        usual = self._usual_seconds() if self._live.settings.check_command else 0
        if usual is None or len(self.places) < 2:
            return
        if self._live.clock() - self._first_since > max(STALL_FACTOR * usual, MIN_STALL_SECONDS):
            self._remove(self.places[0])

    def _remove(self, place: QueuePlace) -> None:
        if place in self.places:
            if place is self.places[0]:
                self._first_since = self._live.clock()
            self.places.remove(place)
            self._live.changes.notify_all()

    # Tasks that conflict in a file resolve it in turn. Otherwise each landing would undo the others' work.

    def reserved_by(self, files: Iterable[str], *, other_than: str) -> str | None:
        """The task whose lead is resolving a conflict in any of these files."""
        wanted = set(files)
        return next(
            (task for task, held in self._reservations.items() if task != other_than and held & wanted), None
        )

    def try_reserve(self, task_id: str, files: Iterable[str]) -> bool:
        if self.reserved_by(files, other_than=task_id):
            self.release_files(task_id)  # two tasks that each kept theirs could wait for each other
            return False
        self._reservations.setdefault(task_id, set()).update(files)
        return True

    def release_files(self, task_id: str) -> None:
        if self._reservations.pop(task_id, None):
            self._live.changes.notify_all()
