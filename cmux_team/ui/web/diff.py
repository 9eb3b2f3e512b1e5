"""A diff as HTML. It is built here and not in a template, which would be too slow for 10,000 lines."""

from collections.abc import Iterator
from contextlib import suppress
from html import escape
from typing import NamedTuple

from markupsafe import Markup
from pygments.lexers import get_lexer_for_filename
from pygments.token import Comment, Keyword, Name, Number, String, _TokenType
from pygments.util import ClassNotFound

from cmux_team.model.change import PatchFile, PatchLine, parse_patch
from cmux_team.model.text import printable
from cmux_team.views.diff import Change

# In lines. Colouring is the slow part, so the page comes with little of it, and fetches more as it scrolls.
COLOURED_AT_FIRST = 600
MAX_COLOURED_FILE = 5000
FOLDED_FROM = 1500
UNFOLDED_IN_ALL = 12_000
MAX_FILE = 50_000
LINES_IN_CHUNK = 50  # a browser lays out only the chunks that are on the screen

_CLASSES = (
    (Comment, "c"),
    (Keyword, "k"),
    (String, "s"),
    (Number, "n"),
    (Name.Function, "f"),
    (Name.Class, "f"),
)
_SIGNS = {"added": "+", "removed": "−", "context": ""}


class ShownFile(NamedTuple):
    path: str
    added: int
    removed: int
    html: Markup | None  # None while it is folded
    is_coloured: bool


def show_files(change: Change) -> list[ShownFile]:
    shown, lines_so_far = [], 0
    for file in parse_patch(change.patch, change.files):
        is_folded = len(file.lines) > FOLDED_FROM or lines_so_far > UNFOLDED_IN_ALL
        lines_so_far += 0 if is_folded else len(file.lines)
        is_coloured = not is_folded and lines_so_far <= COLOURED_AT_FIRST
        html = None if is_folded else file_html(file, is_coloured=is_coloured)
        shown.append(
            ShownFile(file.path, file.count_lines("added"), file.count_lines("removed"), html, is_coloured)
        )
    return shown


def file_html(file: PatchFile, *, is_coloured: bool) -> Markup:
    lines = file.lines[:MAX_FILE]
    if len(file.lines) > MAX_FILE:
        lines.append(
            PatchLine("note", f"{len(file.lines) - MAX_FILE:,} more lines. `cmux-team diff` has them all.")
        )
    texts = [printable(line.text) for line in lines]
    code = [escape(text) for text in texts]
    if is_coloured and len(lines) <= MAX_COLOURED_FILE:
        with suppress(ClassNotFound):
            for start, end in _hunks(lines):
                code[start:end] = _coloured(file.path, texts[start:end]) or code[start:end]
    rows = [_row(line, html) for line, html in zip(lines, code, strict=True)]
    chunks = ("".join(rows[at : at + LINES_IN_CHUNK]) for at in range(0, len(rows), LINES_IN_CHUNK))
    return Markup("".join(f'<div class="chunk">{chunk}</div>' for chunk in chunks))


def _row(line: PatchLine, code: str) -> str:
    if line.kind not in _SIGNS:
        return f'<div class="line {line.kind}"><code>{code}</code></div>'
    number = line.new_number or -line.old_number
    return f'<div class="line {line.kind}" data-line="{number}"><i>{abs(number)}</i><code>{code}</code></div>'


def _hunks(lines: list[PatchLine]) -> Iterator[tuple[int, int]]:
    start = 0
    for end, line in enumerate([*lines, PatchLine("note", "")]):
        if line.kind not in _SIGNS:
            if end > start:
                yield start, end
            start = end + 1


def _coloured(path: str, texts: list[str]) -> list[str] | None:
    """None unless every character came back: a person approves what this shows."""
    source = "\n".join(texts) + "\n"
    tokens = list(get_lexer_for_filename(path, stripnl=False).get_tokens(source))
    if "".join(text for _, text in tokens) != source:
        return None
    return "".join(_span(kind, escape(text)) for kind, text in tokens).split("\n")[:-1]


def _span(kind: _TokenType, html: str) -> str:
    name = next((name for parent, name in _CLASSES if kind[: len(parent)] == parent), "")
    return "\n".join(f'<b class="{name}">{part}</b>' for part in html.split("\n")) if name else html
