"""Where the time of the latest runs went."""

import math
import time
from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

from cmux_team.model.events import TeamStarted, TeamStopped
from cmux_team.model.run import Phase, Run
from cmux_team.model.wait import PastWait
from cmux_team.store.overview import Overview

ACTIVITIES = {
    Phase.PREPARING: "prepare",
    Phase.WORKING: "work",
    Phase.VERIFYING: "work",
    Phase.COMMITTING: "work",
    Phase.APPROVING: "wait",
    Phase.REVIEWING: "review",
    Phase.CHECKING: "check",
    Phase.LANDING: "land",
    Phase.PUBLISHING: "land",
}
STOPPED = "the team to be started"


class Interval(NamedTuple):
    activity: str
    start: float
    end: float
    subject: str = ""  # what a wait was for


class Span(NamedTuple):
    run: Run
    end: float
    stops: list[tuple[float, float]]  # from and until: the team was not running
    since: float = 0  # what came before this is left out

    @property
    def start(self) -> float:
        return max(self.run.history[0][1], self.since)

    @property
    def intervals(self) -> list[Interval]:
        """Its phases, with the waits and the team's stops cut out of them."""
        run = self.run
        waits = [PastWait(*stop, STOPPED) for stop in self.stops] + run.past_waits
        if run.waiting and run.waiting_since:
            waits.append(PastWait(run.waiting_since, self.end, run.waiting.subject))
        moments = {self.start, self.end, *(start for _, start in run.history)}
        moments |= {moment for wait in waits for moment in (wait.start, wait.end)}
        intervals = []
        for start, end in pairwise(sorted(each for each in moments if self.start <= each <= self.end)):
            phase = next(phase for phase, began in reversed(run.history) if began <= start)
            wait = next((wait for wait in waits if wait.start <= start < wait.end), None)
            if phase in ACTIVITIES:
                activity, subject = ("wait", wait.subject) if wait else (ACTIVITIES[phase], "")
                intervals.append(Interval(activity, start, end, subject))
        return intervals

    @property
    def waits(self) -> list[tuple[str, float]]:
        """What it waited for and for how many seconds, the longest first. A moment's wait is left out."""
        seconds: dict[str, float] = defaultdict(float)
        for interval in self.intervals:
            seconds[interval.subject] += interval.end - interval.start
        return sorted(
            ((what, total) for what, total in seconds.items() if what and total >= 1),
            key=lambda each: -each[1],
        )


def latest_spans(overview: Overview, count: int, since: float = 0) -> list[Span]:
    """The running tasks and those that ended last, in the order in which they started."""
    history, stops = overview.store.history, _stops(overview)
    ends = [(run, _end_so_far(overview, run, stops)) for run in overview.runs.values()][:count]
    ends += [(run, run.ended_at) for run in history.ended_runs(count - len(ends)) if run.ended_at >= since]
    spans = [Span(run, max(end, since), stops, since) for run, end in ends if run.history]
    return sorted(spans, key=lambda span: span.run.history[0][1])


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
