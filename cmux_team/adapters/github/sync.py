"""One sync: issues become tasks, blockers are posted and answered, and finished work is reported."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from msgspec import Struct

from cmux_team.adapters.github.issue_import import import_issues, withdraw_tasks
from cmux_team.adapters.github.issues import labelled, on_project
from cmux_team.adapters.github.reporting import (
    closed_issue_tasks,
    open_blockers,
    report_completion,
    sync_blocker,
)
from cmux_team.adapters.github.session import Session
from cmux_team.errors import TeamError, Unavailable
from cmux_team.store.github import read_sync_state
from cmux_team.store.task_sync import read_tasks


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
    """Safe to run twice at once, and to kill at any point."""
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
                synced.news.append(report_completion(session, entry, remote_tips))
    unpushed = read_sync_state(session.team).unpushed
    synced.unpushed = sorted(entry.id for entry in closed_issue_tasks(store) if entry.id in unpushed)
