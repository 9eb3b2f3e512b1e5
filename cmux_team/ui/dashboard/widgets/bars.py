"""The header (the team now, and since the last look) and the footer (the keys for the selection).

Textual's own footer is rebuilt too slowly to follow the cursor.
"""

from collections.abc import Iterator
from math import ceil

from rich.style import Style
from rich.text import Text
from textual.strip import Strip

from cmux_team.model.spend import format_usd
from cmux_team.model.task import Status
from cmux_team.model.text import one_line
from cmux_team.model.times import clock_time
from cmux_team.ui.dashboard import theme
from cmux_team.ui.dashboard.drawing import left_and_right, line, lines, plain, single_line
from cmux_team.ui.dashboard.keys import ALWAYS_SHOWN, Key, all_keys
from cmux_team.ui.dashboard.selection import Selection
from cmux_team.ui.dashboard.state import DashboardState
from cmux_team.ui.dashboard.theme import MUTED, Icon
from cmux_team.views.quota import read_quotas
from cmux_team.views.status import Overview

GAP = Text("   ")
KEY_GAP = Text("  ")
GAUGE = 8
GAUGES_MIN_WIDTH = 96


def draw_header(name: str, state: DashboardState, width: int) -> list[Strip]:
    title = Text.assemble(("cmux-team ", "bold blue"), single_line(name[:24], "bold"))
    if not (overview := state.overview):
        return [line(title), *_alerts(state, width)]
    counts = [title, *_counts(overview)]
    indicators = list(_indicators(overview, show_gauges=width >= GAUGES_MIN_WIDTH))
    left, right = GAP.join(counts), GAP.join(indicators)
    if left.cell_len + right.cell_len < width:
        rows = [left_and_right(left, right, width), _period(state)]
    else:
        rows = [*_flow(counts, width), *_flow([*indicators, _period(state)], width)]
    return [*lines(rows, width), *_alerts(state, width)]


def _flow(parts: list[Text], width: int) -> list[Text]:
    """On as few lines as hold them, with none of them broken."""
    rows: list[Text] = []
    for part in parts:
        if rows and rows[-1].cell_len + GAP.cell_len + part.cell_len <= width:
            part = GAP.join([rows.pop(), part])
        rows.append(part)
    return rows


def _labelled(name: str, value: str, colour: str = "") -> Text:
    return Text.assemble((f"{name} ", MUTED), (value, colour))


def _indicators(overview: Overview, *, show_gauges: bool) -> Iterator[Text]:
    def gauge(share: float, cells: int, colour: str) -> Text:
        full = min(cells, ceil(share * cells))
        drawn = Text.assemble(" ", ("■" * full, colour), ("□" * (cells - full), MUTED))
        return drawn if show_gauges else Text()

    if overview.manager:
        yield _labelled("Manager", *(("paused", "bold yellow") if overview.paused else ("running", "green")))
        if overview.master:
            yield _labelled("Master", overview.master.state)
        used, slots = overview.slots_in_use, overview.settings.max_conductors
        in_use = f"{used}/{slots}" if used <= slots else f"{used}, then {slots}"
        yield _labelled("Slots", in_use) + gauge(used / slots, min(slots, GAUGE), "blue")
    else:
        yield _labelled("Manager", "stopped", "bold red")
    if (cap := overview.settings.budget.day_usd) is not None:
        today = overview.usage.today()
        share = today.usd / cap if cap else 1
        spent = _labelled("Today", today.dollars()) + Text(f" of {format_usd(cap)}", MUTED)
        yield spent + gauge(share, GAUGE, "green" if share < 0.8 else "red")
    for quota in read_quotas(overview):
        colour = "red" if quota.in_reserve else "green"
        bar = gauge(quota.used_percent / 100, GAUGE, colour)
        yield _labelled(quota.label, quota.used, colour) + bar + Text(f" {quota.reset}", MUTED)


def _counts(overview: Overview) -> Iterator[Text]:
    def count(icon: Icon, number: int, what: str, style: str = "") -> Text:
        return Text.assemble((f"{icon.shape} ", icon.colour), (f"{number:,} ", "bold"), what, style=style)

    if needed := len(overview.attention):
        yield count(theme.ATTENTION, needed, "needs you" if needed == 1 else "need you", "bold yellow")
    if overview.manager:
        yield count(theme.RUNNING, len(overview.runs), "running")
    elif overview.runs:
        yield count(theme.STOPPED, len(overview.runs), "stopped")
    ready = sum(entry.status is Status.READY for entry in overview.store.entries.values())
    yield count(theme.QUEUED, ready, "queued")


def _period(state: DashboardState) -> Text:
    if not (period := state.period):
        return Text()
    since = f"Since {clock_time(period.since)}:" if period.since else "So far:"
    cost = f", {state.spend.dollars()}" if state.spend else ""
    return _labelled(since, period.describe_counts() + cost)


def _alerts(state: DashboardState, width: int) -> list[Strip]:
    alerts = []
    if state.problem:
        stale = " What is below is from before that." if state.overview else ""
        alerts.append(plain(f"✗ {state.problem}{stale}", "bold red"))
    if overview := state.overview:
        if not overview.manager:
            alerts.append(
                plain("✗ Nothing starts or lands while the manager is stopped. S starts it.", "red")
            )
        if overview.paused:
            alerts.append(plain("◐ Paused: no new task starts. p resumes.", "yellow"))
        alerts += (single_line(notice, MUTED) for notice in overview.notices)
    return lines(alerts, width)


def draw_footer(selection: Selection | None, width: int, filter_text: str, *, is_paused: bool) -> list[Strip]:
    """It begins with the task that the keys act on, which may have scrolled out of view."""
    offered = [key for key in all_keys() if key.label and key.is_offered(selection)]
    hints = [_hint(key._replace(label="resume") if is_paused and key.key == "p" else key) for key in offered]
    if selection and selection.task_ids:
        target = f"{len(selection.marked)} marked" if selection.marked else selection.row.task_id
        hints.insert(0, Text(f"{target}:", "bold"))
    if filter_text:
        hints.insert(0, single_line(f"/{one_line(filter_text, 16)}", "cyan"))
    right = KEY_GAP.join(map(_hint, ALWAYS_SHOWN))
    while hints and sum(hint.cell_len + KEY_GAP.cell_len for hint in hints) + right.cell_len > width:
        hints.pop()
    return [line(left_and_right(KEY_GAP.join(hints), right, width))]


def _hint(key: Key) -> Text:
    name = (key.key.replace("ctrl+", "^"), "bold yellow" if key.requires else "bold blue")
    label = (f" {key.label}", "" if key.requires else MUTED)
    return Text.assemble(name, label, style=Style(meta={"action": key.action}))
