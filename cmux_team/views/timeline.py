"""Where the time of the latest runs went."""

import math
import time
from itertools import chain, pairwise
from typing import NamedTuple

from cmux_team.model.events import TeamStarted, TeamStopped
from cmux_team.model.run import Phase, Run
from cmux_team.store.overview import Overview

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
    stops: list[tuple[float, float]]  # from and until: the team was not running

    @property
    def start(self) -> float:
        return self.run.history[0][1]

    @property
    def intervals(self) -> list[Interval]:
        """Its phases, with the waits and the team's stops cut out of them."""
        run = self.run
        waits = [
            *run.past_waits,
            *self.stops,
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
    history, stops = overview.store.history, _stops(overview)
    spans = [Span(run, _end_so_far(overview, run, stops), stops) for run in overview.runs.values()][:count]
    spans += [Span(run, run.ended_at, stops) for run in history.ended_runs(count - len(spans))]
    return sorted((span for span in spans if span.run.history), key=lambda span: span.start)


def _stops(overview: Overview) -> list[tuple[float, float]]:
    events = overview.store.history.events("", kinds=(TeamStarted, TeamStopped))
    times = [*(event.time for event in events), math.inf]
    return [
        (event.time, until)
        for event, until in zip(events, times[1:], strict=True)
        if isinstance(event, TeamStopped)
    ]


def _end_so_far(overview: Overview, run: Run, stops: list[tuple[float, float]]) -> float:
    if overview.manager:
        return time.time()
    known = [agent.since for agent in overview.agents[run.id]] + [moment for _, moment in run.history]
    return max(known + [start for start, until in stops if until == math.inf])
