"""One sync: issues become tasks, blockers are posted and answered, and finished work is reported."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from msgspec import Struct

from cmux_team.adapters.github.comments import Comment, add_comment, from_writers, marker_for
from cmux_team.adapters.github.issues import (
    Issue,
    close_issue,
    comments_on,
    issue_at,
    labelled,
    on_project,
    read_in_full,
)
from cmux_team.adapters.github.session import Session
from cmux_team.errors import TeamError, Unavailable
from cmux_team.model.parts import delivered_work
from cmux_team.model.task import MAX_TITLE, Deliverable, Status, Task, TaskEntry, TaskType
from cmux_team.model.text import fenced, one_line
from cmux_team.prompts.messages import render_message
from cmux_team.store.files import atomic_write
from cmux_team.store.github import archived_issues, edit_sync_state, read_sync_state
from cmux_team.store.log import log
from cmux_team.store.services import base_branch
from cmux_team.store.summaries import read_summary, summary_file
from cmux_team.store.task_store import TaskStore
from cmux_team.store.task_sync import edit_tasks, read_tasks
from cmux_team.store.team import Team

MAX_QUOTED_COMMENTS = 100_000  # characters

MAX_ANSWER = 100_000
REQUIREMENTS = "requirements.md"  # in the output folder of a Project's review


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


def unfinished_tasks(store: TaskStore, issues: Sequence[Issue]) -> list[TaskEntry]:
    """The tasks of the open issues that are open or have failed. A person has ended any other."""
    tasks = tasks_of(store, [issue for issue in issues if issue.is_open])
    return [entry for entry in tasks.values() if entry.is_open or entry.failed]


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


def write_requirements(session: Session, task_id: str, project: int) -> None:
    """Quote the Project's issues in a file, for the Reviewer of this task."""
    issues = read_in_full(session, on_project(session, project))
    sections = [
        f"## {issue.url} ({issue.state.lower()})\n\n{quote_issue(session, issue)}\n"
        for issue in issues
        if issue.state_reason != "NOT_PLANNED"
    ]
    atomic_write(session.team.output(task_id) / REQUIREMENTS, "\n".join(sections))


def _task_for(issue: Issue) -> Task:
    title = one_line(issue.title, MAX_TITLE) or f"Issue {issue.number}"
    return Task(title=title, created_by="github", issue=issue.url)


def _task_body(session: Session, issue: Issue) -> str:
    return render_message(session.team, "github", "issue", text=quote_issue(session, issue), url=issue.url)


def open_blockers(store: TaskStore) -> list[tuple[TaskEntry, str]]:
    """The open blockers of tasks that came from issues, each with the issue's URL."""
    blockers = []
    for entry in store.entries.values():
        if entry.task.type is TaskType.BLOCKER and entry.status is Status.DRAFT:
            asker = store.entries.get(entry.raised_in)
            while asker and asker.is_open and not asker.task.issue:  # A part asks on its parent's issue.
                asker = store.entries.get(asker.parent)
            if asker and asker.is_open:
                blockers.append((entry, asker.task.issue))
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


def report_completion(
    session: Session, store: TaskStore, entry: TaskEntry, remote_tips: dict[str, str | None]
) -> str:
    """Report on a closed task's issue, once the work is on the remote. Returns what was done.

    `remote_tips` caches the commit of each remote branch, so that one sync fetches a branch only once.
    """
    works = [each.deliverable for each in delivered_work([entry.id], store.entries) if each.deliverable]
    has_work = bool(works)
    if not all(_is_on_remote(session, entry, work, remote_tips) for work in works):
        return ""
    has_run = summary_file(session.team, entry.id).exists()
    is_done = has_work and entry.id not in store.unfinished_ids()
    message = _post_summary(session, entry, close=is_done) if has_work or has_run else ""
    with edit_sync_state(session.team) as state:
        state.reported.add(entry.id)
        state.unpushed.pop(entry.id, None)
    return message


def _close_blocker(team: Team, blocker_id: str, replies: list[Comment]) -> bool:
    """Close the blocker with this answer. Return False if someone has answered it here in the meantime."""
    answer = "\n\n".join(map(str, replies))[:MAX_ANSWER]
    with edit_tasks(team) as store:
        entry = store[blocker_id]
        if entry.status is not Status.DRAFT:
            return False
        store.move(entry, Status.CLOSED, answer, by="github")
    log(team, "task_closed", task=blocker_id, by="github")
    return True


def _is_on_remote(
    session: Session, entry: TaskEntry, work: Deliverable, remote_tips: dict[str, str | None]
) -> bool:
    team = session.team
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


class SyncResult(Struct):
    """The result of a sync. `github sync --json` prints these fields."""

    created: list[str] = []  # task ids
    news: list[str] = []  # a message for each thing that was done
    unpushed: list[str] = []  # the closed tasks whose issues wait for the work to reach the remote
    problems: list[str] = []

    @contextmanager
    def collect_errors(self, subject: str = "") -> Iterator[None]:
        """Record an error and go on, so that one locked issue or missing Project does not stop the rest."""
        try:
            yield
        except Unavailable:
            raise
        except TeamError as error:
            self.problems.append(f"{subject}{error}")


SyncStep = Callable[[Session, SyncResult], None]


def sync(session: Session, *steps: SyncStep) -> SyncResult:
    """Sync once. It is safe to run twice at the same time, and to kill at any point."""
    synced = SyncResult()
    try:
        for step in steps:
            with synced.collect_errors():
                step(session, synced)
    except Unavailable as error:
        synced.problems.insert(0, str(error))
    synced.problems += dict.fromkeys(session.forbidden)
    synced.news = list(filter(None, synced.news))
    return synced


def sync_issues(session: Session, synced: SyncResult) -> None:
    settings = session.settings.github
    if not settings or not (settings.label or settings.project):
        return
    issues = on_project(session, settings.project) if settings.project else []
    issues += labelled(session, settings.label) if settings.label else []
    chosen = [issue for issue in issues if issue.is_open]
    for entry in import_issues(session, chosen):
        synced.created.append(entry.id)
        synced.news.append(f"Task {entry.id}: {entry.task.title} ({entry.task.issue})")
    synced.news += withdraw_tasks(session, chosen)


def sync_reports(session: Session, synced: SyncResult) -> None:
    store = read_tasks(session.team)
    reported = read_sync_state(session.team).reported
    for blocker, url in open_blockers(store):
        with synced.collect_errors(f"{url}: "):
            synced.news.append(sync_blocker(session, blocker, url))
    remote_tips: dict[str, str | None] = {}
    for entry in closed_issue_tasks(store):
        if entry.id not in reported:
            with synced.collect_errors(f"{entry.task.issue}: "):
                synced.news.append(report_completion(session, store, entry, remote_tips))
    unpushed = read_sync_state(session.team).unpushed
    synced.unpushed = sorted(entry.id for entry in closed_issue_tasks(store) if entry.id in unpushed)
