"""The Tree tab: each task under the tasks that it depends on."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from rich.text import Text

from cmux_team.model.task import TaskEntry
from cmux_team.ui.dashboard.drawing import left_and_right, single_line
from cmux_team.ui.dashboard.tabs.content import TabContent, TabRequest, placeholder
from cmux_team.ui.dashboard.theme import MUTED, TASK_ICONS

MAX_LINES = 300
MAX_WIDTH = 90


def draw(request: TabRequest) -> TabContent:
    entries, selected = request.selection.overview.store.entries, request.selection.row.task_id
    needs = {key: [other for other in it.task.depends_on if other in entries] for key, it in entries.items()}
    dependants = defaultdict(list)
    for task_id, others in needs.items():
        for other in others:
            dependants[other].append(task_id)
    starts = [key for key, entry in entries.items() if key == selected or entry.is_open]
    starts.sort(key=lambda key: key != selected)
    roots = _roots([key for key in starts if needs[key] or key in dependants], needs)
    if not roots:
        return placeholder("No open task depends on another. `--depends-on` makes one wait for others.")
    branches = list(islice(_walk(roots, dependants), MAX_LINES + 1))
    width = min(request.width, MAX_WIDTH)
    rows = [_line(stem, entries[key], again, key == selected, width) for stem, key, again in branches]
    if len(rows) > MAX_LINES:
        rows[-1] = single_line(f"The tree goes on beyond these {MAX_LINES} lines.", MUTED)
    return TabContent(rows)


def _roots(starts: Sequence[str], needs: Mapping[str, Sequence[str]]) -> list[str]:
    """The deepest dependencies of these tasks, then the tasks themselves, because a cycle has no root."""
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
    icon = TASK_ICONS[entry.status]
    left = Text.assemble(
        ("▌" if is_selected else " ", "blue"),
        (stem if len(stem) <= width // 2 else f"…{stem[-width // 2 :]}", MUTED),
        (f"{icon.shape} ", icon.colour),
        (f"{entry.id} ", MUTED),
        single_line(entry.task.title, MUTED if is_repeat else "bold" if is_selected else ""),
    )
    return left_and_right(
        left, Text("see above", MUTED) if is_repeat else Text(entry.status, icon.colour), width
    )
