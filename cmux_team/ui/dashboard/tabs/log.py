"""The Log tab: the manager's log, for the task or for the team, and the task's setup and check logs."""

import re

from rich.text import Text

from cmux_team.api import queries
from cmux_team.model.times import clock_time, epoch
from cmux_team.ui.dashboard.drawing import plain
from cmux_team.ui.dashboard.rows import Row
from cmux_team.ui.dashboard.tabs.content import TabContent, TabRequest
from cmux_team.ui.dashboard.theme import MUTED

MAX_EVENTS = 200


def draw(request: TabRequest) -> TabContent:
    team, task_id = request.selection.team, request.selection.row.task_id
    logs = queries.task_log_names(team, task_id) if task_id else []
    choices = [Row("task", f"Task {task_id}")] if task_id else []
    choices += [Row("team", "The whole team"), *(Row(name, name) for name in logs)]
    chosen = request.chosen_from(choices)
    if chosen.endswith(".log"):
        rows = [plain(row) for row in queries.task_log(team, task_id, chosen).splitlines()[-MAX_EVENTS * 5 :]]
    else:
        events = queries.manager_events(team, task_id if chosen == "task" else "")
        rows = [_event(event) for event in events[-MAX_EVENTS:]]
    return TabContent(rows or [plain("Nothing has been logged.", MUTED)], choices, chosen, scroll_to_end=True)


def _event(event: str) -> Text:
    if not (parts := re.fullmatch(r"\[(\S+)\] (\S+)(.*)", event)):
        return plain(event)
    details = plain(parts[3])
    details.highlight_regex(r" \w+=", MUTED)
    return Text.assemble((f"{clock_time(epoch(parts[1]))} ", MUTED), plain(parts[2], "blue"), details)
