"""A task that goes on from landed work. Its lead gets that task, its diff and a person's comments."""

import re
from collections.abc import Sequence
from typing import Any

from cmux_team.api.comments import LineComment, quote_comments
from cmux_team.api.editing import EditResult, create_task
from cmux_team.errors import TeamError
from cmux_team.model.permissions import Caller
from cmux_team.model.task import MAX_TITLE, Status, TaskEntry, clean_title
from cmux_team.model.text import printable
from cmux_team.store.task_sync import read_tasks
from cmux_team.store.team import Team
from cmux_team.views.diff import read_change

# In characters. Every request of the lead carries them, and it can ask for the rest.
MAX_QUOTED_TASK = 8_000
MAX_QUOTED_DIFF = 30_000


def create_follow_up(
    team: Team,
    caller: Caller,
    /,
    follows: str,
    comments: Sequence[LineComment] = (),
    *,
    body: str = "",
    **fields: Any,
) -> EditResult:
    """`fields` are those of `create_task`, but `title` may be left out."""
    earlier = read_tasks(team)[follows]
    _require_landed(earlier)
    if not (comments or body.strip() or fields.get("title")):
        raise TeamError("Say what the follow-up should do, with --comment, --title or --body.")
    parts = [body.strip()]
    if comments:
        parts += [f"## Comments on task {earlier.id}", quote_comments(team, earlier.id, comments)]
    parts += [f"## This follows task {earlier.id}: {earlier.task.title}", _quoted_task(team, earlier)]
    parts += ["Its work is in your worktree already. It changed this:", _quoted_diff(team, earlier)]
    defaults: dict[str, Any] = {
        "title": clean_title(f"Follow up on {earlier.id}: {earlier.task.title}", MAX_TITLE),
        "base_branch": earlier.task.base_branch,
    }
    # A dependency brings the lead its summary, and its work too if that was left on a branch.
    fields["depends_on"] = tuple(dict.fromkeys([earlier.id, *fields.get("depends_on", ())]))
    return create_task(team, caller, body="\n\n".join(filter(None, parts)) + "\n", **defaults | fields)


def _require_landed(entry: TaskEntry) -> None:
    if entry.status is Status.CLOSED and entry.deliverable and entry.deliverable.sha:
        return
    if entry.status is Status.ASSIGNED:
        raise TeamError(
            f"Task {entry.id} has not landed yet. If it waits for approval, send it back with "
            f"`cmux-team approve-task {entry.id} --reject WHY --comment ...`. Otherwise use --depends-on."
        )
    raise TeamError(f"Task {entry.id} is {entry.status} and has landed nothing. Leave out --follows.")


def _quoted_task(team: Team, entry: TaskEntry) -> str:
    text = _cut(read_tasks(team).file(entry).body.strip(), MAX_QUOTED_TASK, f"cmux-team show-task {entry.id}")
    return "\n".join(f"> {line}".rstrip() for line in text.splitlines())


def _quoted_diff(team: Team, entry: TaskEntry) -> str:
    patch = read_change(team, entry.id).patch
    patch = printable(_cut(patch, MAX_QUOTED_DIFF, f"cmux-team diff {entry.id}"))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", patch))])
    return f"{fence}diff\n{patch.rstrip()}\n{fence}"


def _cut(text: str, limit: int, command: str) -> str:
    return text if len(text) <= limit else f"{text[:limit]}\n[cut; `{command}` shows all of it]"
