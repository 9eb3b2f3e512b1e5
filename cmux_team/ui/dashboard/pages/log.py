"""The Log tab: the manager's log, for the task or for the team, and the task's setup and check logs."""

import re

from rich.text import Text

from cmux_team.model.times import clock_time, epoch
from cmux_team.store.log import read_tail
from cmux_team.ui.dashboard.drawing import plain
from cmux_team.ui.dashboard.looks import MUTED
from cmux_team.ui.dashboard.pages.sheet import Sheet, View
from cmux_team.ui.dashboard.rows import Row

SHOWN = 200
SEARCHED = 512 * 1024  # bytes


def draw(view: View) -> Sheet:
    team, task_id = view.selection.team, view.selection.row.task_id
    logs = sorted(team.output(task_id).glob("*.log")) if task_id else []
    choices = [Row("task", f"Task {task_id}")] if task_id else []
    choices += [Row("team", "The whole team"), *(Row(path.name, path.name) for path in logs)]
    chosen = view.chosen_from(choices)
    if chosen.endswith(".log"):
        rows = [plain(row) for row in read_tail(team.output(task_id) / chosen).splitlines()[-SHOWN * 5 :]]
    else:
        events = read_tail(team.logs / "manager.log", SEARCHED).splitlines()
        if chosen == "task":
            mention = re.compile(rf" (?:task|agent)=(?:\d+,)*{task_id}\b")
            events = [event for event in events if task_id in event and mention.search(event)]
        rows = [_event(event) for event in events[-SHOWN:]]
    return Sheet(rows or [plain("Nothing has been logged.", MUTED)], choices, chosen, follows=True)


def _event(event: str) -> Text:
    if not (parts := re.fullmatch(r"\[(\S+)\] (\S+)(.*)", event)):
        return plain(event)
    facts = plain(parts[3])
    facts.highlight_regex(r" \w+=", MUTED)
    return Text.assemble((f"{clock_time(epoch(parts[1]))} ", MUTED), plain(parts[2], "blue"), facts)
