"""The timeline: the latest runs on one clock, each phase as a bar."""

from itertools import groupby

from rich.text import Text

from cmux_team.model.times import clock_time, format_duration
from cmux_team.ui.dashboard.drawing import fitted, left_and_right, single_line
from cmux_team.ui.dashboard.rows import task_icon
from cmux_team.ui.dashboard.tabs.content import TabContent, TabRequest, placeholder
from cmux_team.ui.dashboard.theme import MUTED, Icon
from cmux_team.views.states import TaskStates
from cmux_team.views.status import Overview
from cmux_team.views.timeline import Span, latest_spans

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


def draw(request: TabRequest) -> TabContent:
    rows = timeline(request.selection.overview, request.width, MAX_LISTED)
    return TabContent(rows) if rows else placeholder("No task has run yet.")


def timeline(overview: Overview, width: int, count: int) -> list[Text]:
    if not (spans := latest_spans(overview, count)):
        return []
    first, last = spans[0].start, max(span.end for span in spans)
    states = TaskStates(overview)
    named = min(44, width * 3 // 10)
    cells = max(1, width - named - DURATION_WIDTH - 1)
    rows = [
        Text.assemble(
            fitted(
                Text.assemble(
                    task_icon(overview.store[span.run.id], states[span.run.id]),
                    (f" {span.run.id} ", MUTED),
                    single_line(span.run.task.title),
                ),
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


def _bar(span: Span, origin: float, seconds_a_cell: float, cells: int) -> Text:
    def cell(moment: float) -> int:
        return max(0, min(cells, int((moment - origin) / seconds_a_cell)))

    painted, reached = [_EMPTY] * cells, 0
    for activity, start, end, _ in span.intervals:
        left = min(max(cell(start), reached), cells - 1)
        reached = max(cell(end), left + 1)  # a short phase keeps a cell, even beside a long one
        painted[left:reached] = [BARS[activity]] * (reached - left)
    return Text.assemble(*((icon.shape * len(list(same)), icon.colour) for icon, same in groupby(painted)))
