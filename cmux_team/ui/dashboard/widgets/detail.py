"""The tabs, which show one page about the selection."""

from collections import defaultdict
from dataclasses import dataclass

from textual import on
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.message import Message
from textual.strip import Strip
from textual.widgets import Input, Tab, Tabs

from cmux_team.ui.dashboard.drawing import line, plain
from cmux_team.ui.dashboard.selection import Selection
from cmux_team.ui.dashboard.tabs.content import REFRESH_SECONDS, TABS, TabContent, TabRequest, draw_tab
from cmux_team.ui.dashboard.theme import MUTED
from cmux_team.ui.dashboard.widgets.page import Page
from cmux_team.ui.dashboard.widgets.row_list import RowList
from cmux_team.ui.dashboard.worker import LatestOnlyWorker

LABEL_EXTRA = 4  # columns for a tab's number, the space after it, and its padding


class TabBar(Tabs, can_focus=False):
    """Keys choose a tab from anywhere, so it needs no focus."""

    def __init__(self) -> None:
        super().__init__(*(Tab(_label(name), id=name) for name in TABS))

    def on_resize(self) -> None:
        """Where the names do not fit, each is shortened, so that no tab is lost."""
        room = self.size.width // len(TABS) - LABEL_EXTRA
        do_all_fit = sum(len(name) + LABEL_EXTRA for name in TABS) <= self.size.width
        for tab in self.query(Tab):
            tab.label = _label(tab.id or "", None if do_all_fit else max(room, 0))


def _label(name: str, letters: int | None = None) -> str:
    return f"[dim]{TABS.index(name) + 1}[/] {name.title()[:letters]}".strip()


class Detail(Vertical):
    @dataclass
    class Drawn(Message):
        subject: tuple[str, str]
        content: TabContent
        lines: list[Strip]

    def __init__(self) -> None:
        super().__init__()
        self.tab = "task"
        self.selection: Selection | None = None
        self.tabs = TabBar()
        self.search = Input(placeholder="s searches every request of this task", id="search", compact=True)
        self.choices, self.page = RowList("choices"), Page("page")
        # One for each tab, so that a hung tmux holds up its own tab only.
        self._tab_workers: dict[str, LatestOnlyWorker] = defaultdict(LatestOnlyWorker)
        self._shown: tuple[object, ...] = ()

    def compose(self) -> ComposeResult:
        self.search.display = self.choices.display = False
        yield from (self.tabs, self.search, self.choices, self.page)

    def on_mount(self) -> None:
        self._refresh_timers = {
            tab: self.set_interval(every, self._refresh_if_active, pause=True)
            for tab, every in REFRESH_SECONDS.items()
        }

    @property
    def _subject(self) -> tuple[str, str]:
        return self.tab, self.selection.row.key if self.selection else ""

    def show(self, selection: Selection | None) -> None:
        self.selection = selection
        self.redraw()

    def open(self, tab: str) -> None:
        self.tabs.active = self.tab = tab
        for name, timer in self._refresh_timers.items():
            (timer.resume if name == tab else timer.pause)()
        self.search.display = tab == "traces"
        self.choices.display = False
        self.page.show([])
        self.redraw()

    def step(self, steps: int) -> None:
        self.open(TABS[(TABS.index(self.tab) + steps) % len(TABS)])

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

    def _refresh_if_active(self) -> None:
        if self.selection and (self.selection.run or self.selection.agent):
            self.redraw()

    def redraw(self) -> None:
        if not self.page.content_width:
            return
        if not self.selection:
            self.choices.display = False
            self.page.show([line(plain("No row is selected.", MUTED))])
            return
        subject, chosen = self._subject, self.choices.selected
        choice = chosen.key if chosen and self._shown[:2] == subject else ""
        request = TabRequest(self.selection, self.page.content_width, self.search.value, choice)
        self._tab_workers[self.tab].submit(
            lambda: self.post_message(self.Drawn(subject, *draw_tab(subject[0], request)))
        )

    def on_detail_drawn(self, drawn: Drawn) -> None:
        if drawn.subject != self._subject:
            return
        content, page = drawn.content, self.page
        if self._shown[:2] != drawn.subject:
            self.choices.show([])
        self.choices.show(list(content.choices))
        if not self.choices.selected:
            self.choices.select_first([content.chosen])
        self.choices.display = bool(content.choices)
        shown = (*drawn.subject, content.chosen)
        is_new = shown != self._shown
        self._shown = shown
        was_at_end = page.is_vertical_scroll_end
        page.show(drawn.lines)
        if content.scroll_to_end and (is_new or was_at_end):
            page.scroll_end(animate=False)
        elif is_new:
            top = max(0, content.scroll_to_line - page.size.height // 2)
            page.scroll_to(y=top, animate=False, immediate=not top)
