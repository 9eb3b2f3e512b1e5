"""The tabs, which show one page about the selection."""

from collections import defaultdict
from dataclasses import dataclass

from textual import on
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.message import Message
from textual.strip import Strip
from textual.widgets import Input, Tab, Tabs

from cmux_team.ui.dashboard.lane import Lane
from cmux_team.ui.dashboard.pages.catalog import LIVE, PAGES, draw_page
from cmux_team.ui.dashboard.pages.sheet import Sheet, View
from cmux_team.ui.dashboard.selection import Selection
from cmux_team.ui.dashboard.widgets.page import Page
from cmux_team.ui.dashboard.widgets.row_list import RowList


class TabBar(Tabs, can_focus=False):
    """Keys choose a tab from anywhere, so it needs no focus."""


class Detail(Vertical):
    @dataclass
    class Drawn(Message):
        topic: tuple[str, str]
        sheet: Sheet
        lines: list[Strip]

    def __init__(self) -> None:
        super().__init__()
        self.tab = "task"
        self.selection: Selection | None = None
        self.tabs = TabBar(
            *(Tab(f"[dim]{at}[/] {name.title()}", id=name) for at, name in enumerate(PAGES, 1))
        )
        self.search = Input(placeholder="s searches every request of this task", id="search", compact=True)
        self.choices, self.page = RowList("choices"), Page("page")
        self._lanes: dict[str, Lane] = defaultdict(Lane)  # so that a hung tmux holds up its own tab only
        self._shown: tuple[object, ...] = ()

    def compose(self) -> ComposeResult:
        self.search.display = self.choices.display = False
        yield from (self.tabs, self.search, self.choices, self.page)

    def on_mount(self) -> None:
        self._pulses = {
            tab: self.set_interval(every, self._keep_live, pause=True) for tab, every in LIVE.items()
        }

    @property
    def _topic(self) -> tuple[str, str]:
        return self.tab, self.selection.row.key if self.selection else ""

    def show(self, selection: Selection | None) -> None:
        self.selection = selection
        self.redraw()

    def open(self, tab: str) -> None:
        self.tabs.active = self.tab = tab
        for name, timer in self._pulses.items():
            (timer.resume if name == tab else timer.pause)()
        self.search.display = tab == "traces"
        self.choices.display = False
        self.page.show([])
        self.redraw()

    def turn(self, steps: int) -> None:
        self.open(PAGES[(PAGES.index(self.tab) + steps) % len(PAGES)])

    @on(Tabs.TabActivated)
    def _follow_click(self) -> None:
        if self.tabs.active != self.tab:
            self.open(self.tabs.active)

    @on(Input.Submitted)
    def _go_to_results(self) -> None:
        (self.choices if self.choices.display else self.page).focus()

    @on(Page.Resized)
    @on(RowList.Moved)
    @on(Input.Changed)
    def _redraw_for(self, message: Message) -> None:
        message.stop()
        self.redraw()

    def _keep_live(self) -> None:
        if self.selection and (self.selection.run or self.selection.agent):
            self.redraw()

    def redraw(self) -> None:
        if not (self.selection and self.page.room):
            self.page.show([])
            return
        topic, chosen = self._topic, self.choices.selected
        choice = chosen.key if chosen and self._shown[:2] == topic else ""
        view = View(self.selection, self.page.room, self.search.value, choice)
        self._lanes[self.tab].submit(lambda: self.post_message(self.Drawn(topic, *draw_page(topic[0], view))))

    def on_detail_drawn(self, drawn: Drawn) -> None:
        if drawn.topic != self._topic:
            return
        sheet, page = drawn.sheet, self.page
        if self._shown[:2] != drawn.topic:
            self.choices.show([])
        self.choices.show(list(sheet.choices))
        self.choices.display = bool(sheet.choices)
        is_new, self._shown = self._shown != (*drawn.topic, sheet.chosen), (*drawn.topic, sheet.chosen)
        was_at_end = page.is_vertical_scroll_end
        page.show(drawn.lines)
        if sheet.follows and (is_new or was_at_end):
            page.scroll_end(animate=False)
        elif is_new:
            page.scroll_home(animate=False, immediate=True)
