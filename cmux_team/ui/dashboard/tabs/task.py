"""The Task tab: what the task waits for, what it says, and what its agents wrote."""

import time
from collections.abc import Iterator
from functools import lru_cache

from rich.console import RenderableType
from rich.panel import Panel
from rich.text import Text

from cmux_team.model.attention import Attention
from cmux_team.model.candidate import Candidate
from cmux_team.model.task import Priority, TaskEntry
from cmux_team.model.times import clock_time, epoch
from cmux_team.remedies import describe
from cmux_team.ui.dashboard.drawing import divider, plain, single_line
from cmux_team.ui.dashboard.keys import all_keys, by_key
from cmux_team.ui.dashboard.markdown import MAX_WIDTH, markdown
from cmux_team.ui.dashboard.rows import task_icon
from cmux_team.ui.dashboard.selection import Selection
from cmux_team.ui.dashboard.tabs.content import TabContent, TabRequest, placeholder
from cmux_team.ui.dashboard.theme import ATTENTION, FLAGGED, MUTED
from cmux_team.views.reading import describe_change, describe_reasons
from cmux_team.views.states import TaskStates
from cmux_team.views.tasks import read_summary, task_body, task_outputs
from cmux_team.views.team import Team


def draw(request: TabRequest) -> TabContent:
    selection, row = request.selection, request.selection.row
    if not (entry := selection.entry):
        if row.item:
            return TabContent([_attention_panel(selection, row.item, request.width)])
        return placeholder(
            "The Master files tasks for you. Enter goes to its pane, and m sends it a message."
        )
    items = [item for item in selection.overview.attention if item.task_id == entry.id]
    parts: list[RenderableType] = [
        plain(f"{entry.id} {entry.task.title}", "bold"),
        _status_line(selection, entry),
        *_notes(selection, entry),
    ]
    parts += (
        _attention_panel(selection, item, request.width) for item in ([row.item] if row.item else items)
    )
    for title, text in _texts(selection, entry):
        if text.strip():
            parts += [
                "",
                *([divider(title)] if title else []),
                markdown(text, request.width, keep_lines=True),
            ]
    if selection.target_of("approve") and (run := selection.run):
        parts += ["", *_approval_diff(selection.team, run.id, run.candidate)]
    return TabContent(parts)


@lru_cache(8)
def _approval_diff(team: Team, task_id: str, candidate: Candidate | None) -> list[RenderableType]:
    """Cached by `candidate`, so git runs once however long the task waits."""
    from cmux_team.ui.dashboard.patch import draw_patch
    from cmux_team.views.diff import read_change

    return draw_patch(read_change(team, task_id), task_id)


def _status_line(selection: Selection, entry: TaskEntry) -> Text:
    task, run, overview = entry.task, selection.run, selection.overview
    state, spend = TaskStates(overview)[entry.id], overview.usage.task(entry.id)
    details = (
        state.wait,
        describe_change(entry),
        "" if task.priority is Priority.MEDIUM else f"{task.priority} priority",
        f"after {', '.join(task.depends_on)}" if task.depends_on else "",
        f"part of {entry.parent}" if entry.parent else "",
        f"raised by {entry.raised_by}" if entry.raised_by else "",
        spend.describe() if spend.requests else "",
        f"kept on {entry.branch}" if entry.branch and not run else "",
        clock_time(epoch(entry.ended_at)) if entry.ended_at else "",
    )
    icon, commit = task_icon(entry, state), entry.deliverable.sha[:7] if entry.deliverable else ""
    facts = plain("".join(f" · {fact}" for fact in details if fact), MUTED)
    return Text.assemble((f"{icon.shape} {state.label} {commit}".strip(), icon.colour), facts)


def _notes(selection: Selection, entry: TaskEntry) -> Iterator[Text]:
    overview = selection.overview
    if reasons := describe_reasons(entry):
        yield plain(f"{FLAGGED.shape} {reasons}", FLAGGED.colour)
    if entry.task.accept:
        yield plain(f"It must pass: {entry.task.accept}", "magenta")
    if command := overview.commands.get(entry.id):
        yield plain(f"{command.describe(time.time())} · {command.log}", "magenta")
        yield single_line(command.last_line, MUTED)
    for agent in overview.agents.get(entry.id, ()):
        for message in overview.messages.get(agent.id, ()):
            yield single_line(f"Queued for {agent.id}: {message}", "cyan")
    if count := len(selection.comments):
        yield plain(f"» {count} comment{'s' * (count > 1)} not sent yet", "yellow")


def _attention_panel(selection: Selection, item: Attention, width: int) -> Panel:
    """What waits for a person, and the keys that deal with it."""
    keys = [key for key in all_keys() if key.requires and key.is_offered(selection)][:3]
    wording = by_key(item.task_id or "", item.agent_id, item.blocker_id)
    reason = plain(describe(item.facts, item.remedies, wording, gap="\n"))
    reason.highlight_regex(r"`[^`\n]+`", "magenta")
    return Panel(
        reason,
        title=Text(f"{ATTENTION.shape} Needs you: {item.kind.replace('_', ' ')}", "bold"),
        title_align="left",
        subtitle=Text("  ").join(Text.assemble((key.key, "bold"), f" {key.label}") for key in keys) or None,
        subtitle_align="right",
        border_style=ATTENTION.colour,
        width=min(width, MAX_WIDTH),
    )


def _texts(selection: Selection, entry: TaskEntry) -> Iterator[tuple[str, str]]:
    team = selection.team
    if (blocker := selection.blocker) and blocker is not entry:
        yield f"Blocker {blocker.id}", task_body(selection.overview, blocker)
    if not entry.is_open:  # what became of it matters more now than what it asked for
        summary = read_summary(team, entry)
        yield from (("", summary.lead_summary), ("", summary.body))
    is_first = entry.is_open and not (blocker and blocker is not entry)
    yield "" if is_first else "Task", task_body(selection.overview, entry)
    role_id = selection.row.agent_id.partition("-")[2]
    yield from task_outputs(team, entry.id, first=role_id).items()
