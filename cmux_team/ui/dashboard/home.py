"""The one screen: the header, the list, the tabs, the timeline and the footer."""

import threading
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container, Vertical
from textual.geometry import Size
from textual.message import Message
from textual.screen import Screen
from textual.strip import Strip
from textual.widgets import Input, Static

from cmux_team.model.permissions import Caller
from cmux_team.ui.dashboard.drawing import lines, plain
from cmux_team.ui.dashboard.rows import Row, listed, next_to_handle, section_around
from cmux_team.ui.dashboard.selection import Feedback, Selection, Unsent
from cmux_team.ui.dashboard.state import DashboardState, follow, read_state
from cmux_team.ui.dashboard.tabs.content import TABS
from cmux_team.ui.dashboard.tabs.timeline import timeline
from cmux_team.ui.dashboard.widgets.bars import draw_footer, draw_header
from cmux_team.ui.dashboard.widgets.detail import Detail
from cmux_team.ui.dashboard.widgets.page import Page, Panel
from cmux_team.ui.dashboard.widgets.row_list import RowList
from cmux_team.ui.dashboard.worker import LatestOnlyWorker
from cmux_team.views.status import Overview
from cmux_team.views.team import Team

WELCOME = """[b]No tasks yet.[/]

Press [b $primary]n[/] to write one, [b $primary]Enter[/] to tell the Master what you want, or run

[$accent]cmux-team create-task --title "Add a --verbose flag" --ready[/]"""
WIDE, TALL = 140, 40


class Origin(NamedTuple):
    """Where a person was when they began an action."""

    task_ids: list[str]  # that it is about
    next_rows: list[Row]  # where to go once those are dealt with, best first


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
        Binding("down", "move(1)"),  # from the filter
        Binding("up", "move(-1)"),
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
        self._list = Vertical(Static("No row matches. Esc clears.", id="none"), self.tasks, id="list")
        self.message = Panel("message")
        self._message_task_id: str | None = None
        self.unsent = Unsent()
        self._filtered_by = ""
        self._ended, self._timeline_worker = threading.Event(), LatestOnlyWorker()

    def compose(self) -> ComposeResult:
        self.timeline.border_title = "Timeline"
        yield self.header
        with Container(id="body"):
            yield from (self._list, self.detail)
        yield from (Static(WELCOME, id="welcome"), self.timeline, self.message, self.filter, self.footer)

    def on_mount(self) -> None:
        following = (self.team, lambda state: self.post_message(self.Read(state)), self._ended)
        threading.Thread(target=follow, args=following, daemon=True).start()
        self.set_interval(1, self.tasks.tick)

    def on_unmount(self) -> None:
        self._ended.set()

    @property
    def selection(self) -> Selection | None:
        overview, row = self.state.overview, self.tasks.selected
        if not (overview and row):
            return None
        return Selection(overview, row, self.caller, self.unsent, tuple(sorted(self.tasks.marked, key=int)))

    @property
    def is_paused(self) -> bool:
        return bool(self.state.overview and self.state.overview.paused)

    def on_home_read(self, read: Read) -> None:
        self.show(read.state)

    def read_state(self) -> DashboardState:
        return read_state(self.team, self.state)

    def show(self, state: DashboardState) -> None:
        if state.read_at >= self.state.read_at:  # the watcher's reading may be older than an action's
            self.state = state
            self._draw()

    def origin(self) -> Origin:
        selection = self.selection
        if not selection:
            return Origin([], [])
        return Origin(selection.task_ids, next_to_handle(self.tasks.selectable, selection.row))

    def show_result(self, feedback: Feedback, state: DashboardState, origin: Origin) -> None:
        """Shows the team as it is after a person's own action, and puts the cursor where they go next."""
        if feedback.select and self._filtered_by:
            self._set_filter("")
            self._leave_filter()
        self.show(state)
        if feedback.select:
            self.tasks.select_first(
                row.key for row in self.tasks.selectable if row.task_id == feedback.select
            )
        elif feedback.moves_on:
            self.tasks.select_first(row.key for row in origin.next_rows if row.task_id not in origin.task_ids)
        if feedback.moves_on:
            self.tasks.mark(())
            self.tasks.action_move(0)  # if its row was deleted, the one that took its place is selected
        self._follow_cursor()
        self.tell(feedback.message)

    def tell(self, message: str, colour: str = "green") -> None:
        """The message may name keys, so it is shown only while the cursor stays with the same task."""
        self._message_task_id = self._selected_task_id()
        self.message.show(lines([plain(message, colour)], self.size.width - 2) if message else [])

    def _selected_task_id(self) -> str | None:
        return self.tasks.selected.task_id if self.tasks.selected else None

    def on_home_timeline_drawn(self, drawn: TimelineDrawn) -> None:
        self.timeline.show(drawn.lines)
        self.timeline.set_class(bool(drawn.lines), "filled")

    @on(Page.Resized)
    def _draw(self) -> None:
        state = self.state
        self.header.show(draw_header(self.team.root.name, state, self.header.content_width))
        self.tasks.show(listed(state.sections, self._filtered_by), spaced=self.size.height >= TALL)
        if self.tasks.marked:  # a task that is gone could not be unmarked
            existing = {group[0].task_id for section in state.sections for group in section.groups}
            self.tasks.mark(self.tasks.marked & existing)
        has_tasks = any(group[0].task_id or group[0].item for it in state.sections for group in it.groups)
        if has_tasks and self.has_class("empty"):  # or the tabs would stay on the Master, whom nobody chose
            self.tasks.select_first(row.key for row in self.tasks.selectable if row.task_id or row.item)
        self.set_class(state.overview is not None and not has_tasks, "empty")
        if has_tasks and not self.focused:
            self.set_focus(self.tasks)
        self.query_one("#none").display = bool(self._filtered_by) and not self.tasks.rows
        self._follow_cursor()
        if state.overview and self.size.height >= TALL:
            self._timeline_worker.submit(partial(self._draw_timeline, state.overview, self.size))

    def _draw_timeline(self, overview: Overview, size: Size) -> None:
        width = size.width - 4  # within its frame
        with suppress(OSError):  # the Timeline tab names the cause
            self.post_message(self.TimelineDrawn(lines(timeline(overview, width, size.height // 7), width)))

    @on(RowList.Moved)
    def _follow_cursor(self) -> None:
        if self._selected_task_id() != self._message_task_id:
            self.tell("")
        self.detail.show(self.selection)
        width = self.size.width - 2  # within its padding
        self.footer.show(draw_footer(self.selection, width, self._filtered_by, is_paused=self.is_paused))

    def toggle_mark(self) -> None:
        row = self.tasks.selected
        if row and row.task_id:
            self.tasks.mark(self.tasks.marked ^ {row.task_id})
            self.tasks.action_move(1)

    def mark_section(self) -> None:
        """Marks the listed tasks in the cursor's section. If they are all marked, it unmarks them."""
        if self.tasks.selected:
            task_ids = {row.task_id for row in section_around(self.tasks.rows, self.tasks.selected)} - {""}
            marked = self.tasks.marked
            self.tasks.mark(marked - task_ids if task_ids <= marked else marked | task_ids)
            self._follow_cursor()

    def open_filter(self) -> None:
        """The filter takes the footer's place, and the list keeps its height, so that nothing jumps."""
        self.zoom(False)
        if self.has_class("narrow"):
            self._list.styles.min_height = self._list.outer_size.height
        self.add_class("filtering")
        self.set_focus(self.filter)

    @on(Input.Changed, "#filter")
    def _follow_filter(self) -> None:
        if self.filter.value != self._filtered_by:
            self._set_filter(self.filter.value)

    def _set_filter(self, text: str) -> None:
        self.filter.value = self._filtered_by = text
        self._draw()
        if text or not self.tasks.selected:
            self.tasks.select_first(row.key for row in self.tasks.selectable)
            self._follow_cursor()

    @on(Input.Submitted, "#filter")
    @on(Input.Blurred, "#filter")
    def _leave_filter(self) -> None:
        if self.focused is self.filter:
            self.set_focus(self.tasks)
        self.remove_class("filtering")
        if not self._filtered_by:
            self._list.styles.min_height = None

    def zoom(self, is_zoomed: bool) -> None:
        self.set_class(is_zoomed, "zoomed")
        self.set_focus(self.detail.page if is_zoomed else self.tasks)

    def action_clear(self) -> None:
        """Marks go first, so that a filter which was used to choose them is not lost with them."""
        self.tell("")
        if self.tasks.marked and self.focused is not self.filter:
            self.tasks.mark(())
        else:
            self.zoom(False)
            self.detail.search.value = ""
            self._set_filter("")
            self._leave_filter()
        self._follow_cursor()

    def action_move(self, steps: int) -> None:
        if self.focused is self.filter:
            self.tasks.action_move(steps)

    def action_open(self, tab: str) -> None:
        self.detail.open(tab)

    def action_step(self, steps: int) -> None:
        self.detail.step(steps)

    def action_scroll_page(self, steps: int) -> None:
        self.detail.page.scroll_relative(y=steps, animate=False)

    def action_choose(self, steps: int) -> None:
        self.detail.choices.action_move(steps)
