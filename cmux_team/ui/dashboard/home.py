"""The one screen: the header, the list, the tabs, the timeline and the footer."""

import threading
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container, Vertical
from textual.geometry import Size
from textual.message import Message
from textual.screen import Screen
from textual.strip import Strip
from textual.widgets import Input, Static

from cmux_team.api.queries import Overview
from cmux_team.api.team import Team
from cmux_team.model.permissions import Caller
from cmux_team.ui.dashboard.drawing import lines
from cmux_team.ui.dashboard.rows import Selection, listed
from cmux_team.ui.dashboard.state import DashboardState, follow
from cmux_team.ui.dashboard.tabs.content import TABS
from cmux_team.ui.dashboard.tabs.timeline import timeline
from cmux_team.ui.dashboard.widgets.bars import draw_footer, draw_header
from cmux_team.ui.dashboard.widgets.detail import Detail
from cmux_team.ui.dashboard.widgets.page import Page, Panel
from cmux_team.ui.dashboard.widgets.row_list import RowList
from cmux_team.ui.dashboard.worker import LatestOnlyWorker

WELCOME = """[b]No tasks yet.[/]

Press [b $primary]n[/] to write one, tell the Master what you want, or run

[$accent]cmux-team create-task --title "Add a --verbose flag" --ready[/]"""
WIDE, TALL = 140, 40


class Home(Screen[None]):
    AUTO_FOCUS = "#tasks"
    HORIZONTAL_BREAKPOINTS = [(0, "narrow"), (WIDE, "wide")]  # noqa: RUF012
    VERTICAL_BREAKPOINTS = [(0, "short"), (TALL, "tall")]  # noqa: RUF012
    BINDINGS: ClassVar[list[BindingType]] = [
        *(Binding(str(number), f"open('{name}')") for number, name in enumerate(TABS, 1)),
        Binding("right,l", "step(1)"),
        Binding("left,h", "step(-1)"),
        Binding("J", "scroll_page(5)"),
        Binding("K", "scroll_page(-5)"),
        Binding("]", "choose(1)"),
        Binding("[", "choose(-1)"),
        Binding("escape", "clear"),
    ]

    @dataclass
    class Read(Message):
        state: DashboardState

    @dataclass
    class TimelineDrawn(Message):
        lines: list[Strip]

    def __init__(self, team: Team, caller: Caller) -> None:
        super().__init__()
        self.team, self.caller, self.state = team, caller, DashboardState()
        self.header, self.footer, self.timeline = Panel("header"), Panel("footer"), Panel("recent")
        self.tasks, self.detail = RowList("tasks"), Detail()
        self.filter = Input(placeholder="Filter by id, title or state", id="filter", compact=True)
        self._ended, self._timeline_worker = threading.Event(), LatestOnlyWorker()

    def compose(self) -> ComposeResult:
        self.filter.display = False
        self.timeline.border_title = "Timeline"
        yield self.header
        with Container(id="body"):
            yield Vertical(
                self.filter, Static("No row matches. Esc clears.", id="none"), self.tasks, id="list"
            )
            yield self.detail
        yield from (Static(WELCOME, id="welcome"), self.timeline, self.footer)

    def on_mount(self) -> None:
        following = (self.team, lambda state: self.post_message(self.Read(state)), self._ended)
        threading.Thread(target=follow, args=following, daemon=True).start()
        self.set_interval(1, self.tasks.tick)

    def on_unmount(self) -> None:
        self._ended.set()

    @property
    def selection(self) -> Selection | None:
        overview, row = self.state.overview, self.tasks.selected
        return Selection(overview, row, self.caller) if overview and row else None

    @property
    def is_paused(self) -> bool:
        return bool(self.state.overview and self.state.overview.paused)

    def on_home_read(self, read: Read) -> None:
        self.state = read.state
        self._draw()

    def on_home_timeline_drawn(self, drawn: TimelineDrawn) -> None:
        self.timeline.show(drawn.lines)
        self.timeline.set_class(bool(drawn.lines), "filled")

    @on(Page.Resized)
    @on(Input.Changed)
    def _draw(self) -> None:
        state = self.state
        self.header.show(draw_header(self.team.root.name, state, self.header.content_width))
        self.tasks.show(listed(state.sections, self.filter.value), spaced=self.size.height >= TALL)
        has_tasks = any(group[0].task_id or group[0].item for it in state.sections for group in it.groups)
        self.set_class(state.overview is not None and not has_tasks, "empty")
        if has_tasks and not self.focused:
            self.set_focus(self.tasks)
        self.query_one("#none").display = bool(self.filter.value) and not self.tasks.rows
        self._follow_cursor()
        if state.overview and self.size.height >= TALL:
            self._timeline_worker.submit(partial(self._draw_timeline, state.overview, self.size))

    def _draw_timeline(self, overview: Overview, size: Size) -> None:
        width = size.width - 4  # within its frame
        with suppress(OSError):  # the Timeline tab names the cause
            self.post_message(self.TimelineDrawn(lines(timeline(overview, width, size.height // 7), width)))

    @on(RowList.Moved)
    def _follow_cursor(self) -> None:
        self.detail.show(self.selection)
        self.footer.show(draw_footer(self.selection, self.footer.content_width, is_paused=self.is_paused))

    @on(Input.Submitted, "#filter")
    def _leave_filter(self) -> None:
        self.tasks.focus()
        self.filter.display = bool(self.filter.value)

    def open_filter(self) -> None:
        self.zoom(False)
        self.filter.display = True
        self.set_focus(self.filter)

    def zoom(self, is_zoomed: bool) -> None:
        self.set_class(is_zoomed, "zoomed")
        self.set_focus(self.detail.page if is_zoomed else self.tasks)

    def action_clear(self) -> None:
        self.zoom(False)
        self.filter.display, self.filter.value, self.detail.search.value = False, "", ""

    def action_open(self, tab: str) -> None:
        self.detail.open(tab)

    def action_step(self, steps: int) -> None:
        self.detail.step(steps)

    def action_scroll_page(self, steps: int) -> None:
        self.detail.page.scroll_relative(y=steps, animate=False)

    def action_choose(self, steps: int) -> None:
        self.detail.choices.action_move(steps)
