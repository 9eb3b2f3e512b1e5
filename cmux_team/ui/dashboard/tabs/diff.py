"""The Diff tab: what the task has changed."""

from cmux_team.ui.dashboard.patch import draw_patch
from cmux_team.ui.dashboard.tabs.content import TabContent, TabRequest, placeholder
from cmux_team.views.diff import read_change


def draw(request: TabRequest) -> TabContent:
    if not (entry := request.selection.entry):
        return placeholder("Select a task to see its changes.")
    change = read_change(request.selection.team, entry.id)
    if not change.files:
        return placeholder("It has changed nothing so far." if entry.is_open else "It changed nothing.")
    return TabContent(draw_patch(change, entry.id))
