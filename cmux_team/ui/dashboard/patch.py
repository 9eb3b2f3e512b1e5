"""Draws a diff, and knows which line of which file each drawn line is."""

from typing import NamedTuple

from rich.console import RenderableType
from rich.text import Text

from cmux_team.model.change import PatchLine, parse_patch
from cmux_team.model.text import list_some
from cmux_team.ui.dashboard.drawing import divider, plain
from cmux_team.ui.dashboard.selection import Place
from cmux_team.ui.dashboard.theme import MUTED
from cmux_team.views.diff import Change

MAX_LINES = 5000
_STYLES = {"added": ("+", "green"), "removed": ("-", "red"), "context": (" ", "")}


class DrawnLine(NamedTuple):
    drawing: RenderableType
    place: Place | None = None  # None for a heading


def draw_patch(change: Change, task_id: str) -> list[RenderableType]:
    return [line.drawing for line in patch_lines(change, task_id)]


def patch_lines(change: Change, task_id: str) -> list[DrawnLine]:
    rows = change.patch.removesuffix("\n").split("\n") if change.patch else []
    count = len(change.files)
    head = [plain(f"{count} file{'s' * (count != 1)}: {list_some(change.files, 50)}", "bold")]
    if len(rows) > MAX_LINES:
        rest = f"`cmux-team diff {task_id}` has them all."
        head.append(plain(f"▲ Only {MAX_LINES:,} of its {len(rows):,} lines are here. {rest}", "yellow"))
    drawn = list(map(DrawnLine, head))
    for path, lines in parse_patch("\n".join(rows[:MAX_LINES]), change.files):
        drawn += [
            DrawnLine(Text()),
            DrawnLine(divider(path)),
            *(_draw_line(path, line, change.version) for line in lines),
        ]
    return drawn


def _draw_line(path: str, line: PatchLine, version: str) -> DrawnLine:
    if line.kind not in _STYLES:
        return DrawnLine(plain(line.text, "cyan" if line.kind == "hunk" else MUTED))
    sign, colour = _STYLES[line.kind]
    drawing = Text.assemble((f"{line.new_number or '':>5} ", MUTED), plain(sign + line.text, colour))
    return DrawnLine(drawing, Place(path, line.new_number or line.old_number, not line.new_number, version))
