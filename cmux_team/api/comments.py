"""Comments on lines of a task's change, and the text that carries them to a lead with their code."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from cmux_team.errors import TeamError
from cmux_team.model.text import list_some, one_line, printable
from cmux_team.store.team import Team
from cmux_team.system.git import Git
from cmux_team.views.diff import Comparison, find_comparison

MAX_COMMENTS = 100
CONTEXT_LINES = 2
MAX_QUOTED_LINE = 300  # characters

_COMMENT = re.compile(r"(?P<file>.+?):\s*(?P<removed>-?)(?P<line>\d{1,9})\s*:(?P<text>.*)", re.DOTALL)


class LineComment(NamedTuple):
    file: str  # from the top of the repository, as in the diff
    line: int  # from 1
    text: str
    is_on_old_side: bool = False  # `line` counts in the file before the change, as for a removed line


def parse_comment(given: str) -> LineComment:
    """Reads `FILE:LINE:TEXT`. `FILE:-LINE:TEXT` names a line of the file as it was before the change."""
    if not (parts := _COMMENT.fullmatch(given.strip())):
        raise TeamError(
            f"{one_line(given, 80)!r} is not a comment. Write FILE:LINE:TEXT, as in `app.py:12:Rename this`."
        )
    return LineComment(parts["file"], int(parts["line"]), parts["text"].strip(), bool(parts["removed"]))


def quote_comments(team: Team, task_id: str, comments: Sequence[LineComment]) -> str:
    """Markdown with each comment below the code that it points at. The task may be running or have ended.

    A comment may be on any line of a file that the task changed. Any other is an error.
    """
    if not comments:
        return ""
    if len(comments) > MAX_COMMENTS:
        raise TeamError(f"You may give {MAX_COMMENTS} comments at once. Put the rest in the reason.")
    if not (comparison := find_comparison(team, task_id)):
        raise TeamError(f"Task {task_id} has changed nothing, so there is no line to comment on.")
    change = _ChangedFiles(Git(team.repository), task_id, comparison)
    return "\n\n".join(change.quote(comment) for comment in comments)


class _ChangedFiles:
    def __init__(self, git: Git, task_id: str, comparison: Comparison) -> None:
        self._git, self._task_id = git, task_id
        self._changes = {change.path: change for change in git.changes(comparison.old, comparison.new)}

    def quote(self, comment: LineComment) -> str:
        path = self._find_path(comment.file)
        if not comment.text.strip():
            raise TeamError(f"The comment on {path}:{comment.line} is empty. Say what should change.")
        is_old = comment.is_on_old_side or self._changes[path].status == "D"
        lines = self._read_lines(path, is_old=is_old)
        when = " before the change" if is_old else ""
        if not 1 <= comment.line <= len(lines):
            raise TeamError(
                f"{path} has no line {comment.line}{when}: it has {len(lines)}. "
                f"See `cmux-team diff {self._task_id}`."
            )
        place = f"{printable(path)}:{comment.line}{when}"
        return f"{place}\n\n```\n{_excerpt(lines, comment.line)}\n```\n\n{comment.text.strip()}"

    def _find_path(self, given: str) -> str:
        for path in (given, re.sub(r"^(\.|a|b)/", "", given)):  # a diff puts `a/` and `b/` in front
            if path in self._changes:
                return path
        changed = list_some(list(self._changes), 10) or "nothing"
        raise TeamError(f"Task {self._task_id} did not change {given!r}. It changed {changed}.")

    def _read_lines(self, path: str, *, is_old: bool) -> list[str]:
        change = self._changes[path]
        blob = self._git.run("cat-file", "blob", change.old_sha if is_old else change.new_sha)
        if "\0" in blob.out:
            raise TeamError(f"{path} is not text, so it has no lines. Name it in the reason instead.")
        # There is no blob for a submodule, or for the old side of a new file.
        return blob.out.removesuffix("\n").split("\n") if blob.ok and blob.out else []


def _excerpt(lines: list[str], target: int) -> str:
    """Each line begins with its number, so that none can close the code block."""
    first, last = max(1, target - CONTEXT_LINES), min(len(lines), target + CONTEXT_LINES)
    quoted = []
    for number in range(first, last + 1):
        marker = ">" if number == target else " "
        code = printable(lines[number - 1].rstrip()[:MAX_QUOTED_LINE])
        quoted.append(f"{marker} {number:>{len(str(last))}} | {code}".rstrip())
    return "\n".join(quoted)
