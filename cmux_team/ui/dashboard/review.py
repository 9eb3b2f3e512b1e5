"""The dialog in which a person reads a task's diff, and comments on its lines."""

from collections.abc import Callable
from typing import ClassVar, NamedTuple

from rich.console import RenderableType
from rich.padding import Padding
from textual import events, on
from textual.binding import Binding, BindingType
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from cmux_team.ui.dashboard.dialog import Choice, Dialog, Form, Reply, button
from cmux_team.ui.dashboard.drawing import lines, plain
from cmux_team.ui.dashboard.patch import DrawnLine, patch_lines
from cmux_team.ui.dashboard.selection import Feedback, Place, Selection
from cmux_team.views.diff import Change

FAR = 10**9
CONTEXT = 2  # lines that stay in view around the cursor


class NextStep(NamedTuple):
    """The button that opens the form which sends the comments."""

    key: str
    label: str
    dialog: Callable[[Selection], Dialog]


class ReviewScreen(Dialog):
    DEFAULT_CLASSES = "large"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down,j", "move(1)", priority=True),
        Binding("up,k", "move(-1)", priority=True),
        Binding("end,G", f"move({FAR})", priority=True),
        Binding("home,g", f"move({-FAR})", priority=True),
        Binding("]", "move_by_file(1)"),
        Binding("[", "move_by_file(-1)"),
    ]

    def __init__(
        self,
        title: str,
        selection: Selection,
        read_change: Callable[[], Change],
        next_step: NextStep,
        *choices: Choice,
    ) -> None:
        super().__init__(title, self._read_patch, *choices)
        self._selection = selection
        self._read_change = read_change
        self._next_step = next_step
        self._patch: list[DrawnLine] = []
        self._parts: list[list[Strip]] = []  # each line of the patch, wrapped
        self._stops: list[tuple[Place, range]] = []  # where the cursor can be, with the page's lines for it
        self._cursor = 0  # an index into those

    def _read_patch(self) -> list[RenderableType]:
        self._patch = patch_lines(self._read_change(), self._selection.row.task_id)
        return [line.drawing for line in self._patch]

    def buttons(self) -> list[Widget]:
        return [
            *super().buttons(),
            button("c", "Comment"),
            button(self._next_step.key, self._next_step.label),
        ]

    def press(self, key: str) -> None:
        if key == "c" and self._stops:
            form = _comment_form(self._selection, self._stops[self._cursor][0])
            self.app.push_screen(form, lambda _: self.show_parts(self._parts))
        elif key == self._next_step.key:
            self.app.push_screen(self._next_step.dialog(self._selection), self._close_if_sent)
        else:
            super().press(key)

    def _close_if_sent(self, is_sent: bool | None) -> None:
        if is_sent:
            self.dismiss(True)

    def show_parts(self, parts: list[list[Strip]]) -> None:
        """Puts each comment below its line."""
        self._parts, self._stops = parts, []
        shown: list[Strip] = []
        for (_, place), part in zip(self._patch, parts, strict=True):
            if place:
                self._stops.append((place, range(len(shown), len(shown) + len(part))))
            shown += part
            if place and (comment := self._selection.comments.get(place)):
                shown += lines([Padding(plain(f"» {comment}", "yellow"), (0, 6))], self.page.content_width)
        self.page.show(shown)
        if self._stops:
            self.page.highlighted = self._stops[self._cursor][1]

    def action_move(self, steps: int) -> None:
        if not self._stops:
            self.page.scroll_relative(y=steps, animate=False)
            return
        wanted = self._cursor + steps
        self._cursor = max(0, min(wanted, len(self._stops) - 1))
        span = self._stops[self._cursor][1]
        self.page.highlighted = span
        if wanted != self._cursor:  # past the first or last line of code, there may be more to read
            self.page.scroll_relative(y=steps, animate=False)
        else:
            around = Region(0, max(0, span.start - CONTEXT), 1, len(span) + 2 * CONTEXT)
            self.page.scroll_to_region(around, animate=False, immediate=True, x_axis=False)

    def action_step(self, pages: int) -> None:
        """Scrolls by whole pages, so that no line is skipped, and brings the cursor along."""
        self.page.scroll_relative(y=pages * (self.page.size.height - 1), animate=False, immediate=True)
        self._put_cursor_at(self.page.scroll_offset.y)

    def action_move_by_file(self, steps: int) -> None:
        first_stops: dict[str, int] = {}
        for at, (place, _) in enumerate(self._stops):
            first_stops.setdefault(place.path, at)
        ahead = [at for at in first_stops.values() if (at - self._cursor) * steps > 0]
        if ahead:
            self.action_move((ahead[0] if steps > 0 else ahead[-1]) - self._cursor)

    @on(events.Click, "#about")
    def _follow_click(self, event: events.Click) -> None:
        self._put_cursor_at(event.screen_y - self.page.content_region.y + self.page.scroll_offset.y)

    def _put_cursor_at(self, page_line: int) -> None:
        """On the first line of code from there down."""
        if self._stops:
            below = (at for at, (_, span) in enumerate(self._stops) if span.stop > page_line)
            self._cursor = next(below, len(self._stops) - 1)
            self.page.highlighted = self._stops[self._cursor][1]


def _comment_form(selection: Selection, place: Place) -> Dialog:
    comments = selection.comments
    reply = Reply("Your comment; empty removes it", comments.get(place, ""))

    def save() -> Feedback:
        if text := reply.text.strip():
            comments[place] = text
        else:
            comments.pop(place, None)
        return Feedback(moves_on=False)

    form = Form([reply], selection.unsent.forms[f"comment {selection.row.task_id} {place}"])
    return Dialog(f"Comment on {place}", None, Choice("enter", "Save", save), form=form)
