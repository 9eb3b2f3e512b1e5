"""The header (manager, Master, slots, spend, task counts) and the footer (the keys for the selection).

Textual's own footer is rebuilt too slowly to follow the cursor.
"""

import time
from collections.abc import Iterator
from datetime import datetime
from math import ceil

from rich.style import Style
from rich.text import Text
from textual.strip import Strip

from cmux_team.api.queries import Overview
from cmux_team.model.spend import format_usd
from cmux_team.model.task import Status
from cmux_team.model.times import clock_time, epoch
from cmux_team.ui.dashboard import theme
from cmux_team.ui.dashboard.drawing import left_and_right, line, lines, plain, single_line
from cmux_team.ui.dashboard.keys import ALWAYS_SHOWN, KEYS, Key
from cmux_team.ui.dashboard.rows import Selection
from cmux_team.ui.dashboard.state import DashboardState
from cmux_team.ui.dashboard.theme import MUTED, Icon

GAP = Text("   ")
GAUGE = 8
GAUGES_MIN_WIDTH = 96


def draw_header(name: str, state: DashboardState, width: int) -> list[Strip]:
    title = Text.assemble(("cmux-team ", "bold blue"), single_line(name[:24], "bold"))
    if not (overview := state.overview):
        return [line(title), *_alerts(state, width)]
    indicators, counts = list(_indicators(overview, width >= GAUGES_MIN_WIDTH)), list(_counts(overview))
    left, right = GAP.join([title, *counts]), GAP.join(indicators)
    if left.cell_len + right.cell_len < width:
        return [line(left_and_right(left, right, width)), *_alerts(state, width)]
    return [*_flow([title, *counts], width), *_flow(indicators, width), *_alerts(state, width)]


def _flow(parts: list[Text], width: int) -> list[Strip]:
    """On as few lines as hold them, with none of them broken."""
    rows: list[Text] = []
    for part in parts:
        if rows and rows[-1].cell_len + GAP.cell_len + part.cell_len <= width:
            part = GAP.join([rows.pop(), part])
        rows.append(part)
    return [line(row) for row in rows]


def _indicators(overview: Overview, show_gauges: bool) -> Iterator[Text]:
    def labelled(name: str, value: str, colour: str = "") -> Text:
        return Text.assemble((f"{name} ", MUTED), (value, colour))

    def gauge(share: float, cells: int, colour: str) -> Text:
        full = min(cells, ceil(share * cells))
        return (
            Text.assemble(" ", ("■" * full, colour), ("□" * (cells - full), MUTED)) if show_gauges else Text()
        )

    used = overview.slots_in_use
    slots = overview.settings.max_conductors
    cap = overview.settings.budget.day_usd
    if not overview.manager:
        yield labelled("Manager", "stopped", "bold red")
    else:
        yield labelled("Manager", *(("paused", "bold yellow") if overview.paused else ("running", "green")))
    yield labelled("Master", overview.master.state if overview.master else "none")
    yield labelled("Slots", f"{used}/{slots}" if used <= slots else f"{used}, then {slots}") + gauge(
        used / slots, min(slots, GAUGE), "blue"
    )
    today = overview.usage.today()
    spent = labelled("Today", today.dollars())
    if cap is not None:
        share = today.usd / cap if cap else 1
        spent += labelled("", f"of {format_usd(cap)}", MUTED) + gauge(
            share, GAUGE, "green" if share < 0.8 else "red"
        )
    yield spent


def _counts(overview: Overview) -> Iterator[Text]:
    def count(icon: Icon, number: int, what: str, style: str = "") -> Text:
        return Text.assemble((f"{icon.shape} ", icon.colour), (f"{number:,} ", "bold"), what, style=style)

    entries = overview.store.entries.values()
    midnight = datetime.now().replace(hour=0, minute=0, second=0, microsecond=0).timestamp()
    landed = (e for e in entries if e.status is Status.CLOSED and e.deliverable and e.deliverable.sha)
    if needed := len(overview.attention):
        yield count(theme.ATTENTION, needed, "needs you" if needed == 1 else "need you", "bold yellow")
    yield count(theme.RUNNING, len(overview.runs), "running")
    yield count(theme.QUEUED, sum(e.status is Status.READY for e in entries), "queued")
    yield count(theme.DONE, sum(epoch(e.closed_at) >= midnight for e in landed), "landed today")


def _alerts(state: DashboardState, width: int) -> list[Strip]:
    alerts = []
    if state.problem:
        stale = " What is below is from before that." if state.overview else ""
        alerts.append(plain(f"✗ {state.problem}{stale}", "bold red"))
    if overview := state.overview:
        if not overview.manager:
            alerts.append(plain("✗ The manager is not running. Start it with `cmux-team start`.", "red"))
        if overview.paused:
            alerts.append(plain("◐ Paused: no new task starts. p resumes.", "yellow"))
        if (until := overview.usage.limited_until) > time.time():
            alerts.append(plain(f"◐ Rate limit: nothing new starts until {clock_time(until)}.", "yellow"))
        alerts += (single_line(notice, MUTED) for notice in overview.notices)
    return lines(alerts, width)


GAP = Text("  ")


def draw_footer(selection: Selection | None, width: int, *, is_paused: bool) -> list[Strip]:
    offered = [key for key in KEYS if key.is_offered(selection)]
    hints = [_hint(key._replace(label="resume") if is_paused and key.key == "p" else key) for key in offered]
    right = GAP.join(map(_hint, ALWAYS_SHOWN))
    while hints and sum(hint.cell_len + GAP.cell_len for hint in hints) + right.cell_len > width:
        hints.pop()
    return [line(left_and_right(GAP.join(hints), right, width))]


def _hint(key: Key) -> Text:
    name = (key.key.replace("ctrl+", "^"), "bold yellow" if key.requires else "bold blue")
    label = (f" {key.label}", "" if key.requires else MUTED)
    return Text.assemble(name, label, style=Style(meta={"action": key.action}))
