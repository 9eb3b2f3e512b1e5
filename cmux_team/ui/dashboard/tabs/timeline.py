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
from cmux_team.ui.dashboard import theme
from cmux_team.ui.dashboard.drawing import fitted, left_and_right, single_line
from cmux_team.ui.dashboard.rows import task_icon
from cmux_team.ui.dashboard.tabs.content import TabContent, TabRequest, placeholder
from cmux_team.ui.dashboard.theme import MUTED, Icon

MAX_LISTED = 40
DURATION_WIDTH = 8
_EMPTY = Icon()
BARS = {
    "prepare": Icon("▂", MUTED),
    "work": Icon("▆", "blue"),
    "wait": Icon("╌", "yellow"),
    "review": Icon("▃", "cyan"),
    "check": Icon("▒", "magenta"),
    "land": Icon("◆", "green"),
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
    icon: Icon
    end: float
    idle_since: float = 0  # if it is waiting: when one of its agents last changed state

    @property
    def start(self) -> float:
        return self.run.history[0][1]


def draw(request: TabRequest) -> TabContent:
    rows = timeline(request.selection.overview, request.width, MAX_LISTED)
    return TabContent(rows) if rows else placeholder("No task has run yet.")


def timeline(overview: Overview, width: int, count: int) -> list[Text]:
    if not (spans := _latest(overview, count)):
        return []
    first, last = spans[0].start, max(span.end for span in spans)
    named = min(44, width * 3 // 10)
    cells = max(1, width - named - DURATION_WIDTH - 1)
    rows = [
        Text.assemble(
            fitted(
                Text.assemble(span.icon, (f" {span.run.id} ", MUTED), single_line(span.run.task.title)),
                named,
            ),
            " ",
            _bar(span, first, max(last - first, 1) / cells, cells),
            (format_duration(span.end - span.start).rjust(DURATION_WIDTH), MUTED),
        )
        for span in spans
    ]
    legend = Text("  ").join(Text.assemble(icon, (f" {name}", MUTED)) for name, icon in BARS.items())
    period = Text(f"{format_duration(last - first)} from {clock_time(first)}", MUTED)
    return [*rows, left_and_right(legend, period, width)]


def _latest(overview: Overview, count: int) -> list[Span]:
    store = overview.store
    spans = [_open_span(overview, run) for run in list(overview.runs.values())[:count]]
    ran = (entry for entry in store.entries.values() if entry.ended_at and entry.assigned_at)
    for entry in nlargest(count - len(spans), ran, key=lambda entry: entry.ended_at):
        if history := queries.last_run(store.team, entry.id):
            spans.append(Span(history.run, task_icon(entry), history.ended))
    return sorted((span for span in spans if span.run.history), key=lambda span: span.start)


def _open_span(overview: Overview, run: Run) -> Span:
    last_change = max((agent.since for agent in overview.agents[run.id]), default=0)
    if not overview.manager:  # it ends at the last thing that is known to have happened
        return Span(run, theme.STOPPED, max([last_change, *(moment for _, moment in run.history)]))
    if run.waiting:
        return Span(run, theme.WAITING, time.time(), last_change)
    return Span(run, theme.RUNNING, time.time())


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
    return Text.assemble(*((icon.shape * len(list(same)), icon.colour) for icon, same in groupby(painted)))
