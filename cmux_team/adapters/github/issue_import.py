"""Gives each issue its one task, and holds back a task whose issue is no longer wanted."""

from collections.abc import Sequence

from cmux_team.adapters.github.comments import from_writers
from cmux_team.adapters.github.idempotency import fenced
from cmux_team.adapters.github.issues import Issue, comments_on, issue_at, read_whole
from cmux_team.adapters.github.session import Session
from cmux_team.model.task import MAX_TITLE, Status, Task, TaskEntry
from cmux_team.model.text import one_line
from cmux_team.prompts.messages import render_message
from cmux_team.store.github import archived_issues, edit_sync_state, read_sync_state
from cmux_team.store.log import log
from cmux_team.store.task_store import TaskStore
from cmux_team.store.task_sync import edit_tasks, read_tasks

QUOTED_COMMENTS = 100_000


def tasks_of(store: TaskStore, issues: Sequence[Issue]) -> dict[str, TaskEntry]:
    """By the issue's id, for those that have a task, whatever has become of it."""
    by_url = {entry.task.issue.lower().rstrip("/"): entry for entry in store.entries.values()}
    known, found = read_sync_state(store.team).tasks, {}
    for issue in issues:
        renamed = store.entries.get(known.get(issue.id, ""))
        if entry := by_url.get(issue.url.lower()):
            found[issue.id] = entry
        elif renamed and renamed.task.issue.endswith(f"/{issue.number}"):
            found[issue.id] = renamed
    return found


def adopt(session: Session, issues: Sequence[Issue]) -> list[TaskEntry]:
    """Make a ready task of each open issue that has never had one. Returns the new tasks."""
    team, added = session.team, []
    had = tasks_of(read_tasks(team), issues)
    new = {issue.id: issue for issue in issues if issue.is_open and issue.id not in had}
    deleted = archived_issues(team) if new else set()
    whole = read_whole(session, [issue for issue in new.values() if issue.url.lower() not in deleted])
    bodies = {issue.id: _task_body(session, issue) for issue in whole}
    if whole:
        with edit_tasks(team) as store:
            had = tasks_of(store, issues)  # another sync may have got there first
            for issue in (issue for issue in whole if issue.id not in had):
                had[issue.id] = store.add(_task(issue), bodies[issue.id], Status.READY)
                added.append(had[issue.id])
                log(team, "task_created", task=added[-1].id, title=issue.title, issue=issue.url)
    with edit_sync_state(team) as ledger:
        ledger.tasks |= {issue_id: entry.id for issue_id, entry in had.items()}
    return added


def let_go(session: Session, chosen: Sequence[Issue]) -> list[str]:
    """Deal with the unstarted tasks whose issues have left the list since the last sync."""
    team, store, news = session.team, read_tasks(session.team), []
    listed = {entry.id for entry in tasks_of(store, chosen).values()}
    for task_id in sorted((read_sync_state(team).chosen - listed) & store.entries.keys()):
        if store[task_id].status is not Status.READY:
            continue
        issue = issue_at(session, store[task_id].task.issue)
        status, why = (
            (Status.DRAFT, "no longer chosen") if issue and issue.is_open else (Status.ABORTED, "closed")
        )
        with edit_tasks(team) as fresh:
            if fresh[task_id].status is Status.READY:
                fresh[task_id].move(status, f"Its issue is {why} on GitHub.")
                log(team, f"task_{status}", task=task_id, journal=fresh[task_id].journal)
                news.append(f"Task {task_id} will not start: its issue is {why}.")
    with edit_sync_state(team) as ledger:
        ledger.chosen = listed
    return news


def describe(session: Session, issue: Issue) -> str:
    """A whole issue's text and its writers' comments, as quoted material."""
    said = "\n\n".join(map(str, from_writers(session, comments_on(session, issue))))
    comments = (
        f"\n\nComments by people with write access:\n\n{fenced(said[-QUOTED_COMMENTS:])}" if said else ""
    )
    return fenced(f"{issue.title}\n\n{issue.body}") + comments


def _task(issue: Issue) -> Task:
    """The file says `ready` too, so that it starts even if a kill comes before the board is saved."""
    title = one_line(issue.title, MAX_TITLE) or f"Issue {issue.number}"
    return Task(title=title, created_by="github", status=Status.READY, issue=issue.url)


def _task_body(session: Session, issue: Issue) -> str:
    return render_message(session.team, "github", "issue", text=describe(session, issue), url=issue.url)
