"""Posts a task's blockers and its summary on its issue, and reads the answers to the blockers."""

from cmux_team.adapters.github.comments import Comment, add_comment, from_writers, marker_for
from cmux_team.adapters.github.issues import close_issue, comments_on, issue_at
from cmux_team.adapters.github.session import Session
from cmux_team.model.task import Status, TaskEntry, TaskType
from cmux_team.prompts.messages import render_message
from cmux_team.store.github import edit_sync_state, read_sync_state
from cmux_team.store.log import log
from cmux_team.store.services import base_branch
from cmux_team.store.summaries import read_summary, summary_file
from cmux_team.store.task_store import TaskStore
from cmux_team.store.task_sync import edit_tasks, read_tasks
from cmux_team.store.team import Team

MAX_ANSWER = 100_000


def open_blockers(store: TaskStore) -> list[tuple[TaskEntry, str]]:
    """The open blockers of tasks that came from issues, each with the issue's URL."""
    blockers = []
    for entry in store.entries.values():
        if entry.task.type is TaskType.BLOCKER and entry.status is Status.DRAFT:
            parent = store.entries.get(entry.raised_in)
            if parent and parent.task.issue and parent.is_open:
                blockers.append((entry, parent.task.issue))
    return blockers


def closed_issue_tasks(store: TaskStore) -> list[TaskEntry]:
    return [entry for entry in store.entries.values() if entry.task.issue and entry.status is Status.CLOSED]


def report_token(store: TaskStore) -> object:
    """A change token: it changes when there is something new to post on an issue."""
    blocker_ids = [blocker.id for blocker, _ in open_blockers(store)]
    return blocker_ids, len(closed_issue_tasks(store))


def sync_blocker(session: Session, blocker: TaskEntry, url: str) -> str:
    """Post the blocker on the issue or, if it is there already, read the replies. Returns what was done."""
    team = session.team
    marker = marker_for("blocker", blocker.id, blocker.task.created_at)
    with session.writing():
        issue = issue_at(session, url)
        if not issue:
            return ""
        comments = comments_on(session, issue)
        posted = [index for index, comment in enumerate(comments) if comment.has_marker(marker)]
        if not posted:
            body = read_tasks(team).file(blocker).body
            text = render_message(team, "github", "blocker", text=body, title=blocker.task.title)
            add_comment(session, issue.id, marker, text)
            log(team, "github_asked", task=blocker.id, issue=url)
            return f"Asked blocker {blocker.id} on {url}."
    replies = from_writers(session, comments[posted[0] + 1 :])
    if replies and _close_blocker(team, blocker.id, replies):
        return f"Blocker {blocker.id} has its answer from {url}."
    return ""


def report_completion(session: Session, entry: TaskEntry, remote_tips: dict[str, str | None]) -> str:
    """Report on a closed task's issue, once the work is on the remote. Returns what was done.

    `remote_tips` caches the commit of each remote branch, so that one sync fetches a branch only once.
    """
    has_work = bool(entry.deliverable and entry.deliverable.sha)
    if has_work and not _is_on_remote(session, entry, remote_tips):
        return ""
    has_run = summary_file(session.team, entry.id).exists()
    message = _post_summary(session, entry, close=has_work) if has_work or has_run else ""
    with edit_sync_state(session.team) as state:
        state.reported.add(entry.id)
        state.unpushed.pop(entry.id, None)
    return message


def _close_blocker(team: Team, blocker_id: str, replies: list[Comment]) -> bool:
    """False if someone has answered it here in the meantime."""
    answer = "\n\n".join(map(str, replies))[:MAX_ANSWER]
    with edit_tasks(team) as store:
        entry = store[blocker_id]
        if entry.status is not Status.DRAFT:
            return False
        store.move(entry, Status.CLOSED, answer, by="github")
    log(team, "task_closed", task=blocker_id, by="github")
    return True


def _is_on_remote(session: Session, entry: TaskEntry, remote_tips: dict[str, str | None]) -> bool:
    team, work = session.team, entry.deliverable
    assert work
    if work.kind == "pr":
        return True
    if work.kind == "merged":
        base, since = work.branch, f"{work.sha}^"
    else:
        base, since = entry.task.base_branch or base_branch(team, session.settings), ""
    if base not in remote_tips:
        remote_tips[base] = session.remote.fetch(base)
    tip = remote_tips[base] or ""
    if read_sync_state(team).unpushed.get(entry.id) == tip:  # the remote has not moved since we last compared
        return False
    if session.remote.has(tip, work.sha, since=since):
        return True
    with edit_sync_state(team) as state:
        state.unpushed[entry.id] = tip
    return False


def _post_summary(session: Session, entry: TaskEntry, *, close: bool) -> str:
    url = entry.task.issue
    marker = marker_for("summary", entry.id, entry.task.created_at)
    actions = []
    with session.writing():
        issue = issue_at(session, url)
        if not issue:
            log(session.team, "github_issue_gone", task=entry.id, issue=url)
            return f"Task {entry.id}: {url} is not an issue of {session.repo}, so nothing was written."
        was_posted = any(comment.has_marker(marker) for comment in comments_on(session, issue))
        if not was_posted:
            add_comment(session, issue.id, marker, read_summary(session.team, entry).text)
            actions.append("commented on")
        was_reopened = was_posted and issue.state_reason == "REOPENED"
        if close and issue.is_open and not was_reopened:
            close_issue(session, issue)
            actions.append("closed")
    if not actions:
        return ""
    done = " and ".join(actions)
    log(session.team, "github_told", task=entry.id, issue=url, did=done)
    return f"Task {entry.id}: {done} {url}."
