"""The Tree tab: each task under the tasks that it depends on."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from rich.text import Text

from cmux_team.model.task import TaskEntry
from cmux_team.ui.dashboard.drawing import phrase, spread
from cmux_team.ui.dashboard.looks import MUTED, TASK_MARKS
from cmux_team.ui.dashboard.pages.sheet import Sheet, View, remark

MOST_LINES = 300
WIDEST = 90


def draw(view: View) -> Sheet:
    entries, selected = view.selection.overview.store.entries, view.selection.row.task_id
    needs = {key: [other for other in it.task.depends_on if other in entries] for key, it in entries.items()}
    dependants = defaultdict(list)
    for task_id, others in needs.items():
        for other in others:
            dependants[other].append(task_id)
    starts = [key for key, entry in entries.items() if key == selected or entry.is_open]
    starts.sort(key=lambda key: key != selected)
    roots = _roots([key for key in starts if needs[key] or key in dependants], needs)
    if not roots:
        return remark("No open task depends on another. `--depends-on` makes one wait for others.")
    branches = list(islice(_walk(roots, dependants), MOST_LINES + 1))
    width = min(view.width, WIDEST)
    rows = [_line(stem, entries[key], again, key == selected, width) for stem, key, again in branches]
    if len(rows) > MOST_LINES:
        rows[-1] = phrase(f"The tree goes on beyond these {MOST_LINES} lines.", MUTED)
    return Sheet(rows)


def _roots(starts: Sequence[str], needs: Mapping[str, Sequence[str]]) -> list[str]:
    """What these tasks rest on in the end, and then the tasks themselves, since a cycle rests on nothing."""
    seen: dict[str, None] = {}
    stack = list(reversed(starts))
    while stack:
        if (task_id := stack.pop()) not in seen:
            seen[task_id] = None
            stack += reversed(needs[task_id])
    return [*(task_id for task_id in seen if not needs[task_id]), *starts]


def _walk(roots: Sequence[str], dependants: Mapping[str, Sequence[str]]) -> Iterator[tuple[str, str, bool]]:
    """Each line's stem, its task, and whether that task was shown before."""
    seen = set()
    for root in roots:
        stack = [] if root in seen else [("", "", root)]
        while stack:
            stem, indent, task_id = stack.pop()
            yield stem, task_id, task_id in seen
            below = () if task_id in seen else dependants.get(task_id, ())
            seen.add(task_id)
            for child in reversed(below):
                fork, trunk = ("└─ ", "   ") if child == below[-1] else ("├─ ", "│  ")
                stack.append((indent + fork, indent + trunk, child))


def _line(stem: str, entry: TaskEntry, is_repeat: bool, is_selected: bool, width: int) -> Text:
    mark = TASK_MARKS[entry.status]
    left = Text.assemble(
        ("▌" if is_selected else " ", "blue"),
        (stem if len(stem) <= width // 2 else f"…{stem[-width // 2 :]}", MUTED),
        (f"{mark.shape} ", mark.colour),
        (f"{entry.id} ", MUTED),
        phrase(entry.task.title, MUTED if is_repeat else "bold" if is_selected else ""),
    )
    return spread(left, Text("see above", MUTED) if is_repeat else Text(entry.status, mark.colour), width)
