"""The Diff tab: what the task has changed."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from cmux_team.api.changes import Change, task_change
from cmux_team.ui.dashboard.drawing import plain
from cmux_team.ui.dashboard.looks import MUTED
from cmux_team.ui.dashboard.pages.sheet import Sheet, View, divider, remark

MOST_LINES = 5000
LONGEST_LINE = 2000
_COLOURS = {"+": "green", "-": "red", "@": "cyan", "\\": MUTED}


def draw(view: View) -> Sheet:
    if not (entry := view.selection.entry):
        return remark("Select a task to see its changes.")
    change = task_change(view.selection.team, view.selection.caller, entry.id)
    return Sheet(patch_parts(change, entry.id)) if change.files else remark("It has changed nothing so far.")


def patch_parts(change: Change, task_id: str) -> list[RenderableType]:
    rows, count = change.patch.split("\n"), len(change.files)
    parts = [plain(f"{count} file{'s' * (count != 1)}: {', '.join(change.files[:50])}", "bold")]
    if len(rows) > MOST_LINES:
        rest = f"`cmux-team diff {task_id}` has them all."
        parts.append(plain(f"▲ Only {MOST_LINES:,} of its {len(rows):,} lines are here. {rest}", "yellow"))
    return [*parts, *_coloured(rows[:MOST_LINES])]


def _coloured(rows: list[str]) -> Iterator[RenderableType]:
    is_header = False
    for row in rows:
        if row.startswith("diff --git "):
            is_header = True
            yield from (Text(), divider(row.rpartition(" b/")[2].removeprefix("diff --git ")))
        elif is_header and not row.startswith("@@"):
            if not row.startswith(("index ", "--- ", "+++ ")):
                yield plain(row, MUTED)
        else:
            is_header = False
            cut = f" [{len(row) - LONGEST_LINE:,} more characters]" if len(row) > LONGEST_LINE else ""
            yield plain(row[:LONGEST_LINE] + cut, _COLOURS.get(row[:1], ""))
