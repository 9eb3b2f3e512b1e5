"""The Log tab: the manager's log, for the task or for the team, and the task's setup and check logs."""

import re

from rich.text import Text

from cmux_team.api import queries
from cmux_team.model.times import clock_time, epoch
from cmux_team.ui.dashboard.drawing import plain
from cmux_team.ui.dashboard.looks import MUTED
from cmux_team.ui.dashboard.pages.sheet import Sheet, View
from cmux_team.ui.dashboard.rows import Row

SHOWN = 200


def draw(view: View) -> Sheet:
    team, task_id = view.selection.team, view.selection.row.task_id
    logs = queries.task_log_names(team, task_id) if task_id else []
    choices = [Row("task", f"Task {task_id}")] if task_id else []
    choices += [Row("team", "The whole team"), *(Row(name, name) for name in logs)]
    chosen = view.chosen_from(choices)
    if chosen.endswith(".log"):
        rows = [plain(row) for row in queries.task_log(team, task_id, chosen).splitlines()[-SHOWN * 5 :]]
    else:
        events = queries.manager_events(team, task_id if chosen == "task" else "")
        rows = [_event(event) for event in events[-SHOWN:]]
    return Sheet(rows or [plain("Nothing has been logged.", MUTED)], choices, chosen, follows=True)


def _event(event: str) -> Text:
    if not (parts := re.fullmatch(r"\[(\S+)\] (\S+)(.*)", event)):
        return plain(event)
    facts = plain(parts[3])
    facts.highlight_regex(r" \w+=", MUTED)
    return Text.assemble((f"{clock_time(epoch(parts[1]))} ", MUTED), plain(parts[2], "blue"), facts)
