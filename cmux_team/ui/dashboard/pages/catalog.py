"""The tabs, in order."""

from importlib import import_module

from textual.strip import Strip

from cmux_team.ui.dashboard.drawing import lines, plain
from cmux_team.ui.dashboard.facts import explain
from cmux_team.ui.dashboard.pages.sheet import Sheet, View

# Each is a module here with a `draw`, loaded when it is first shown so that the first paint need not wait.
PAGES = ("task", "pane", "diff", "traces", "log", "artifacts", "tree", "timeline")
# Every page is drawn again when the team changes. These change unseen, so also every so many seconds.
LIVE = {"pane": 0.3, "log": 1.0, "timeline": 1.0, "diff": 3.0}


def draw_page(name: str, view: View) -> tuple[Sheet, list[Strip]]:
    try:
        sheet: Sheet = import_module(f"{__package__}.{name}").draw(view)
        return sheet, lines(sheet.parts, view.width)
    except Exception as error:  # noqa: BLE001  one page must not take the screen with it
        return Sheet([]), lines([plain(f"✗ {explain(error)}", "red")], view.width)
