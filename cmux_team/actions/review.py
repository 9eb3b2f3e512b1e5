"""Judging a task's work: approving it, sending it back with comments, following it up and reverting it."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec.structs import replace

from cmux_team.actions.control import check_length, if_stopped, open_question
from cmux_team.actions.table import Done, Offer, Subject, Target, action
from cmux_team.actions.tasks import create_task
from cmux_team.errors import TeamError
from cmux_team.model.agent_output import NOT_DONE_GATE
from cmux_team.model.events import (
    Approved,
    Event,
    MarkedRead,
    Rejected,
    Shown,
    after_last,
    of_kind,
    pending_rejections,
)
from cmux_team.model.graph import dependants_of, reachable
from cmux_team.model.parts import delivered_work
from cmux_team.model.permissions import Caller, Permission
from cmux_team.model.run import Phase, Run
from cmux_team.model.task import (
    IN_PARTS,
    MAX_TITLE,
    Premade,
    Priority,
    Status,
    Task,
    TaskEntry,
    clean_title,
)
from cmux_team.model.text import list_some, one_line, printable
from cmux_team.remedies import Hint, Remedy
from cmux_team.store.holds import hold
from cmux_team.store.log import log
from cmux_team.store.runs import last_ended_run, read_run
from cmux_team.store.services import base_branch
from cmux_team.store.settings import live_settings
from cmux_team.store.task_store import TaskStore
from cmux_team.store.task_sync import edit_tasks, read_tasks
from cmux_team.store.team import Team
from cmux_team.system.git import Git
from cmux_team.views.diff import Comparison, find_comparison, old_paths, read_change
from cmux_team.views.reading import is_to_read

if TYPE_CHECKING:
    from cmux_team.store.overview import Overview

MAX_COMMENTS = 100
CONTEXT_LINES = 2
MAX_QUOTED_LINE = 300  # characters
# A follow-up quotes this many characters. Every request of its lead carries them, and it can ask for more.
MAX_QUOTED_TASK = 8_000
MAX_QUOTED_DIFF = 30_000

_COMMENT = re.compile(r"(?P<file>.+?):\s*(?P<removed>-?)(?P<line>\d{1,9})\s*:(?P<text>.*)", re.DOTALL)


class LineComment(NamedTuple):
    file: str  # from the top of the repository, as in the diff
    line: int  # from 1
    text: str
    is_on_old_side: bool = False  # `line` counts in the file before the change, as for a removed line
    version: str = ""  # of the diff that the person read; by default, the current one


# Work that waits for approval.


def _awaits_approval(subject: Subject) -> bool:
    return subject.run is not None and subject.run.phase is Phase.APPROVING


@action(
    "approve",
    Permission.ADMIN,
    Offer("Approve", "Read and approve a diff", Target.TASKS, _awaits_approval, key="a"),
)
def approve(team: Team, caller: Caller, task_ids: Sequence[str], *, revision: int | None = None) -> Done:
    """`revision` is the one that the person was shown."""
    lines = []
    with edit_tasks(team) as store:
        for run in [_run_to_judge(store, task_id, revision, as_shown=True) for task_id in task_ids]:
            assert run.candidate
            _refuse_if_rejected(store.history.events(run.id), run)
            change = (run.revision, run.candidate.change_id)
            rest = _file_rest(store, run, caller) if NOT_DONE_GATE in run.awaits_approval_of else ""
            store.record(Approved(*change, run.awaits_approval_of, rest, task_id=run.id, by=caller.name))
            draft = f" Draft {rest} has what is not done." if rest else ""
            lines.append(f"Task {run.id} is approved.{draft}")
    log(team, "task_approved", task=",".join(task_ids))
    return Done("\n".join(lines), if_stopped(team))


def _file_rest(store: TaskStore, run: Run, caller: Caller) -> str:
    """File what the work lacks as a draft, and return its id. A later approval files no second one."""
    assert run.candidate
    points, entry = run.candidate.not_done, store[run.id]
    for earlier in of_kind(store.history.events(run.id, kinds=(Approved,)), Approved):
        if earlier.rest and points in store.text(store[earlier.rest]):
            return earlier.rest
    task = Task(
        title=clean_title(f"Finish {run.id}: {run.task.title}", MAX_TITLE),
        priority=run.task.priority,
        depends_on=(run.id,),
        base_branch=run.task.base_branch,
        verify=run.task.verify,
        review=run.task.review,
        created_by=caller.name,
    )
    body = (
        f"Do what task {run.id} left undone. Its lead said that this is missing:\n\n{points}\n\n"
        f"## Task {run.id}: {run.task.title}\n\n{_quoted_task(store, entry)}\n"
    )
    rest, parent = store.add(task, body, Status.DRAFT, run.lead_id), store.entries.get(entry.parent)
    if parent and parent.status not in (Status.CLOSED, Status.DELETED):  # It is not done without the rest.
        rest.parent, parent.parts = parent.id, (*parent.parts, rest.id)
    return rest.id


@action(
    "reject",
    Permission.ADMIN,
    Offer("Reject", "Read and reject a diff", Target.TASKS, _awaits_approval, key="v"),
)
def reject(
    team: Team,
    caller: Caller,
    task_ids: Sequence[str],
    reason: str,
    *,
    revision: int | None = None,
    comments: Sequence[LineComment] = (),
) -> Done:
    """A reason holds for any revision. `comments` hold for the one shown, and need no other reason."""
    if comments:
        if len(task_ids) != 1:
            raise TeamError("Comments are about one task's change. Name only that task.")
        store = read_tasks(team)
        revision = _run_to_judge(store, task_ids[0], revision, as_shown=True).revision
        if (shown := _last_shown(store, task_ids[0])) and shown.revision == revision:
            comments = [each._replace(version=each.version or shown.version) for each in comments]
        reason = f"{reason}\n\n{quote_comments(team, task_ids[0], comments)}".strip()
    if not reason.strip():
        raise TeamError("A rejection needs a reason, since the lead acts on it. Say what should change.")
    check_length(reason, "rejection")
    with edit_tasks(team) as store:
        for run in [_run_to_judge(store, task_id, revision, as_shown=False) for task_id in task_ids]:
            assert run.candidate
            store.record(
                Rejected(run.revision, run.candidate.change_id, reason, task_id=run.id, by=caller.name)
            )
    log(team, "task_rejected", task=",".join(task_ids))
    return Done("\n".join(f"Task {each} is sent back to its lead." for each in task_ids), if_stopped(team))


def _run_to_judge(store: TaskStore, task_id: str, revision: int | None, *, as_shown: bool) -> Run:
    """The run must be at `revision`, or, with `as_shown`, at the one that `diff` last showed."""
    team, entry = store.team, store[task_id]
    run = read_run(team, task_id)
    if not (run and run.candidate and run.phase is Phase.APPROVING):
        facts = f"Task {task_id} is not waiting for approval: it is {run.phase if run else entry.status}."
        if entry.status is Status.CLOSED and entry.deliverable and entry.deliverable.sha:
            raise TeamError(facts, Remedy("Ask for changes", "follow_up", task_id))
        if question := open_question(store, task_id):
            raise TeamError(f"{facts} {question.facts}", *question.remedies)
        raise TeamError(facts, Remedy("See what waits", "status"))
    if as_shown and not revision and (shown := _last_shown(store, task_id)):
        revision = shown.revision
    if revision and revision != run.revision:
        raise TeamError(
            f"Task {task_id} has changed since you saw its diff.", Remedy("Look again", "diff", task_id)
        )
    return run


def _last_shown(store: TaskStore, task_id: str) -> Shown | None:
    """A rejection asks for a new revision, which must not be compared with one that was shown before it."""
    shown = of_kind(after_last(store.history.events(task_id, kinds=(Shown, Rejected)), Rejected), Shown)
    return shown[-1] if shown else None


def _refuse_if_rejected(events: Sequence[Event], run: Run) -> None:
    if rejections := pending_rejections(events):
        reason = one_line(rejections[-1].reason, 200)
        raise TeamError(f"Task {run.id} was rejected, and goes back to its lead first: {reason}")


# Comments on lines.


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
    versions = {comment.version for comment in comments} - {"", comparison.version}
    earlier = {each: _ChangedFiles(team, task_id, Comparison.of_version(each)) for each in versions}
    current = _ChangedFiles(team, task_id, comparison)
    return "\n\n".join(earlier.get(each.version, current).quote(each, current) for each in comments)


class _ChangedFiles:
    def __init__(self, team: Team, task_id: str, comparison: Comparison) -> None:
        self._git, self._task_id, self._comparison = Git(team.repository), task_id, comparison
        self._changes = {change.path: change for change in self._git.changes(comparison.old, comparison.new)}
        self._old_paths = old_paths(team, comparison)

    def quote(self, comment: LineComment, current: "_ChangedFiles") -> str:
        path = self._find_path(comment.file)
        if not comment.text.strip():
            raise TeamError(f"The comment on {path}:{comment.line} is empty. Say what should change.")
        is_old = comment.is_on_old_side or self._changes[path].status == "D"
        if is_old:
            path = self._old_paths.get(path, path)
        lines = self._read_lines(path, is_old=is_old)
        when = " before the change" if is_old else ""
        if not 1 <= comment.line <= len(lines):
            raise TeamError(
                f"{path} has no line {comment.line}{when}: it has {len(lines)}.",
                Remedy("See the change", "diff", self._task_id),
            )
        excerpt = _excerpt(lines, comment.line)
        if current is not self and excerpt != _excerpt(
            current._read_lines(path, is_old=is_old), comment.line
        ):
            when += ", as it was when it was read. The file has changed since, so look for this code"
        return f"{printable(path)}:{comment.line}{when}\n\n```\n{excerpt}\n```\n\n{comment.text.strip()}"

    def _find_path(self, given: str) -> str:
        for path in (given, re.sub(r"^(\.|a|b)/", "", given)):  # a diff puts `a/` and `b/` in front
            if path in self._changes:
                return path
        changed = list_some(list(self._changes), 10) or "nothing"
        raise TeamError(f"Task {self._task_id} did not change {given!r}. It changed {changed}.")

    def _read_lines(self, path: str, *, is_old: bool) -> list[str]:
        side = self._comparison.old if is_old else self._comparison.new
        blob = self._git.run("cat-file", "blob", f"{side}:{path}")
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


# Landed work.


def _has_landed(subject: Subject) -> bool:
    work = subject.entry.deliverable if subject.entry and subject.status is Status.CLOSED else None
    return work is not None and work.kind == "merged" and bool(work.sha)


def _is_to_read(subject: Subject) -> bool:
    return subject.entry is not None and is_to_read(subject.entry)


@action(
    "mark_read",
    Permission.ADMIN,  # an agent must not take its own work off the list
    Offer("Mark as read", "Mark finished work as read", Target.TASKS, _is_to_read, key="M"),
)
def mark_read(team: Team, caller: Caller, task_ids: Sequence[str]) -> Done:
    """Take finished tasks off the list of those to read. Their flags and evidence stay."""
    with edit_tasks(team) as store:
        entries = [store[task_id] for task_id in task_ids]
        for entry in entries:
            if entry.status is not Status.CLOSED:
                raise TeamError(
                    f"Task {entry.id} is {entry.status}. Only closed tasks can be marked as read."
                )
            if not entry.is_read:
                entry.is_read = True
                store.record(MarkedRead(task_id=entry.id, by=caller.name))
    return Done("\n".join(f"Task {task_id} is marked as read." for task_id in task_ids), tasks=entries)


@action("follow_up", None, Offer("Follow up", "Follow up on landed work", Target.TASK, _has_landed, key="f"))
def create_follow_up(
    team: Team,
    caller: Caller,
    /,
    follows: str,
    comments: Sequence[LineComment] = (),
    *,
    body: str = "",
    **fields: Any,
) -> Done:
    """Files a task whose lead gets the earlier task, its diff and the comments.

    `fields` are those of `create_task`, but `title` may be left out.
    """
    earlier = read_tasks(team)[follows]
    _require_landed(earlier)
    if not (comments or body.strip() or fields.get("title")):
        raise TeamError("Say what the follow-up should do, in a comment, a title or a body.")
    parts = [body.strip()]
    if comments:
        parts += [f"## Comments on task {earlier.id}", quote_comments(team, earlier.id, comments)]
    parts += [
        f"## This follows task {earlier.id}: {earlier.task.title}",
        _quoted_task(read_tasks(team), earlier),
    ]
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
    if entry.deliverable == IN_PARTS:
        raise TeamError(
            f"Task {entry.id} was done in parts. Follow up on one of them: {list_some(entry.parts)}."
        )
    if entry.status is Status.ASSIGNED:
        raise TeamError(
            f"Task {entry.id} has not landed yet.",
            Remedy("If it waits for approval, send it back", "reject", entry.id, "--comment ..."),
            Remedy("Otherwise file a task that depends on it,", "create", flags=f"--depends-on {entry.id}"),
        )
    raise TeamError(
        f"Task {entry.id} is {entry.status} and has landed nothing, so there is nothing to follow up."
    )


def _quoted_task(store: TaskStore, entry: TaskEntry) -> str:
    text = _cut(store.file(entry).body.strip(), MAX_QUOTED_TASK, f"cmux-team show-task {entry.id}")
    return "\n".join(f"> {line}".rstrip() for line in text.splitlines())


def _quoted_diff(team: Team, entry: TaskEntry) -> str:
    patch = read_change(team, entry.id).patch
    patch = printable(_cut(patch, MAX_QUOTED_DIFF, f"cmux-team diff {entry.id}"))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", patch))])
    return f"{fence}diff\n{patch.rstrip()}\n{fence}"


def _cut(text: str, limit: int, command: str) -> str:
    return text if len(text) <= limit else f"{text[:limit]}\n[cut; `{command}` shows all of it]"


def _revert_warnings(overview: "Overview", task_id: str) -> list[str]:
    return _dependants_warnings(overview.store, task_id)


@action(
    "revert",
    Permission.ADMIN,  # a plain revert has no lines of its own for a gate to judge
    Offer(
        "Revert",
        "Revert landed work",
        Target.TASK,
        lambda subject: _has_landed(subject) or bool(subject.entry and subject.entry.deliverable == IN_PARTS),
        key="u",
        confirm="A new task undoes it with one commit, which goes through the gates.",
        warnings=_revert_warnings,
    ),
)
def revert_task(team: Team, caller: Caller, task_id: str) -> Done:
    """File a task whose work is the revert. Asked again while that task is open, it returns the same one.

    For a task that was split, there is one for each part, and the part that landed last is reverted first.
    """
    reverts: list[TaskEntry] = []
    with edit_tasks(team) as store:
        for landed in _work_to_revert(store, store[task_id]):
            after = tuple(entry.id for entry in reverts[-1:])
            reverts.append(_earlier_revert(store, landed.id) or _add_revert(store, landed, after))
    ids = list_some([entry.id for entry in reverts])
    log(team, "revert_filed", task=ids, reverts=task_id)
    hints = [Hint(f"Warning: {warning}") for warning in _dependants_warnings(store, task_id)]
    return Done(f"Task {ids} reverts task {task_id}.", hints + if_stopped(team), reverts, show=reverts[0].id)


def _work_to_revert(store: TaskStore, entry: TaskEntry) -> list[TaskEntry]:
    if not (work := delivered_work(entry.parts, store.entries)):
        return [entry]
    if entry.is_open:
        raise TeamError(f"Task {entry.id} is still open.", Remedy("End it first,", "abort", entry.id))
    if not (left := [each for each in reversed(work) if not each.reverted_by]):
        reverts = list_some([each.reverted_by for each in work], 50)
        raise TeamError(
            f"Task {entry.id} was reverted already. To bring its work back, revert task {reverts}."
        )
    return left


def _earlier_revert(store: TaskStore, task_id: str) -> TaskEntry | None:
    if other := store[task_id].reverted_by:
        raise TeamError(
            f"Task {task_id} was reverted already, by task {other}.",
            Remedy("Bring its work back", "revert", other),
        )
    reverts = (
        entry for entry in store.entries.values() if entry.premade and entry.premade.reverts == task_id
    )
    return next((entry for entry in reverts if entry.is_open), None)


def _add_revert(store: TaskStore, landed: TaskEntry, after: tuple[str, ...]) -> TaskEntry:
    """The revert is a child of the landed commit. Merging the base into it then keeps all later work."""
    git, work = Git(store.team.repository), landed.deliverable
    if not work or work.kind not in ("merged", "pr") or not work.sha:
        raise TeamError(f"Task {landed.id} has not landed, so there is nothing to revert.")
    base = work.branch if work.kind == "merged" else _base_of(store.team, landed)
    is_on_base = git.resolve(f"{work.sha}^{{commit}}") and git.branch_sha(base)
    if not (is_on_base and git.contains(f"refs/heads/{base}", work.sha)):
        raise TeamError(
            f"The commit of task {landed.id}, {work.sha[:9]}, is not on {base}. "
            "If the history was rewritten, find the new commit with `git log`, and use `git revert`."
        )
    title = f'Revert "{one_line(landed.task.title, MAX_TITLE - 10)}"'
    commit = git("commit-tree", "--no-gpg-sign", "-p", work.sha, f"{work.sha}^^{{tree}}", stdin=title)
    body = (
        f"Undo task {landed.id}, which landed as commit {work.sha}. This task's branch starts with that "
        f"revert. Keep the work of all later tasks. `cmux-team diff {landed.id}` shows what is to go.\n"
        "The task's own change, which a review is shown, is what differs from git's own revert.\n"
    )
    task = Task(title=title, priority=Priority.HIGH, depends_on=after, base_branch=base, created_by="person")
    entry = store.add(task, body, Status.READY)
    hold(store.team, entry.id, commit)
    entry.premade = Premade(commit, reverts=landed.id)
    return entry


def _base_of(team: Team, entry: TaskEntry) -> str:
    if run := last_ended_run(team, entry.id):
        return run.base
    return entry.task.base_branch or base_branch(team, live_settings(team).settings)


def _dependants_warnings(store: TaskStore, task_id: str) -> list[str]:
    dependants = _dependants(store, task_id)
    landed = [entry.id for entry in dependants if entry.deliverable and entry.deliverable.sha]
    waiting = [entry.id for entry in dependants if entry.is_open]
    warnings = []
    if landed:
        warnings.append(f"These landed tasks depend on task {task_id}, and stay: {list_some(landed, 20)}.")
    if waiting:
        warnings.append(f"These open tasks depend on it, and will run without it: {list_some(waiting, 20)}.")
    return warnings


def _dependants(store: TaskStore, task_id: str) -> list[TaskEntry]:
    """Every task that depends on this one, directly or not."""
    direct = dependants_of(replace(entry.task, depends_on=entry.needs) for entry in store.entries.values())
    found = set(reachable([task_id], lambda each: direct.get(each, ())))
    return [store[each] for each in sorted(found - {task_id}, key=int)]
