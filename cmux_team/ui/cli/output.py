"""Printing: results go to stdout, the rest to stderr. Terminal escape codes in text are made harmless."""

import os
import unicodedata
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import click
import msgspec

from cmux_team.model.text import printable
from cmux_team.remedies import NOT_RUNNING, Hint

if TYPE_CHECKING:  # `--help` and `--version` need no model
    from cmux_team.actions.table import Done
    from cmux_team.model.attention import Attention

TIMED_OUT = 2
NEEDS_ATTENTION = 3

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def echo(text: str = "") -> None:
    click.echo(printable(text))


def heading(text: str) -> None:
    click.secho(printable(text), bold=True, color=False if os.environ.get("NO_COLOR") else None)


def echo_err(text: str) -> None:
    click.echo(printable(text), err=True)


def echo_done(done: "Done") -> None:
    echo(done.message)
    echo_hints(done.hints)


def echo_hints(hints: Iterable[Hint], *, will_wait: bool = False) -> None:
    """A wait says for itself that the team is not running."""
    for hint in hints:
        if not (will_wait and hint == NOT_RUNNING):
            echo_err(str(hint))


def echo_json(value: object) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(value), indent=2))


def echo_attention(item: "Attention", subject: str) -> None:
    echo(f"  [{item.kind}] {subject}")
    echo("\n".join(f"      {line}" for line in item.reason.splitlines()))


def echo_table(rows: Iterable[Sequence[object]], indent: str = "") -> None:
    """Columns that line up, for Japanese text too. The last one is not padded."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    lines = (
        "  ".join(cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True))
        for row in cells
    )
    if cells:
        click.echo("\n".join(indent + line.rstrip() for line in lines))


def _width(text: str) -> int:
    return len(text) if text.isascii() else sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text)
