"""Markdown, drawn for a page."""

from functools import lru_cache
from typing import ClassVar

from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import CodeBlock, Heading, Markdown, MarkdownElement
from rich.padding import Padding
from rich.segment import Segments
from rich.syntax import Syntax

from cmux_team.model.text import printable
from cmux_team.ui.dashboard.drawing import CONSOLE
from cmux_team.views.markdown import MARKDOWN

MAX_CHARACTERS = 50_000
MAX_WIDTH = 110  # longer lines are hard to read


class _Heading(Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        self.text.justify = "left"
        yield self.text


class _Code(CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        code = Syntax(str(self.text).rstrip(), self.lexer_name, theme="ansi_dark", word_wrap=True)
        yield Padding(code, (0, 2))


class _Markdown(Markdown):
    elements: ClassVar[dict[str, type[MarkdownElement]]] = Markdown.elements | {
        "heading_open": _Heading,
        "fence": _Code,
        "code_block": _Code,
    }

    def __init__(self, text: str, keep_lines: bool) -> None:
        super().__init__("", hyperlinks=False)
        self.parsed = MARKDOWN.parse(text)
        for token in (child for block in self.parsed for child in block.children or ()):
            if keep_lines and token.type == "softbreak":
                token.type = "hardbreak"


@lru_cache(32)
def markdown(text: str, width: int, *, keep_lines: bool = False) -> Segments:
    """With `keep_lines`, the lines of a paragraph are not joined, as in a GitHub comment."""
    if len(text) > MAX_CHARACTERS:
        rest = len(text) - MAX_CHARACTERS
        text = f"{text[:MAX_CHARACTERS]}\n\n[Cut here: the file has {rest:,} more characters.]"
    options = CONSOLE.options.update(width=min(max(width, 8), MAX_WIDTH))
    return Segments(list(CONSOLE.render(_Markdown(printable(text), keep_lines), options)))
