"""One sync: issues become tasks, blockers are asked and answered, and finished work is reported."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from msgspec import Struct

from cmux_team.adapters.github.issue_import import adopt, let_go
from cmux_team.adapters.github.issues import labelled, on_project
from cmux_team.adapters.github.reporting import ask, finished, open_questions, settle
from cmux_team.adapters.github.session import Session
from cmux_team.errors import TeamError
from cmux_team.store.github import read_sync_state
from cmux_team.store.task_sync import read_tasks
from cmux_team.system.gh import Unavailable


class Synced(Struct):
    created: list[str] = []  # tasks
    news: list[str] = []
    unpushed: list[str] = []  # the closed tasks whose issues wait for the work to reach the remote
    problems: list[str] = []

    @contextmanager
    def noting(self, subject: str = "") -> Iterator[None]:
        """One locked issue or missing Project holds up nothing else."""
        try:
            yield
        except Unavailable:
            raise
        except TeamError as error:
            self.problems.append(f"{subject}{error}")


Part = Callable[[Session, Synced], None]


def sync(session: Session, *parts: Part) -> Synced:
    """Safe to run twice at once, and to kill at any point."""
    synced = Synced()
    try:
        for part in parts:
            with synced.noting():
                part(session, synced)
    except Unavailable as error:
        synced.problems.insert(0, str(error))
    synced.problems += dict.fromkeys(session.forbidden)
    synced.news = list(filter(None, synced.news))
    return synced


def take_issues(session: Session, synced: Synced) -> None:
    wanted = session.settings.github
    if not wanted or not (wanted.label or wanted.project):
        return
    issues = on_project(session, wanted.project) if wanted.project else []
    issues += labelled(session, wanted.label) if wanted.label else []
    chosen = [issue for issue in issues if issue.is_open]
    for entry in adopt(session, chosen):
        synced.created.append(entry.id)
        synced.news.append(f"Task {entry.id}: {entry.task.title} ({entry.task.issue})")
    synced.news += let_go(session, chosen)


def report(session: Session, synced: Synced) -> None:
    store, settled = read_tasks(session.team), read_sync_state(session.team).settled
    for blocker, url in open_questions(store):
        with synced.noting(f"{url}: "):
            synced.news.append(ask(session, blocker, url))
    tips: dict[str, str | None] = {}
    for entry in finished(store):
        if entry.id not in settled:
            with synced.noting(f"{entry.task.issue}: "):
                synced.news.append(settle(session, entry, tips))
    synced.unpushed = sorted(read_sync_state(session.team).unpushed.keys() & {e.id for e in finished(store)})
