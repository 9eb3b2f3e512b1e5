"""A modal dialog. It stays open, with everything that was typed, until its action succeeds."""

import asyncio
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple

from rich.console import RenderableType
from textual import events, on, work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.content import Content
from textual.screen import ModalScreen
from textual.widget import Widget
from textual.widgets import Button, Input, Static, TextArea

from cmux_team.errors import TeamError
from cmux_team.model.text import printable
from cmux_team.ui.dashboard.drawing import lines
from cmux_team.ui.dashboard.widgets.page import Page

About = Callable[[], Sequence[RenderableType]]


class Choice(NamedTuple):
    """A button. `on_submit` runs outside the UI thread, and returns the message to show."""

    key: str
    label: str
    on_submit: Callable[[], str]


class Reply(TextArea):
    """Enter sends it and Ctrl-J breaks the line. Unlike an `Input`, it keeps every line of a paste."""

    def __init__(self, placeholder: str) -> None:
        super().__init__(placeholder=placeholder, compact=True, highlight_cursor_line=False)

    def on_key(self, event: events.Key) -> None:
        if event.key == "enter":
            event.prevent_default()
        elif event.key == "ctrl+j":
            self.insert("\n")


class Dialog(ModalScreen[str]):
    AUTO_FOCUS = "Input, TextArea, Page"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "dismiss('')"),
        Binding("pagedown", "step(1)", priority=True),
        Binding("pageup", "step(-1)", priority=True),
    ]

    def __init__(
        self,
        title: str,
        about: About | None,
        *choices: Choice,
        fields: Sequence[Widget] = (),
    ) -> None:
        """Opens at once, so it gets the next key press. `about` is read once, outside the UI thread."""
        super().__init__()
        self._heading, self._choices, self._fields = title, choices, fields
        self._read_about = about
        self._about: Sequence[RenderableType] = ()
        self.page, self.outcome = Page("about"), Static(id="outcome", markup=False)
        self.page.can_focus = not fields
        self._is_acting = False

    def compose(self) -> ComposeResult:
        self.page.display, self.outcome.display = bool(self._read_about), False
        with Vertical(id="dialog") as box:
            box.border_title = Content(printable(self._heading))
            yield from (self.page, *self._fields, self.outcome)
            with Horizontal(id="buttons"):
                for choice in self._choices:
                    label = f"{choice.label} ({choice.key.replace('ctrl+', '^')})"
                    yield Button(label, "primary", name=choice.key, compact=True)
                yield Button("Cancel (esc)" if self._choices else "Close (esc)", compact=True)

    @work
    async def on_mount(self) -> None:
        try:
            self._about = await asyncio.to_thread(self._read_about) if self._read_about else ()
        except (TeamError, OSError) as error:
            self._show_outcome(f"✗ {error}", is_error=True)
        self._draw()

    @on(Page.Resized)
    @work(exclusive=True, group="drawing")
    async def _draw(self) -> None:
        if self._about and self.page.content_width:
            self.page.show(await asyncio.to_thread(lines, self._about, self.page.content_width))

    def action_step(self, pages: int) -> None:
        self.page.scroll_relative(y=pages * (self.page.size.height - 1), animate=False)

    def on_key(self, event: events.Key) -> None:
        if event.key != "enter" or isinstance(self.focused, Reply | Input):
            self._choose(event.key)

    def on_button_pressed(self, event: Button.Pressed) -> None:
        if event.button.name:
            self._choose(event.button.name)
        else:
            self.dismiss("")

    def _choose(self, key: str) -> None:
        choice = next((choice for choice in self._choices if choice.key == key), None)
        is_unread = self._read_about and not self.page.lines  # no choice before the text is shown
        if choice and not (self._is_acting or is_unread):
            self._is_acting = True
            self._show_outcome("Working…", is_error=False)
            self.run_worker(self._act(choice))

    async def _act(self, choice: Choice) -> None:
        try:
            message = await asyncio.to_thread(choice.on_submit)
        except (TeamError, OSError) as error:
            self._is_acting = False
            self._show_outcome(f"✗ {error}", is_error=True)
        else:
            if self.is_active:
                self.dismiss(message)

    def _show_outcome(self, text: str, *, is_error: bool) -> None:
        self.outcome.update(printable(text))
        self.outcome.set_class(is_error, "error").display = True
