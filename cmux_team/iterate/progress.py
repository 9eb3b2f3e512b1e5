"""Syncing with GitHub, and following the tasks that came from it."""

import math
import time
from collections.abc import Callable, Sequence

from cmux_team.actions.waiting import await_tasks
from cmux_team.adapters.github.session import PollBackoff, Session
from cmux_team.adapters.github.sync import SyncResult, report_token, sync, sync_issues, sync_reports
from cmux_team.errors import TeamError
from cmux_team.lifecycle import start_stop
from cmux_team.model.permissions import Caller, Permission
from cmux_team.model.wait import SLOT
from cmux_team.store.github import request_poll
from cmux_team.store.overview import Overview
from cmux_team.store.services import manager_is_running
from cmux_team.store.settings import load_settings
from cmux_team.store.team import Team
from cmux_team.views.waiting import WaitResult


class WaitTimeout(TeamError):
    """The time-out was reached. The team keeps working."""


def connect(team: Team, caller: Caller) -> Session:
    caller.require(Permission.MANAGE_TASKS)
    return Session(team, load_settings(team))


def sync_now(team: Team, caller: Caller) -> SyncResult:
    synced = sync(connect(team, caller), sync_issues, sync_reports)
    request_poll(team)  # wakes the tasks that wait for their pull requests
    return synced


def selects_issues(team: Team) -> bool:
    """Whether the settings say which issues become tasks."""
    github = load_settings(team).github
    return bool(github and (github.label or github.project))


class ProgressWatcher:
    """Waits for tasks, with one deadline for all waits, and reports their progress."""

    def __init__(
        self, team: Team, caller: Caller, notify: Callable[[str], None], timeout: float | None
    ) -> None:
        self.team, self.caller, self.notify = team, caller, notify
        self._deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        self._backoff = PollBackoff(team)
        self._last_message: dict[str, str] = {}

    def follow(self, task_ids: Sequence[str]) -> WaitResult:
        if task_ids and not manager_is_running(self.team):
            self.notify("Starting the team. It runs until `cmux-team stop`.")
            start_stop.start(self.team, self.caller)

        def watch(overview: Overview, pending: list[str]) -> None:
            if len(task_ids) > 1:
                self._notify_if_changed(
                    "count", f"{len(task_ids) - len(pending)} of {len(task_ids)} tasks have ended."
                )
            for task_id in pending:
                self._notify_if_changed(task_id, _progress(overview, task_id))
            if not overview.settings.github and self._backoff.is_due(report_token(overview.store)):
                self.report(
                    Session(self.team, overview.settings)
                )  # without "github" in the settings, the manager does not

        result = await_tasks(self.team, self.caller, task_ids, self._deadline - time.monotonic(), watch)
        if result.pending:
            raise WaitTimeout(
                f"Timed out waiting for task {', '.join(result.pending)}. Run this again to resume."
            )
        return result

    def report(self, session: Session) -> SyncResult:
        """Post the tasks' results to their issues."""
        synced = sync(session, sync_reports)
        for news in synced.news:
            self.notify(news)
        self._backoff.calls = session.calls
        self._notify_if_changed("problems", "\n".join(synced.problems))
        return synced

    def _notify_if_changed(self, subject: str, news: str) -> None:
        if news and news != self._last_message.get(subject):
            self.notify(news)
        self._last_message[subject] = news


def _progress(overview: Overview, task_id: str) -> str:
    reasons = "\n".join(item.reason for item in overview.attention if item.task_id == task_id)
    wait = overview.waits.get(task_id)
    run = overview.runs.get(task_id)
    if reasons:
        news = reasons
    elif wait and wait != SLOT:
        news = str(wait)
    else:
        news = run.phase if run else ""
    return f"Task {task_id}: {news}" if news else ""
