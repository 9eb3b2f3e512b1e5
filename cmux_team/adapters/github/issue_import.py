"""Creates one task for each issue, and withdraws a task whose issue is no longer wanted."""

from collections.abc import Sequence

from cmux_team.adapters.github.comments import from_writers
from cmux_team.adapters.github.issues import Issue, comments_on, issue_at, read_in_full
from cmux_team.adapters.github.session import Session
from cmux_team.model.task import MAX_TITLE, Status, Task, TaskEntry
from cmux_team.model.text import fenced, one_line
from cmux_team.prompts.messages import render_message
from cmux_team.store.github import archived_issues, edit_sync_state, read_sync_state
from cmux_team.store.log import log
from cmux_team.store.task_store import TaskStore
from cmux_team.store.task_sync import edit_tasks, read_tasks

MAX_QUOTED_COMMENTS = 100_000  # characters


def tasks_of(store: TaskStore, issues: Sequence[Issue]) -> dict[str, TaskEntry]:
    """The task of each issue that has one, in any status, by the issue's id."""
    by_url = {entry.task.issue.lower().rstrip("/"): entry for entry in store.entries.values()}
    task_ids = read_sync_state(store.team).tasks
    tasks = {}
    for issue in issues:
        # After the repository is renamed, the issue has a new URL but the same id and number.
        remembered = store.entries.get(task_ids.get(issue.id, ""))
        if entry := by_url.get(issue.url.lower()):
            tasks[issue.id] = entry
        elif remembered and remembered.task.issue.endswith(f"/{issue.number}"):
            tasks[issue.id] = remembered
    return tasks


def import_issues(session: Session, issues: Sequence[Issue]) -> list[TaskEntry]:
    """Create a ready task for each open issue that has never had one. Returns the new tasks."""
    team = session.team
    tasks = tasks_of(read_tasks(team), issues)
    without_task = {issue.id: issue for issue in issues if issue.is_open and issue.id not in tasks}
    deleted = archived_issues(team) if without_task else set()
    new_issues = read_in_full(session, [i for i in without_task.values() if i.url.lower() not in deleted])
    bodies = {issue.id: _task_body(session, issue) for issue in new_issues}  # no network under the lock

    created = []
    if new_issues:
        with edit_tasks(team) as store:
            tasks = tasks_of(store, issues)  # another sync may have created some by now
            for issue in new_issues:
                if issue.id in tasks:
                    continue
                entry = store.add(_task_for(issue), bodies[issue.id], Status.READY)
                tasks[issue.id] = entry
                created.append(entry)
                log(team, "task_created", task=entry.id, title=issue.title, issue=issue.url)
    with edit_sync_state(team) as state:
        state.tasks |= {issue_id: entry.id for issue_id, entry in tasks.items()}
    return created


def withdraw_tasks(session: Session, chosen: Sequence[Issue]) -> list[str]:
    """Keep a ready task from starting if its issue is no longer in `chosen`. Returns a message for each."""
    team = session.team
    store = read_tasks(team)
    chosen_tasks = {entry.id for entry in tasks_of(store, chosen).values()}
    no_longer_chosen = read_sync_state(team).chosen - chosen_tasks
    messages = []
    for task_id in sorted(no_longer_chosen & store.entries.keys()):
        if store[task_id].status is not Status.READY:
            continue
        issue = issue_at(session, store[task_id].task.issue)
        if issue and issue.is_open:
            status, reason = Status.DRAFT, "no longer chosen"
        else:
            status, reason = Status.ABORTED, "closed"
        with edit_tasks(team) as current:
            entry = current[task_id]
            if entry.status is Status.READY:  # it may have started during the call
                current.move(entry, status, f"Its issue is {reason} on GitHub.", by="github")
                log(team, f"task_{status}", task=task_id, journal=entry.journal)
                messages.append(f"Task {task_id} will not start: its issue is {reason}.")
    with edit_sync_state(team) as state:
        state.chosen = chosen_tasks
    return messages


def quote_issue(session: Session, issue: Issue) -> str:
    """The issue's text, and the comments of people with write access, quoted for a prompt."""
    text = fenced(f"{issue.title}\n\n{issue.body}")
    comments = from_writers(session, comments_on(session, issue))
    if not comments:
        return text
    latest = "\n\n".join(map(str, comments))[-MAX_QUOTED_COMMENTS:]
    return f"{text}\n\nComments by people with write access:\n\n{fenced(latest)}"


def _task_for(issue: Issue) -> Task:
    title = one_line(issue.title, MAX_TITLE) or f"Issue {issue.number}"
    return Task(title=title, created_by="github", issue=issue.url)


def _task_body(session: Session, issue: Issue) -> str:
    return render_message(session.team, "github", "issue", text=quote_issue(session, issue), url=issue.url)
