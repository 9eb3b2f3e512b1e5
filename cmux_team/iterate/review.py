"""Has a read-only Reviewer compare the code with a Project, and files an issue for each gap."""

from collections.abc import Sequence

from cmux_team.adapters.github.issues import FiledGap, Issue, file_gaps, on_project, read_gaps, read_in_full
from cmux_team.adapters.github.session import Session
from cmux_team.adapters.github.sync import quote_issue, tasks_of
from cmux_team.errors import TeamError
from cmux_team.iterate.progress import ProgressWatcher, connect
from cmux_team.model.agent_output import Verdict, read_verdict
from cmux_team.model.task import Status, Task, TaskEntry
from cmux_team.prompts.messages import render_message
from cmux_team.store.files import atomic_write
from cmux_team.store.github import edit_sync_state, read_sync_state
from cmux_team.store.log import log
from cmux_team.store.runs import AgentFiles
from cmux_team.store.services import base_branch
from cmux_team.store.summaries import read_output
from cmux_team.store.task_store import TaskStore
from cmux_team.store.task_sync import edit_tasks, read_tasks

MAX_GAPS = 50
REQUIREMENTS = "requirements.md"


def review_project(watcher: ProgressWatcher, project: int) -> list[FiledGap]:
    """Returns the gaps: none if the Reviewer approved. An interrupted review is resumed, not repeated."""
    team, caller = watcher.team, watcher.caller
    session = connect(team, caller)
    issues = on_project(session, project)
    if not issues:
        raise TeamError(f"Project {project} has no issue of {session.repo}. Add the requirements to it.")
    entry = _unfinished_review(read_tasks(team), project, issues) or _create_review_task(
        session, project, issues
    )
    watcher.notify(f"Task {entry.id} reviews Project {project}.")
    if failed := watcher.follow([entry.id]).failed:
        raise TeamError(f"The review did not finish. {failed[entry.id]}")
    path = AgentFiles(team, f"{entry.id}-reviewer").output
    gaps = read_gaps(output := read_output(path))
    if len(gaps) > MAX_GAPS:
        watcher.notify(f"Only the first {MAX_GAPS} of {len(gaps)} gaps are filed. The rest are in {path}.")
    filed = file_gaps(connect(team, caller), project, gaps[:MAX_GAPS]) if gaps else []
    with edit_sync_state(team) as sync_state:
        sync_state.reported.add(entry.id)
    if not gaps and read_verdict(output) is not Verdict.APPROVED:
        raise TeamError(f"The Reviewer neither approved nor named a gap. Read {path}, and run this again.")
    return filed


def _author(project: int) -> str:
    return f"review --project {project}"


def _unfinished_review(store: TaskStore, project: int, issues: Sequence[Issue]) -> TaskEntry | None:
    """The latest review, unless its gaps are already filed or more work was done after it was created."""
    reviews = [entry for entry in store.listed() if entry.task.created_by == _author(project)]
    if not reviews or reviews[-1].id in read_sync_state(store.team).reported:
        return None
    latest = reviews[-1]
    is_stale = any(entry.closed_at > latest.task.created_at for entry in tasks_of(store, issues).values())
    return None if is_stale or latest.status in (Status.DRAFT, Status.ABORTED) else latest


def _create_review_task(session: Session, project: int, issues: Sequence[Issue]) -> TaskEntry:
    team = session.team
    wanted = [issue for issue in read_in_full(session, issues) if issue.state_reason != "NOT_PLANNED"]
    sections = [
        f"## {issue.url} ({issue.state.lower()})\n\n{quote_issue(session, issue)}\n" for issue in wanted
    ]
    task = Task(
        title=f"Review Project {project}",
        role="reviewer",
        read_only=True,
        depends_on=_not_in_base(session, issues),
        created_by=_author(project),
    )
    body = render_message(team, "review", "project", project=project, requirements=REQUIREMENTS)
    with edit_tasks(team) as store:  # under the lock, so that it cannot start before its file is there
        entry = store.add(task, body, Status.READY)
        atomic_write(team.output(entry.id) / REQUIREMENTS, "\n".join(sections))
    log(team, "task_created", task=entry.id, title=task.title)
    return entry


def _not_in_base(session: Session, issues: Sequence[Issue]) -> tuple[str, ...]:
    """Tasks whose work is not in the local base yet. The review depends on them, so that it sees it."""
    team = session.team
    elsewhere = {
        entry.id: work.sha
        for entry in tasks_of(read_tasks(team), issues).values()
        if entry.status is Status.CLOSED and (work := entry.deliverable) and work.kind in ("branch", "pr")
    }
    tip = session.remote.git.branch_sha(base_branch(team, session.settings)) if elsewhere else None
    return tuple(task_id for task_id, sha in elsewhere.items() if not session.remote.has(tip, sha))
