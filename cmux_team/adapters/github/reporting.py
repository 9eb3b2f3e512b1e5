"""Tells an issue of its task's blockers and its end, and brings the answers back."""

from cmux_team.adapters.github.comments import add_comment, from_writers
from cmux_team.adapters.github.idempotency import mark
from cmux_team.adapters.github.issues import close_issue, comments_on, issue_at
from cmux_team.adapters.github.session import Session
from cmux_team.model.task import NOTHING, Status, TaskEntry, TaskType
from cmux_team.prompts.messages import render_message
from cmux_team.store.github import edit_sync_state, read_sync_state
from cmux_team.store.log import log
from cmux_team.store.services import base_branch
from cmux_team.store.summaries import read_summary, summary_file
from cmux_team.store.task_files import read_task_file
from cmux_team.store.task_store import TaskStore
from cmux_team.store.task_sync import edit_tasks

MAX_ANSWER = 100_000


def open_questions(store: TaskStore) -> list[tuple[TaskEntry, str]]:
    """The open blockers of tasks that came from issues, each with the issue's URL."""
    return [
        (entry, parent.task.issue)
        for entry in store.entries.values()
        if entry.task.type is TaskType.BLOCKER and entry.status is Status.DRAFT
        if (parent := store.entries.get(entry.raised_in)) and parent.task.issue and parent.is_open
    ]


def finished(store: TaskStore) -> list[TaskEntry]:
    return [entry for entry in store.entries.values() if entry.task.issue and entry.status is Status.CLOSED]


def report_token(store: TaskStore) -> object:
    """Changes when there is something new to tell an issue."""
    return [blocker.id for blocker, _ in open_questions(store)], len(finished(store))


def ask(session: Session, blocker: TaskEntry, url: str) -> str:
    """Put a blocker on the issue or, once it is there, take the replies to it. Returns the news."""
    team, line = session.team, mark("blocker", blocker.id, blocker.task.created_at)
    with session.writing():
        if not (issue := issue_at(session, url)):
            return ""
        comments = comments_on(session, issue)
        asked = next((place for place, comment in enumerate(comments) if comment.bears(line)), None)
        if asked is None:
            body = read_task_file(team, blocker.file).body
            text = render_message(team, "github", "blocker", text=body, title=blocker.task.title)
            add_comment(session, issue.id, line, text)
            log(team, "github_asked", task=blocker.id, issue=url)
            return f"Asked blocker {blocker.id} on {url}."
    if not (replies := from_writers(session, comments[asked + 1 :])):
        return ""
    with edit_tasks(team) as store:
        if (entry := store[blocker.id]).status is not Status.DRAFT:
            return ""
        entry.move(Status.CLOSED, "\n\n".join(map(str, replies))[:MAX_ANSWER])
        entry.closed_by, entry.deliverable = "github", NOTHING
    log(team, "task_closed", task=blocker.id, by="github")
    return f"Blocker {blocker.id} has its answer from {url}."


def settle(session: Session, entry: TaskEntry, tips: dict[str, str | None]) -> str:
    """Tell a closed task's issue, once the work is on the remote. `tips` saves fetching a base twice."""
    has_work = bool(entry.deliverable and entry.deliverable.sha)
    if has_work and not _has_arrived(session, entry, tips):
        return ""
    has_run = summary_file(session.team, entry.id).exists()
    news = _conclude(session, entry, close=has_work) if has_work or has_run else ""
    with edit_sync_state(session.team) as ledger:
        ledger.settled.add(entry.id)
        ledger.unpushed.pop(entry.id, None)
    return news


def _has_arrived(session: Session, entry: TaskEntry, tips: dict[str, str | None]) -> bool:
    team, work = session.team, entry.deliverable
    assert work
    if work.kind == "pr":
        return True
    has_landed = work.kind == "merged"
    base = work.branch if has_landed else entry.task.base_branch or base_branch(team, session.settings)
    if base not in tips:
        tips[base] = session.remote.fetch(base)
    if read_sync_state(team).unpushed.get(entry.id) == (tip := tips[base] or ""):
        return False
    if session.remote.has(tip, work.sha, since=f"{work.sha}^" if has_landed else ""):
        return True
    with edit_sync_state(team) as ledger:
        ledger.unpushed[entry.id] = tip
    return False


def _conclude(session: Session, entry: TaskEntry, *, close: bool) -> str:
    line, url, done = mark("summary", entry.id, entry.task.created_at), entry.task.issue, []
    with session.writing():
        if not (issue := issue_at(session, url)):
            log(session.team, "github_issue_gone", task=entry.id, issue=url)
            return f"Task {entry.id}: {url} is no issue of {session.repo}, so nothing was written."
        was_told = any(comment.bears(line) for comment in comments_on(session, issue))
        if not was_told:
            add_comment(session, issue.id, line, read_summary(session.team, entry))
            done.append("commented on")
        if close and issue.is_open and not (was_told and issue.state_reason == "REOPENED"):
            close_issue(session, issue)
            done.append("closed")
    if done:
        log(session.team, "github_told", task=entry.id, issue=url, did=" and ".join(done))
    return f"Task {entry.id}: {' and '.join(done)} {url}." if done else ""
