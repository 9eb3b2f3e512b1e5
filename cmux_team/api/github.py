"""Syncing with GitHub, and following the tasks that came from it."""

import math
import time
from collections.abc import Callable, Sequence

from cmux_team.adapters.github.polling import PollBackoff
from cmux_team.adapters.github.reporting import report_token
from cmux_team.adapters.github.session import Session
from cmux_team.adapters.github.sync import Synced, report, sync, take_issues
from cmux_team.api import lifecycle
from cmux_team.api.waiting import Awaited, await_tasks
from cmux_team.errors import TeamError
from cmux_team.model.permissions import Caller, Permission
from cmux_team.model.wait import SLOT
from cmux_team.store.github import nudge
from cmux_team.store.overview import Overview
from cmux_team.store.services import manager_is_running
from cmux_team.store.settings import load_settings
from cmux_team.store.team import Team


class OutOfTime(TeamError):
    """The time-out came first. The team works on."""


def connect(team: Team, caller: Caller) -> Session:
    caller.require(Permission.MANAGE_TASKS)
    return Session(team, load_settings(team))


def sync_now(team: Team, caller: Caller) -> Synced:
    synced = sync(connect(team, caller), take_issues, report)
    nudge(team)  # the tasks that wait for their pull requests
    return synced


def selects_issues(team: Team) -> bool:
    """Whether the settings say which issues become tasks."""
    github = load_settings(team).github
    return bool(github and (github.label or github.project))


class Follower:
    """Waits for tasks, under one deadline, and tells of their progress."""

    def __init__(
        self, team: Team, caller: Caller, tell: Callable[[str], None], timeout: float | None
    ) -> None:
        self.team, self.caller, self.tell = team, caller, tell
        self._deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        self._pace = PollBackoff(team)
        self._said: dict[str, str] = {}

    def follow(self, task_ids: Sequence[str]) -> Awaited:
        if task_ids and not manager_is_running(self.team):
            self.tell("Starting the team. It runs until `cmux-team stop`.")
            lifecycle.start(self.team, self.caller)

        def watch(overview: Overview, pending: list[str]) -> None:
            if len(task_ids) > 1:
                self._say("count", f"{len(task_ids) - len(pending)} of {len(task_ids)} tasks have ended.")
            for task_id in pending:
                self._say(task_id, _progress(overview, task_id))
            if not overview.settings.github and self._pace.is_due(report_token(overview.store)):
                self.report(Session(self.team, overview.settings))  # as the manager would, were it set

        result = await_tasks(self.team, self.caller, task_ids, self._deadline - time.monotonic(), watch)
        if result.pending:
            raise OutOfTime(
                f"Timed out waiting for task {', '.join(result.pending)}. Run this again to resume."
            )
        return result

    def report(self, session: Session) -> Synced:
        """Tell the issues what there is to tell."""
        synced = sync(session, report)
        for news in synced.news:
            self.tell(news)
        self._pace.calls = session.calls
        self._say("problems", "\n".join(synced.problems))
        return synced

    def _say(self, subject: str, news: str) -> None:
        if news and news != self._said.get(subject):
            self.tell(news)
        self._said[subject] = news


def _progress(overview: Overview, task_id: str) -> str:
    reasons = "\n".join(item.reason for item in overview.attention if item.task_id == task_id)
    wait, run = overview.waits.get(task_id), overview.runs.get(task_id)
    news = reasons or (wait if wait and wait != SLOT else run and run.phase)
    return f"Task {task_id}: {news}" if news else ""
