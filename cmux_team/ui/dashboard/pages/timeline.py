"""The timeline: the latest runs on one clock, each phase as a bar."""

import time
from heapq import nlargest
from itertools import groupby
from typing import NamedTuple

from rich.text import Text

from cmux_team.api import queries
from cmux_team.api.queries import Overview
from cmux_team.model.run import Phase, Run
from cmux_team.model.times import clock_time, format_duration
from cmux_team.ui.dashboard import looks
from cmux_team.ui.dashboard.drawing import fitted, phrase, spread
from cmux_team.ui.dashboard.looks import MUTED, Mark
from cmux_team.ui.dashboard.pages.sheet import Sheet, View, remark

LISTED = 40
TOOK = 8  # columns
_EMPTY = Mark()
BARS = {
    "prepare": Mark("▂", MUTED),
    "work": Mark("▆", "blue"),
    "wait": Mark("╌", "yellow"),
    "review": Mark("▃", "cyan"),
    "check": Mark("▒", "magenta"),
    "land": Mark("◆", "green"),
}
_BAR_OF = {
    Phase.PREPARING: "prepare",
    Phase.WORKING: "work",
    Phase.COMMITTING: "work",
    Phase.CHECKING: "check",
    Phase.REVIEWING: "review",
    Phase.APPROVING: "wait",
    Phase.LANDING: "land",
    Phase.PUBLISHING: "land",
}


class Span(NamedTuple):
    run: Run
    mark: Mark
    end: float
    idle_since: float = 0  # if it waits now: its agents' last move

    @property
    def start(self) -> float:
        return self.run.history[0][1]


def draw(view: View) -> Sheet:
    rows = timeline(view.selection.overview, view.width, LISTED)
    return Sheet(rows) if rows else remark("No task has run yet.")


def timeline(overview: Overview, width: int, count: int) -> list[Text]:
    if not (spans := _latest(overview, count)):
        return []
    first, last = spans[0].start, max(span.end for span in spans)
    named = min(44, width * 3 // 10)
    cells = max(1, width - named - TOOK - 1)
    rows = [
        Text.assemble(
            fitted(
                Text.assemble(span.mark, (f" {span.run.id} ", MUTED), phrase(span.run.task.title)),
                named,
            ),
            " ",
            _bar(span, first, max(last - first, 1) / cells, cells),
            (format_duration(span.end - span.start).rjust(TOOK), MUTED),
        )
        for span in spans
    ]
    legend = Text("  ").join(Text.assemble(mark, (f" {name}", MUTED)) for name, mark in BARS.items())
    period = Text(f"{format_duration(last - first)} from {clock_time(first)}", MUTED)
    return [*rows, spread(legend, period, width)]


def _latest(overview: Overview, count: int) -> list[Span]:
    store, now = overview.store, time.time()
    spans = [
        Span(run, looks.HELD, now, max((agent.since for agent in overview.agents[run.id]), default=0))
        if run.waiting
        else Span(run, looks.RUNNING, now)
        for run in list(overview.runs.values())[:count]
    ]
    ran = (entry for entry in store.entries.values() if entry.ended_at and entry.assigned_at)
    for entry in nlargest(count - len(spans), ran, key=lambda entry: entry.ended_at):
        if history := queries.last_run(store.team, entry.id):
            spans.append(Span(history.run, looks.TASK_MARKS[entry.status], history.ended))
    return sorted((span for span in spans if span.run.history), key=lambda span: span.start)


def _bar(span: Span, origin: float, seconds_a_cell: float, cells: int) -> Text:
    def cell(moment: float) -> int:
        return max(0, min(cells, int((moment - origin) / seconds_a_cell)))

    history = [(_BAR_OF.get(phase), start) for phase, start in span.run.history]
    history += [("wait", span.idle_since)] if span.idle_since and span.run.phase is Phase.WORKING else []
    painted, reached = [_EMPTY] * cells, 0
    for (name, start), end in zip(history, [*(moment for _, moment in history[1:]), span.end], strict=True):
        if name:
            left = min(max(cell(start), reached), cells - 1)
            reached = max(cell(end), left + 1)  # a short phase keeps a cell, even beside a long one
            painted[left:reached] = [BARS[name]] * (reached - left)
    return Text.assemble(*((mark.shape * len(list(same)), mark.colour) for mark, same in groupby(painted)))
