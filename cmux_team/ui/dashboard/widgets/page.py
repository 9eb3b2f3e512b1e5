"""Shows lines that were drawn elsewhere. Only those in view cost anything."""

from typing import ClassVar

from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region, Size
from textual.message import Message
from textual.reactive import reactive
from textual.scroll_view import ScrollView
from textual.strip import Strip


class Page(ScrollView, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("j", "scroll_down"), Binding("k", "scroll_up")]
    ALLOW_SELECT = False
    COMPONENT_CLASSES: ClassVar[set[str]] = {"page--highlight"}
    highlighted = reactive(range(0))  # line numbers

    class Resized(Message):
        """Its lines should be drawn again, for its new size."""

    def __init__(self, id: str) -> None:  # noqa: A002
        super().__init__(id=id)
        self.lines: list[Strip] = []
        self._fitted, self._background = Size(), Style()

    @property
    def content_width(self) -> int:
        return self.scrollable_content_region.width

    @property
    def text(self) -> str:
        return "\n".join(line.text.rstrip() for line in self.lines)

    def show(self, lines: list[Strip]) -> None:
        if lines != self.lines:
            self.lines = lines
            self.virtual_size = Size(0, len(lines))
            self.refresh()

    def render_lines(self, crop: Region) -> list[Strip]:
        self._background = self.rich_style  # too slow to work out for each line
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        at = y + self.scroll_offset.y
        line = self.lines[at] if at < len(self.lines) else Strip([])
        style = self._background
        if at in self.highlighted:
            style = self.get_component_rich_style("page--highlight")
            line = Strip([Segment("▌", Style(color="blue")), *line.crop(1)])
        return line.apply_style(style).adjust_cell_length(self.size.width, style)

    def on_resize(self) -> None:
        if self.size != self._fitted:
            self._fitted = self.size
            self.post_message(self.Resized())

    async def on_click(self, event: events.Click) -> None:
        if action := event.style.meta.get("action"):
            await self.app.run_action(action)


class Panel(Page, can_focus=False):
    """A page that takes no focus, and is as tall as its lines."""
