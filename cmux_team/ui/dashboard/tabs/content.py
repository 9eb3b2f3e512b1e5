"""The list of tabs, what a tab is given, and what it returns."""

from collections.abc import Sequence
from importlib import import_module
from typing import NamedTuple

from rich.console import RenderableType
from textual.strip import Strip

from cmux_team.ui.dashboard.drawing import lines, plain
from cmux_team.ui.dashboard.rows import Row
from cmux_team.ui.dashboard.selection import Selection
from cmux_team.ui.dashboard.state import explain
from cmux_team.ui.dashboard.theme import MUTED


class TabRequest(NamedTuple):
    selection: Selection
    width: int
    search: str = ""
    choice: str = ""

    def chosen_from(self, choices: Sequence[Row]) -> str:
        return self.choice if any(row.key == self.choice for row in choices) else choices[0].key


class TabContent(NamedTuple):
    """With `choices`, the parts describe the `chosen` one."""

    parts: Sequence[RenderableType]
    choices: Sequence[Row] = ()
    chosen: str = ""
    scroll_to_end: bool = False
    scroll_to_line: int = 0  # it is brought into view when the tab first shows this selection


def placeholder(text: str) -> TabContent:
    return TabContent([plain(text, MUTED)])


# Each is a module here with a `draw`, loaded when it is first shown so that the first paint need not wait.
TABS = ("task", "pane", "diff", "traces", "log", "artifacts", "graph", "timeline")
# Every tab is redrawn when the team changes. These can change at other times, so they also use a timer.
REFRESH_SECONDS = {"pane": 0.3, "log": 1.0, "timeline": 1.0, "diff": 3.0}


def draw_tab(name: str, request: TabRequest) -> tuple[TabContent, list[Strip]]:
    try:
        content: TabContent = import_module(f"{__package__}.{name}").draw(request)
        return content, lines(content.parts, request.width)
    except Exception as error:  # noqa: BLE001  an error in one tab must not crash the dashboard
        return TabContent([]), lines([plain(f"✗ {explain(error)}", "red")], request.width)
