"""The Log tab: the task's history, the manager's log, and the task's setup and check logs."""

from rich.text import Text

from cmux_team.model.text import one_line
from cmux_team.model.times import clock_time
from cmux_team.ui.dashboard.drawing import plain
from cmux_team.ui.dashboard.rows import Row
from cmux_team.ui.dashboard.tabs.content import TabContent, TabRequest
from cmux_team.ui.dashboard.theme import MUTED
from cmux_team.views.logs import read_events, read_log, task_log, task_log_names

MAX_EVENTS = 200
MAX_LOG_BYTES = 32 * 1024


def draw(request: TabRequest) -> TabContent:
    team, task_id = request.selection.team, request.selection.row.task_id
    logs = task_log_names(team, task_id) if task_id else []
    choices = [Row("task", f"Task {task_id}")] if task_id else []
    choices += [Row("team", "The whole team"), *(Row(name, name) for name in logs)]
    chosen = request.chosen_from(choices)
    if chosen.endswith(".log"):
        rows = [plain(row) for row in task_log(team, task_id, chosen, MAX_LOG_BYTES).splitlines()]
    elif chosen == "task":
        events = list(read_events(team, task_id, None, follow=False))[-MAX_EVENTS:]
        rows = [
            _line(each.time, plain(each.kind(), "blue"), plain(one_line(each.detail, 500))) for each in events
        ]
    else:
        rows = [_line(line.time, plain(line.text)) for line in read_log(team, MAX_EVENTS)]
    return TabContent(rows or [plain("Nothing has been logged.", MUTED)], choices, chosen, scroll_to_end=True)


def _line(moment: float, *parts: Text) -> Text:
    return Text(" ").join([Text.assemble((clock_time(moment), MUTED)), *parts])
