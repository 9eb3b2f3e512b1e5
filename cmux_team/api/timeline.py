"""Where the time of the latest runs went."""

import time
from heapq import nlargest
from itertools import chain, pairwise
from typing import NamedTuple

from cmux_team.model.run import Phase, Run
from cmux_team.store.overview import Overview
from cmux_team.store.runs import read_history

ACTIVITIES = {
    Phase.PREPARING: "prepare",
    Phase.WORKING: "work",
    Phase.COMMITTING: "work",
    Phase.APPROVING: "wait",
    Phase.REVIEWING: "review",
    Phase.CHECKING: "check",
    Phase.LANDING: "land",
    Phase.PUBLISHING: "land",
}


class Interval(NamedTuple):
    activity: str
    start: float
    end: float


class Span(NamedTuple):
    run: Run
    end: float

    @property
    def start(self) -> float:
        return self.run.history[0][1]

    @property
    def intervals(self) -> list[Interval]:
        """Its phases, with the waits cut out of them."""
        run = self.run
        waits = [
            *run.past_waits,
            *([(run.waiting_since, self.end)] if run.waiting and run.waiting_since else []),
        ]
        moments = {*(start for _, start in run.history), *chain(*waits), self.end}
        intervals = []
        for start, end in pairwise(sorted(each for each in moments if self.start <= each <= self.end)):
            phase = next(phase for phase, began in reversed(run.history) if began <= start)
            is_waiting = any(began <= start < until for began, until in waits)
            if phase in ACTIVITIES:
                intervals.append(Interval("wait" if is_waiting else ACTIVITIES[phase], start, end))
        return intervals


def latest_spans(overview: Overview, count: int) -> list[Span]:
    """The running tasks and those that ended last, in the order in which they started."""
    store = overview.store
    spans = [_open_span(overview, run) for run in list(overview.runs.values())[:count]]
    ran = (
        entry
        for entry in store.entries.values()
        if entry.ended_at and entry.assigned_at and entry.id not in overview.runs
    )
    for entry in nlargest(count - len(spans), ran, key=lambda entry: entry.ended_at):
        if history := read_history(store.team, entry.id):
            spans.append(Span(history.run, history.ended))
    return sorted((span for span in spans if span.run.history), key=lambda span: span.start)


def _open_span(overview: Overview, run: Run) -> Span:
    last_change = max((agent.since for agent in overview.agents[run.id]), default=0)
    if not overview.manager:  # it ends at the last thing that is known to have happened
        return Span(run, max([last_change, *(moment for _, moment in run.history)]))
    return Span(run, time.time())
