"""Draws a diff, and knows which line of which file each drawn line is."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.console import RenderableType
from rich.text import Text

from cmux_team.api.changes import Change
from cmux_team.model.text import list_some
from cmux_team.ui.dashboard.drawing import divider, plain
from cmux_team.ui.dashboard.selection import Place
from cmux_team.ui.dashboard.theme import MUTED

MAX_LINES = 5000
MAX_LINE_LENGTH = 2000
_HUNK_HEADER = re.compile(r"@@ -(\d+)\S* \+(\d+)")
_COLOURS = {"+": "green", "-": "red", "\\": MUTED}


class PatchLine(NamedTuple):
    drawing: RenderableType
    place: Place | None = None  # None for a heading


def draw_patch(change: Change, task_id: str) -> list[RenderableType]:
    return [line.drawing for line in patch_lines(change, task_id)]


def patch_lines(change: Change, task_id: str) -> list[PatchLine]:
    rows = change.patch.removesuffix("\n").split("\n") if change.patch else []
    count = len(change.files)
    head = [plain(f"{count} file{'s' * (count != 1)}: {list_some(change.files, 50)}", "bold")]
    if len(rows) > MAX_LINES:
        rest = f"`cmux-team diff {task_id}` has them all."
        head.append(plain(f"▲ Only {MAX_LINES:,} of its {len(rows):,} lines are here. {rest}", "yellow"))
    return [*map(PatchLine, head), *_read(rows[:MAX_LINES], change.files)]


def _read(rows: Sequence[str], files: Sequence[str]) -> Iterator[PatchLine]:
    """The paths come from `files`, which has the patch's order, because a patch quotes unusual names."""
    paths = iter(files)
    path, file_header = "", ""
    is_in_hunk, old_number, new_number = False, 0, 0
    for row in rows:
        if row.startswith("diff --git "):
            is_in_hunk = False
            if row != file_header:  # a file that became a link is in the patch twice
                path, file_header = next(paths, ""), row
                yield from (PatchLine(Text()), PatchLine(divider(path)))
        elif hunk := _HUNK_HEADER.match(row):
            is_in_hunk, old_number, new_number = True, int(hunk[1]), int(hunk[2])
            yield PatchLine(plain(row, "cyan"))
        elif not is_in_hunk:
            if not row.startswith(("index ", "--- ", "+++ ")):
                yield PatchLine(plain(row, MUTED))
        elif row.startswith("\\"):
            yield PatchLine(_numbered(None, row))
        elif row.startswith("-"):
            yield PatchLine(_numbered(None, row), Place(path, old_number, is_removed=True))
            old_number += 1
        else:
            yield PatchLine(_numbered(new_number, row), Place(path, new_number))
            new_number += 1
            old_number += not row.startswith("+")


def _numbered(number: int | None, row: str) -> Text:
    hidden = len(row) - MAX_LINE_LENGTH
    text = f"{row[:MAX_LINE_LENGTH]} [{hidden:,} more characters]" if hidden > 0 else row.removesuffix("\r")
    return Text.assemble((f"{number or '':>5} ", MUTED), plain(text, _COLOURS.get(row[:1], "")))
