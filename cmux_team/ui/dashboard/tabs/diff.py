"""The Diff tab: what the task has changed."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from cmux_team.api.changes import Change, task_change
from cmux_team.ui.dashboard.drawing import plain
from cmux_team.ui.dashboard.tabs.content import TabContent, TabRequest, divider, placeholder
from cmux_team.ui.dashboard.theme import MUTED

MAX_LINES = 5000
MAX_LINE_LENGTH = 2000
_COLOURS = {"+": "green", "-": "red", "@": "cyan", "\\": MUTED}


def draw(request: TabRequest) -> TabContent:
    if not (entry := request.selection.entry):
        return placeholder("Select a task to see its changes.")
    change = task_change(request.selection.team, request.selection.caller, entry.id)
    return (
        TabContent(patch_parts(change, entry.id))
        if change.files
        else placeholder("It has changed nothing so far.")
    )


def patch_parts(change: Change, task_id: str) -> list[RenderableType]:
    rows, count = change.patch.split("\n"), len(change.files)
    parts = [plain(f"{count} file{'s' * (count != 1)}: {', '.join(change.files[:50])}", "bold")]
    if len(rows) > MAX_LINES:
        rest = f"`cmux-team diff {task_id}` has them all."
        parts.append(plain(f"▲ Only {MAX_LINES:,} of its {len(rows):,} lines are here. {rest}", "yellow"))
    return [*parts, *_coloured(rows[:MAX_LINES])]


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
            cut = f" [{len(row) - MAX_LINE_LENGTH:,} more characters]" if len(row) > MAX_LINE_LENGTH else ""
            yield plain(row[:MAX_LINE_LENGTH] + cut, _COLOURS.get(row[:1], ""))
