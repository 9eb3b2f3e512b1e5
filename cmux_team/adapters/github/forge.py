"""The engine's `Forge` and `PullRequest`, on GitHub."""

from collections.abc import Callable, Collection
from functools import partial
from typing import TypeVar

from anyio import to_thread

from cmux_team.adapters.github import pulls
from cmux_team.adapters.github.comments import marker_for, without_closing_words
from cmux_team.adapters.github.issues import file_gaps, on_project, read_gaps
from cmux_team.adapters.github.pulls import Pull, find_pull, open_pull, read_pull
from cmux_team.adapters.github.remote import fast_forward_base, keep_unmerged, push
from cmux_team.adapters.github.session import PollBackoff, Session, last_push
from cmux_team.adapters.github.sync import (
    SyncStep,
    import_issues,
    report_token,
    sync,
    sync_issues,
    sync_reports,
    unfinished_tasks,
    write_requirements,
)
from cmux_team.analysis.secrets import hide_secrets
from cmux_team.errors import RETRYABLE_ERRORS
from cmux_team.model.candidate import Candidate
from cmux_team.model.events import Gap
from cmux_team.model.pull_request import PullStatus
from cmux_team.model.run import Run
from cmux_team.model.text import one_line
from cmux_team.model.wait import AttentionKind, Wait
from cmux_team.prompts.messages import render_message
from cmux_team.store.live import LiveTeam
from cmux_team.store.task_sync import read_tasks

T = TypeVar("T")

SHOWN_PROBLEMS = 3
MAX_PULL_TITLE = 256
MAX_GAPS = 50  # of one review


class GitHubForge:
    def __init__(self, live: LiveTeam) -> None:
        self._live, self._backoff = live, PollBackoff(live.team)

    async def sync_forever(self) -> None:
        live = self._live
        while True:
            await live.changes.wait_for(lambda: live.settings.github)
            await _sync_while_set(live)
            live.set_alert("github", None)

    async def wait_for_poll(self, run: Run) -> None:
        live, backoff = self._live, self._backoff
        await live.changes.wait_for(
            lambda: backoff.is_due(None if run.pull_request else last_push(live.team))
        )
        backoff.calls = live.index.assigned_count  # they all share GitHub's rate limit

    async def pull_request(self, run: Run) -> "GitHubPullRequest":
        return GitHubPullRequest(await self._connect(), run)

    async def import_project(self, project: int) -> list[str]:
        session = await self._connect()
        issues = await _call(on_project, session, project)
        await _call(import_issues, session, issues)
        return [entry.id for entry in unfinished_tasks(await _call(read_tasks, session.team), issues)]

    async def write_requirements(self, task_id: str, project: int) -> None:
        await _call(write_requirements, await self._connect(), task_id, project)

    async def file_gaps(self, project: int, review: str) -> list[Gap]:
        gaps = read_gaps(review)[:MAX_GAPS]
        filed = await _call(file_gaps, await self._connect(), project, gaps) if gaps else []
        return [Gap(issue.title, issue.url, is_new) for issue, is_new in filed]

    async def _connect(self) -> Session:
        return await _call(Session, self._live.team, self._live.settings)


class GitHubPullRequest:
    _pull: Pull  # as last read

    def __init__(self, session: Session, run: Run) -> None:
        self._session, self._remote, self._run = session, session.remote, run
        self.remote_name = session.remote.name
        # It is of this run, so that a restarted task is not ended again by the pull request that was closed.
        self._marker = marker_for("pull-request", run.id, run.history[0][1])

    async def find(self) -> str:
        return await _call(find_pull, self._session, self._run.branch, self._marker)

    async def open(self, report: str) -> str:
        return await _call(self._open, report)

    async def read(self, url: str) -> PullStatus:
        pull = self._pull = await _call(read_pull, self._session, url)
        return PullStatus(
            url=pull.url,
            head=pull.head_ref_oid,
            base=pull.base_ref_name,
            is_merged=pull.state == "MERGED",
            is_closed=pull.state == "CLOSED",
            merge_commit=pull.merge_commit.oid if pull.merge_commit else "",
            needs_base=pull.mergeable == "CONFLICTING" or pull.is_behind,
            is_red=pull.is_red,
            obstacle=pull.obstacle,
        )

    async def new_comments(self, seen: Collection[str]) -> dict[str, str]:
        return await _call(pulls.new_comments, self._session, self._pull, seen)

    async def failed_checks(self, seen: Collection[str]) -> dict[str, str]:
        return await _call(pulls.failed_checks, self._session, self._pull, seen)

    async def push(self, candidate: Candidate) -> str | None:
        return await _call(push, self._remote, self._run, candidate, self._session.settings)

    async def fetch(self, branch: str) -> str | None:
        return await _call(self._remote.fetch, branch)

    async def contains(self, descendant: str, commit: str) -> bool:
        return await to_thread.run_sync(self._remote.git.contains, descendant, commit)

    async def fast_forward_base(self, tip: str) -> bool:
        await to_thread.run_sync(self._remote.track, self._run.base, tip)
        return await to_thread.run_sync(fast_forward_base, self._remote.git, self._run, tip)

    async def keep_unmerged(self, head: str, merged: str) -> str:
        return await to_thread.run_sync(keep_unmerged, self._remote, self._run, head, merged)

    def _open(self, report: str) -> str:
        run, session = self._run, self._session
        closes_issue = run.task.issue and not (run.candidate and run.candidate.not_done)
        body = render_message(
            session.team,
            "github",
            "pull-request",
            text=without_closing_words(report.strip()),
            task=run.id,
            closes=f"Closes {run.task.issue}" if closes_issue else "",
            notes="\n".join(f"- {note}" for note in run.notes),
        )
        title, body = one_line(run.task.title, MAX_PULL_TITLE), hide_secrets(session.settings, body)
        return open_pull(session, self._marker, branch=run.branch, base=run.base, title=title, body=body)


async def _call(function: Callable[..., T], *args: object) -> T:
    """Call GitHub in a thread. An abort does not wait for the network."""
    return await to_thread.run_sync(partial(function, *args), abandon_on_cancel=True)


async def _sync_while_set(live: LiveTeam) -> None:
    """Sync while `github` is set.

    Each step has its own back-off, so a task's end does not list a Project again.
    """
    backoffs = {step: PollBackoff(live.team) for step in (sync_issues, sync_reports)}
    problems: dict[SyncStep, list[str]] = {}
    while github := live.settings.github:
        change_tokens = (github, (github, report_token(live.tasks), last_push(live.team)))
        for (step, backoff), token in zip(backoffs.items(), change_tokens, strict=True):
            if backoff.is_due(token):
                problems[step], backoff.calls = await to_thread.run_sync(_run_step, live, step)
        shown = list(dict.fromkeys(problem for each in problems.values() for problem in each))
        reason = "\n".join([*shown[:SHOWN_PROBLEMS], "Local work goes on, and GitHub catches up later."])
        live.set_alert("github", Wait(reason, AttentionKind.GITHUB) if shown else None)
        await live.changes.sleep(0.5)


def _run_step(live: LiveTeam, step: SyncStep) -> tuple[list[str], int]:
    """What went wrong, and how many calls it took. Not even a bug here may end the manager."""
    try:
        session = Session(live.team, live.settings)
        return sync(session, step).problems, session.calls
    except RETRYABLE_ERRORS as error:
        return [str(error)], 0
    except Exception as error:  # noqa: BLE001
        return [f"A bug in cmux-team stopped the sync with GitHub: {error!r}"], 0
