"""The Graph tab: the open tasks and their dependencies, as `tasks --graph` draws them."""

from rich.text import Text

from cmux_team.model.graph import GraphRow, connected_tasks, graph_rows
from cmux_team.model.text import list_some
from cmux_team.ui.dashboard.drawing import left_and_right, single_line
from cmux_team.ui.dashboard.tabs.content import TabContent, TabRequest, placeholder
from cmux_team.ui.dashboard.theme import MUTED, TASK_ICONS
from cmux_team.views.states import TaskState, TaskStates

MAX_LINES = 300
MAX_WIDTH = 100


def draw(request: TabRequest) -> TabContent:
    overview, selected = request.selection.overview, request.selection.row.task_id
    rows = graph_rows(entry.task_in_graph for entry in connected_tasks(overview.store.listed()))
    if not rows:
        return placeholder("No open task depends on another. `--depends-on` makes one wait for others.")
    position = next((at for at, row in enumerate(rows) if row.task.id == selected), 0)
    first = max(0, min(position - MAX_LINES // 2, len(rows) - MAX_LINES))
    width, states = min(request.width, MAX_WIDTH), TaskStates(overview)
    drawn = [
        _line(row, states[row.task.id], row.task.id == selected, width)
        for row in rows[first : first + MAX_LINES]
    ]
    if len(rows) > MAX_LINES:
        drawn.append(single_line(f"`cmux-team tasks --graph` draws all {len(rows):,} tasks.", MUTED))
    return TabContent(drawn, scroll_to_line=position - first)


def _line(row: GraphRow, state: TaskState, is_selected: bool, width: int) -> Text:
    colour = TASK_ICONS[state.kind].colour
    left = Text.assemble(
        ("▌" if is_selected else " ", "blue"),
        (row.drawing[:-1], MUTED),
        (row.drawing[-1], colour),
        (f" {row.task.id} ", MUTED),
        single_line(row.task.title, "bold" if is_selected else ""),
    )
    after = f"after {list_some(row.after, 3)}" if row.after else ""
    return left_and_right(left, Text.assemble((after, MUTED), (f"{state.label:>11}", colour)), width)
