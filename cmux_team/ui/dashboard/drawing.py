"""Turns text into lines of cells. Text from users and agents is never read as markup."""

from collections.abc import Iterable
from io import StringIO

from rich.console import Console, RenderableType
from rich.rule import Rule
from rich.segment import Segment
from rich.text import Text
from rich.theme import Theme
from textual.strip import Strip

from cmux_team.model.text import one_line, printable
from cmux_team.ui.dashboard.theme import MUTED

_MARKDOWN = {
    "h1": "bold",
    "h2": "bold blue",
    "h3": "bold cyan",
    "h4": "bold",
    "code": "magenta",
    "item.bullet": MUTED,
    "item.number": MUTED,
    "block_quote": f"italic {MUTED}",
    "hr": MUTED,
}
CONSOLE = Console(
    file=StringIO(),
    markup=False,
    emoji=False,
    highlight=False,
    theme=Theme({f"markdown.{name}": style for name, style in _MARKDOWN.items()}),
)


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def single_line(text: str, style: str = "") -> Text:
    """On one line, cut where there is no room."""
    return Text(printable(one_line(text, 600)), style, no_wrap=True, overflow="ellipsis")


def divider(title: str) -> Rule:
    return Rule(single_line(title, "bold not dim default"), align="left", style=f"dim {MUTED}")


def fitted(text: Text, width: int) -> Text:
    text.truncate(max(width, 1), overflow="ellipsis", pad=True)
    return text


def left_and_right(left: Text, right: Text, width: int) -> Text:
    """One text at each end of a line. If they do not fit, the left one is cut."""
    return Text.assemble(fitted(left, width - right.cell_len - 1), " ", right)


def line(text: Text) -> Strip:
    return Strip(Text.assemble(text).render(CONSOLE))


def lines(parts: Iterable[RenderableType], width: int) -> list[Strip]:
    options = CONSOLE.options.update(width=max(width, 8))
    segments = (segment for part in parts for segment in CONSOLE.render(part, options))
    return [Strip(row) for row in Segment.split_lines(segments)]
