"""The header: the manager, the Master, slots, spend and limits, and how much stands where."""

import time
from collections.abc import Iterator
from datetime import datetime
from math import ceil

from rich.text import Text
from textual.strip import Strip

from cmux_team.api.queries import Overview
from cmux_team.model.spend import format_usd
from cmux_team.model.task import Status
from cmux_team.model.times import clock_time, epoch
from cmux_team.ui.dashboard import looks
from cmux_team.ui.dashboard.drawing import line, lines, phrase, plain, spread
from cmux_team.ui.dashboard.facts import Facts
from cmux_team.ui.dashboard.looks import MUTED, Mark

GAP = Text("   ")
GAUGE = 8
ROOMY = 96


def draw_header(name: str, facts: Facts, width: int) -> list[Strip]:
    title = Text.assemble(("cmux-team ", "bold blue"), phrase(name[:24], "bold"))
    if not (overview := facts.overview):
        return [line(title), *_alarms(facts, width)]
    state, counts = list(_state(overview, width >= ROOMY)), list(_counts(overview))
    left, right = GAP.join([title, *counts]), GAP.join(state)
    if left.cell_len + right.cell_len < width:
        return [line(spread(left, right, width)), *_alarms(facts, width)]
    return [*_flow([title, *counts], width), *_flow(state, width), *_alarms(facts, width)]


def _flow(parts: list[Text], width: int) -> list[Strip]:
    """On as few lines as hold them, with none of them broken."""
    rows: list[Text] = []
    for part in parts:
        if rows and rows[-1].cell_len + GAP.cell_len + part.cell_len <= width:
            part = GAP.join([rows.pop(), part])
        rows.append(part)
    return [line(row) for row in rows]


def _state(overview: Overview, is_roomy: bool) -> Iterator[Text]:
    def fact(name: str, value: str, colour: str = "") -> Text:
        return Text.assemble((f"{name} ", MUTED), (value, colour))

    def gauge(share: float, cells: int, colour: str) -> Text:
        full = min(cells, ceil(share * cells))
        return Text.assemble(" ", ("■" * full, colour), ("□" * (cells - full), MUTED)) if is_roomy else Text()

    used, slots, cap = (
        overview.slots_in_use,
        overview.settings.max_conductors,
        overview.settings.budget.day_usd,
    )
    if not overview.manager:
        yield fact("Manager", "stopped", "bold red")
    else:
        yield fact("Manager", *(("paused", "bold yellow") if overview.paused else ("running", "green")))
    yield fact("Master", overview.master.state if overview.master else "none")
    yield fact("Slots", f"{used}/{slots}") + gauge(used / slots, min(slots, GAUGE), "blue")
    today = overview.usage.today()
    spent = fact("Today", today.dollars())
    if cap is not None:
        share = today.usd / cap if cap else 1
        spent += fact("", f"of {format_usd(cap)}", MUTED) + gauge(
            share, GAUGE, "green" if share < 0.8 else "red"
        )
    yield spent


def _counts(overview: Overview) -> Iterator[Text]:
    def count(mark: Mark, number: int, what: str, style: str = "") -> Text:
        return Text.assemble((f"{mark.shape} ", mark.colour), (f"{number:,} ", "bold"), what, style=style)

    entries = overview.store.entries.values()
    midnight = datetime.now().replace(hour=0, minute=0, second=0, microsecond=0).timestamp()
    landed = (e for e in entries if e.status is Status.CLOSED and e.deliverable and e.deliverable.sha)
    if needed := len(overview.attention):
        yield count(looks.NEEDED, needed, "needs you" if needed == 1 else "need you", "bold yellow")
    yield count(looks.RUNNING, len(overview.runs), "running")
    yield count(looks.QUEUED, sum(e.status is Status.READY for e in entries), "queued")
    yield count(looks.DONE, sum(epoch(e.closed_at) >= midnight for e in landed), "landed today")


def _alarms(facts: Facts, width: int) -> list[Strip]:
    alarms = []
    if facts.problem:
        stale = " What is below is from before that." if facts.overview else ""
        alarms.append(plain(f"✗ {facts.problem}{stale}", "bold red"))
    if overview := facts.overview:
        if not overview.manager:
            alarms.append(plain("✗ The manager is not running. Start it with `cmux-team start`.", "red"))
        if overview.paused:
            alarms.append(plain("◐ Paused: no new task starts. p resumes.", "yellow"))
        if (until := overview.usage.limited_until) > time.time():
            alarms.append(plain(f"◐ Rate limit: nothing new starts until {clock_time(until)}.", "yellow"))
        alarms += (phrase(notice, MUTED) for notice in overview.notices)
    return lines(alarms, width)
