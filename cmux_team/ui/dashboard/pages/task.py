"""The Task tab: what the task waits for, what it says, and what its agents wrote."""

from collections.abc import Iterator
from functools import lru_cache

from rich.console import RenderableType
from rich.panel import Panel
from rich.text import Text

from cmux_team.api import queries
from cmux_team.api.team import Team
from cmux_team.model.attention import ActionKind, Attention
from cmux_team.model.permissions import Caller
from cmux_team.model.run import Snapshot
from cmux_team.model.task import Priority, TaskEntry
from cmux_team.ui.dashboard.drawing import plain
from cmux_team.ui.dashboard.keys import KEYS
from cmux_team.ui.dashboard.looks import HELD, MUTED, NEEDED, TASK_MARKS
from cmux_team.ui.dashboard.pages.prose import WIDEST, prose
from cmux_team.ui.dashboard.pages.sheet import Sheet, View, divider, remark
from cmux_team.ui.dashboard.selection import Selection


def draw(view: View) -> Sheet:
    selection, row = view.selection, view.selection.row
    if not (entry := selection.entry):
        if row.item:
            return Sheet([_call(selection, row.item, view.width)])
        return remark("The Master files tasks for you. Enter goes to its pane, and m sends it a message.")
    items = [item for item in selection.overview.attention if item.task_id == entry.id]
    parts: list[RenderableType] = [plain(f"{entry.id} {entry.task.title}", "bold"), _facts(selection, entry)]
    parts += (_call(selection, item, view.width) for item in ([row.item] if row.item else items))
    for title, text in _texts(selection, entry):
        if text.strip():
            parts += ["", *([divider(title)] if title else []), prose(text, view.width)]
    if selection.action(ActionKind.APPROVE) and (run := selection.run):
        parts += ["", *_judged(selection.team, selection.caller, run.id, run.snapshot)]
    return Sheet(parts)


@lru_cache(8)
def _judged(team: Team, caller: Caller, task_id: str, snapshot: Snapshot | None) -> list[RenderableType]:
    """git is asked once for each `snapshot`, however long it waits."""
    from cmux_team.api.changes import task_change
    from cmux_team.ui.dashboard.pages.diff import patch_parts

    return patch_parts(task_change(team, caller, task_id), task_id)


def _facts(selection: Selection, entry: TaskEntry) -> Text:
    task, run, overview = entry.task, selection.run, selection.overview
    wait, spend, mark = overview.waits.get(entry.id), overview.usage.task(entry.id), TASK_MARKS[entry.status]
    facts = (
        str(wait) if wait and not wait.attention_kind else "",
        "" if task.priority is Priority.MEDIUM else f"{task.priority} priority",
        f"after {', '.join(task.depends_on)}" if task.depends_on else "",
        f"raised by {entry.raised_by}" if entry.raised_by else "",
        spend.describe() if spend.requests else "",
        f"kept on {entry.branch}" if entry.branch and not run else "",
    )
    mark = HELD if run and wait else mark
    state = (f"{mark.shape} {run.phase if run else entry.status}", mark.colour)
    return Text.assemble(state, plain("".join(f" · {fact}" for fact in facts if fact), MUTED))


def _call(selection: Selection, item: Attention, width: int) -> Panel:
    """What waits for a person, and the keys that deal with it."""
    keys = [key for key in KEYS if key.requires and key.is_offered(selection)][:2]
    reason = plain(item.reason)
    reason.highlight_regex(r"`[^`\n]+`", "magenta")
    return Panel(
        reason,
        title=Text(f"{NEEDED.shape} Needs you: {item.kind.replace('_', ' ')}", "bold"),
        title_align="left",
        subtitle=Text("  ").join(Text.assemble((key.key, "bold"), f" {key.label}") for key in keys) or None,
        subtitle_align="right",
        border_style=NEEDED.colour,
        width=min(width, WIDEST),
    )


def _texts(selection: Selection, entry: TaskEntry) -> Iterator[tuple[str, str]]:
    team = selection.team
    if (blocker := selection.blocker) and blocker is not entry:
        yield f"Blocker {blocker.id}", queries.task_body(selection.overview, blocker)
    yield "Task" if blocker and blocker is not entry else "", queries.task_body(selection.overview, entry)
    if not entry.is_open:
        yield "Summary", queries.read_summary(team, entry).removeprefix(f"# {entry.id}: {entry.task.title}\n")
    role_id = selection.row.agent_id.partition("-")[2]
    yield from queries.task_outputs(team, entry.id, first=role_id).items()
