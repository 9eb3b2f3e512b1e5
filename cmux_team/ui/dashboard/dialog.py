"""A modal dialog. What is typed in it is never lost: not when its action fails, and not on Esc."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from rich.console import RenderableType
from textual import events, on, work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.content import Content
from textual.message import Message
from textual.screen import ModalScreen
from textual.strip import Strip
from textual.widget import Widget
from textual.widgets import Button, Input, Select, Static, TextArea

from cmux_team.errors import TeamError
from cmux_team.model.text import printable
from cmux_team.ui.dashboard.drawing import lines
from cmux_team.ui.dashboard.keys import describe_error
from cmux_team.ui.dashboard.selection import Operation
from cmux_team.ui.dashboard.widgets.page import Page

About = Callable[[], Sequence[RenderableType]]
Field = Input | TextArea | Select[str]


class Choice(NamedTuple):
    """A button, and the key that presses it."""

    key: str
    label: str
    operation: Operation


class Reply(TextArea):
    """Enter sends it and Ctrl-J breaks the line. Unlike an `Input`, it keeps every line of a paste."""

    def __init__(self, hint: str, text: str = "") -> None:
        placeholder = f"{hint}  (^j starts a new line)"
        super().__init__(text, placeholder=placeholder, compact=True, highlight_cursor_line=False)

    def on_key(self, event: events.Key) -> None:
        if event.key == "enter":
            event.prevent_default()
        elif event.key == "ctrl+j":
            self.insert("\n")


class Form(NamedTuple):
    fields: Sequence[Field]  # one below the other
    kept: list[str]  # the values that it had when it was last cancelled; the dialog updates this list
    options: Sequence[Field] = ()  # side by side, below the fields

    def values(self) -> list[str]:
        fields = (*self.fields, *self.options)
        return [field.text if isinstance(field, TextArea) else str(field.value) for field in fields]

    def restore(self) -> None:
        """The cursor goes to the end of each text, so that typing adds to it."""
        for field, value in zip((*self.fields, *self.options), self.kept or self.values(), strict=True):
            if isinstance(field, TextArea):
                field.text = value
                field.move_cursor(field.document.end)
                continue
            field.value = value
            if isinstance(field, Input):
                field.select_on_focus = False
                field.cursor_position = len(value)


class Dialog(ModalScreen[bool]):
    """Its result says whether one of its choices was carried out."""

    AUTO_FOCUS = "Input, TextArea, Page"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "cancel"),
        Binding("pagedown", "step(1)", priority=True),
        Binding("pageup", "step(-1)", priority=True),
    ]

    @dataclass
    class Chosen(Message):
        """The app runs the operation, and then calls `succeed` or `fail`."""

        dialog: "Dialog"
        operation: Operation

    class TextKept(Message):
        """It was cancelled with something typed in it."""

    def __init__(self, title: str, about: About | None, *choices: Choice, form: Form | None = None) -> None:
        """Opens at once, so it gets the next key press. `about` is read once, outside the UI thread."""
        super().__init__()
        self._heading = title
        self._choices = choices
        self._form = form or Form((), [])
        self._initial_values: list[str] = []
        self._read_about = about
        self._about: Sequence[RenderableType] = ()
        self._is_acting = False
        self.page = Page("about")
        self.outcome = Static(id="outcome", markup=False)

    def compose(self) -> ComposeResult:
        self.page.can_focus = not self._form.fields
        self.page.display = bool(self._read_about)
        self.outcome.display = False
        with Vertical(id="dialog") as box:
            box.border_title = Content(printable(self._heading))
            yield from (self.page, *self._form.fields)
            if self._form.options:
                yield Horizontal(*self._form.options, id="options")
            yield self.outcome
            with Horizontal(id="buttons"):
                yield from self.buttons()
                yield Button("Cancel (esc)" if self._choices else "Close (esc)", compact=True)

    def buttons(self) -> list[Widget]:
        return [button(choice.key, choice.label) for choice in self._choices]

    def on_mount(self) -> None:
        self._initial_values = self._form.values()
        self._form.restore()
        self._load()

    @work
    async def _load(self) -> None:
        try:
            self._about = await asyncio.to_thread(self._read_about) if self._read_about else ()
        except (TeamError, OSError) as error:
            self.fail(describe_error(error))
        self._draw()

    @on(Page.Resized)
    @work(exclusive=True, group="drawing")
    async def _draw(self) -> None:
        if self._about and (width := self.page.content_width):
            self.show_parts(await asyncio.to_thread(lambda: [lines([part], width) for part in self._about]))

    def show_parts(self, parts: list[list[Strip]]) -> None:
        """`parts` has the lines of each part of `about`."""
        self.page.show([line for part in parts for line in part])

    def action_step(self, pages: int) -> None:
        self.page.scroll_relative(y=pages * (self.page.size.height - 1), animate=False)

    def action_cancel(self) -> None:
        values = self._form.values()
        self._form.kept[:] = values if values != self._initial_values else []
        if self._form.kept and not self._is_acting:
            self.app.post_message(self.TextKept())
        self.dismiss(False)

    def on_key(self, event: events.Key) -> None:
        if event.key != "enter" or isinstance(self.focused, Reply | Input):
            self.press(event.key)

    def on_button_pressed(self, event: Button.Pressed) -> None:
        if event.button.name:
            self.press(event.button.name)
        else:
            self.action_cancel()

    def press(self, key: str) -> None:
        choice = next((choice for choice in self._choices if choice.key == key), None)
        is_unread = self._read_about and not self.page.lines  # no choice before the text is shown
        if choice and not (self._is_acting or is_unread):
            self._is_acting = True
            self._show_outcome("Working…", is_error=False)
            self.post_message(self.Chosen(self, choice.operation))

    def succeed(self) -> None:
        self._form.kept.clear()
        if self.is_active:
            self.dismiss(True)

    def fail(self, cause: str) -> None:
        self._is_acting = False
        self._show_outcome(f"✗ {cause}", is_error=True)

    def _show_outcome(self, text: str, *, is_error: bool) -> None:
        self.outcome.update(printable(text))
        self.outcome.set_class(is_error, "error")
        self.outcome.display = True


def button(key: str, label: str) -> Button:
    return Button(f"{label} ({key.replace('ctrl+', '^')})", "primary", name=key, compact=True)
