"""A list whose cursor stays on its row while the rows change. Only those in view are drawn.

The cursor never moves to another task by itself, since the next key would act on that one. If its row
is gone, nothing is selected until a person moves it.
"""

import time
from collections.abc import Iterable
from functools import lru_cache
from typing import ClassVar

from rich.style import Style
from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from cmux_team.model.times import format_duration
from cmux_team.ui.dashboard.drawing import fitted, left_and_right, line, single_line
from cmux_team.ui.dashboard.rows import Row, task_key
from cmux_team.ui.dashboard.theme import MARKED, MUTED, Icon

FAR = 10**9
ASIDE_WIDTH = 15  # the columns of cost and time
NARROW = 68  # a narrower list gives those columns to the titles


class RowList(ScrollView, can_focus=True):
    COMPONENT_CLASSES: ClassVar[set[str]] = {"row-list--cursor"}
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down,j", "move(1)"),
        Binding("up,k", "move(-1)"),
        Binding("pagedown", "move(10)"),
        Binding("pageup", "move(-10)"),
        Binding("end,G", f"move({FAR})"),
        Binding("home,g", f"move({-FAR})"),
    ]
    ALLOW_SELECT = False

    class Moved(Message):
        """A person put the cursor on another row."""

    def __init__(self, id: str) -> None:  # noqa: A002
        super().__init__(id=id)
        self.rows: list[Row] = []
        self.selected: Row | None = None
        self.marked: frozenset[str] = frozenset()  # task ids
        self._is_spaced, self._background = False, Style()
        self._lines: list[tuple[Row | None, bool]] = []  # each with whether it is its row's note
        self._cursor_lines: list[int] = []  # the lines on which the cursor can be
        self._cursor = 0  # an index into those

    def show(self, rows: list[Row], *, spaced: bool = False) -> None:
        """`spaced` leaves an empty line above each heading."""
        if (rows, spaced) == (self.rows, self._is_spaced):
            return
        # A list at its top stays there, since that is where what needs a person appears.
        is_followed = self.scroll_y and self.selected and self.window_region.overlaps(self._cursor_region())
        before = self.selected and self.selected.key
        was_empty = not self._cursor_lines
        self.rows, self._is_spaced, self._lines = rows, spaced, []
        for row in rows:
            is_heading = not row.key
            if spaced and is_heading and self._lines:
                self._lines.append((None, False))
            self._lines += [(row, False), (row, True)] if row.note else [(row, False)]
        self._cursor_lines = [
            at for at, (row, is_note) in enumerate(self._lines) if row and row.key and not is_note
        ]
        position = 0 if was_empty else self._find_again()
        if position is None:
            self.selected = None
        else:
            self._put_cursor(position)
        self.virtual_size = Size(0, len(self._lines))
        self.refresh()
        if is_followed or before != (self.selected and self.selected.key):
            self.call_after_refresh(self._reveal)

    @property
    def selectable(self) -> list[Row]:
        return [row for row in self.rows if row.key]

    def _find_again(self) -> int | None:
        """The position of the selected row, or else of its task's row."""
        if not self.selected:
            return None
        keys = [row.key for row in self.selectable]
        wanted = (self.selected.key, task_key(self.selected.task_id))
        return next((keys.index(key) for key in wanted if key in keys), None)

    def select_first(self, keys: Iterable[str]) -> None:
        """Selects the first of these rows that is listed, if any is."""
        positions = {row.key: at for at, row in enumerate(self.selectable)}
        position = next((positions[key] for key in keys if key in positions), None)
        if position is not None:
            self._put_cursor(position)
            self.refresh()
            self.call_after_refresh(self._reveal)

    def mark(self, task_ids: Iterable[str]) -> None:
        """These replace the marks so far."""
        self.marked = frozenset(task_ids)
        self.refresh()

    def _put_cursor(self, position: int) -> None:
        self._cursor = max(0, min(position, len(self._cursor_lines) - 1))
        self.selected = self._lines[self._cursor_lines[self._cursor]][0] if self._cursor_lines else None

    def _cursor_region(self) -> Region:
        """With the lines above and below, which may be its heading and its note."""
        return Region(0, max(0, self._cursor_lines[self._cursor] - 1), self.size.width, 3)

    def _reveal(self) -> None:
        if self.selected:
            self.scroll_to_region(self._cursor_region(), animate=False, immediate=True, x_axis=False)

    def action_move(self, steps: int) -> None:
        if not self.selected and steps == 1:
            steps = 0  # the row below has moved up to where the selected one was
        self._move_to(self._cursor + steps)

    def _move_to(self, position: int) -> None:
        if not self._cursor_lines:
            return
        if self.selected:
            self.refresh_lines(self._cursor_lines[self._cursor], 2)
        self._put_cursor(position)
        self._reveal()
        self.refresh_lines(self._cursor_lines[self._cursor], 2)
        self.post_message(self.Moved())

    async def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset is not None and (at := offset.y + self.scroll_offset.y) < len(self._lines):
            row, is_note = self._lines[at]
            if row and row.key:
                self._move_to(self._cursor_lines.index(at - is_note))

    def on_resize(self) -> None:
        if self.scroll_y:
            self._reveal()

    def tick(self) -> None:
        """Move the clocks that are in view."""
        top = self.scroll_offset.y
        for at, (row, _) in enumerate(self._lines[top : top + self.size.height], top):
            if row and row.since:
                self.refresh_line(at)

    def render_lines(self, crop: Region) -> list[Strip]:
        self._background = self.rich_style  # too slow to work out for each line
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        at, width = y + self.scroll_offset.y, self.scrollable_content_region.width
        row, is_note = self._lines[at] if at < len(self._lines) else (None, False)
        if not row:
            return Strip.blank(width, self._background)
        is_selected = row is self.selected
        if row.task_id in self.marked and not row.branch:
            row = row._replace(icon=Icon(MARKED, row.icon.colour))
        clock = format_duration(time.time() - row.since) if row.since else ""
        style = self.get_component_rich_style("row-list--cursor") if is_selected else self._background
        return (
            _draw(row, is_note, is_selected, clock, width).apply_style(style).adjust_cell_length(width, style)
        )


@lru_cache(512)
def _draw(row: Row, is_note: bool, is_selected: bool, clock: str, width: int) -> Strip:
    if not row.key:
        title = Text.assemble(" ", (row.title.upper(), f"bold {row.icon.colour}"), (f"  {row.state}", MUTED))
        return line(title)
    if is_note:
        indent = 10 if row.branch else 3 + len(row.label)
        body = fitted(Text(" " * indent) + single_line(row.note, MUTED), width - 2)
    else:
        body = _title_line(row, is_selected, clock, width)
    return line(Text.assemble(("▌" if is_selected else " ", "blue"), body))


def _title_line(row: Row, is_selected: bool, clock: str, width: int) -> Text:
    """A change's proof and size are left out where they would cut its title."""
    subject, status = _subject(row, is_selected), _status_columns(row, clock, width)
    with_change = Text.assemble((f"{row.change}  " if row.change else "", MUTED), status)
    does_fit = subject.cell_len + with_change.cell_len < width - 2
    return left_and_right(subject, with_change if does_fit else status, width - 2)


def _subject(row: Row, is_selected: bool) -> Text:
    return Text.assemble(
        (f"      {row.branch} " if row.branch else "", MUTED),
        (f"{row.icon.shape} ", row.icon.colour),
        (f"{row.label} " if row.label else "", MUTED),
        single_line(row.title, "bold" if is_selected or row.item else ""),
    )


def _status_columns(row: Row, clock: str, width: int) -> Text:
    """States line up on their right, so that a long one takes room from its own title only."""
    state = single_line(row.state, row.icon.colour)
    state.truncate(width * 2 // 5, overflow="ellipsis")
    if width < NARROW:
        return Text.assemble(state, (f" {clock}" if clock else "", MUTED))
    aside = f"{row.aside} {clock:>7}" if clock else row.aside
    return Text.assemble(state, (aside.rjust(ASIDE_WIDTH), MUTED))
