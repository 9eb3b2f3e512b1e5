"""Syncing with GitHub now, and making an issue or a Project a goal, whose rounds the manager then runs."""

import math
import time
from collections.abc import Callable, Sequence
from functools import partial

from msgspec.structs import replace

from cmux_team.actions.waiting import await_tasks
from cmux_team.adapters.github.issues import Issue, on_project, read_issue
from cmux_team.adapters.github.session import PollBackoff, Session
from cmux_team.adapters.github.sync import (
    REQUIREMENTS,
    SyncResult,
    import_issues,
    report_token,
    sync,
    sync_issues,
    sync_reports,
    tasks_of,
    unfinished_tasks,
)
from cmux_team.errors import TeamError
from cmux_team.lifecycle import start_stop
from cmux_team.model.events import Aborted, Gap, GapsFiled, Planned
from cmux_team.model.parts import delivered_work
from cmux_team.model.permissions import Caller, Permission
from cmux_team.model.task import RunResult, Split, Status, Task, TaskEntry
from cmux_team.model.wait import SLOT
from cmux_team.prompts.messages import render_message
from cmux_team.store.github import edit_sync_state, read_sync_state, request_poll
from cmux_team.store.history import History
from cmux_team.store.log import log
from cmux_team.store.overview import Overview
from cmux_team.store.services import base_branch, manager_is_running
from cmux_team.store.settings import load_settings
from cmux_team.store.task_store import TaskStore
from cmux_team.store.task_sync import edit_tasks, read_tasks
from cmux_team.store.team import Team

UNPUSHED = (
    "The issues of landed work close once it is on the remote: push it, then run `cmux-team github sync`."
)


class WaitTimeout(TeamError):
    """The time-out was reached. The team keeps working."""


def sync_now(team: Team, caller: Caller) -> SyncResult:
    synced = sync(_connect(team, caller), sync_issues, sync_reports)
    request_poll(team)  # wakes the tasks that wait for their pull requests
    return synced


def selects_issues(team: Team) -> bool:
    """Whether the settings say which issues become tasks."""
    github = load_settings(team).github
    return bool(github and (github.label or github.project))


def iterate_issue(watcher: "Watcher", number: int, rounds: int) -> str:
    """Returns the success message. A round is one run of the issue's task, which continues the run before."""
    session = _connect(watcher.team, watcher.caller)
    issue = read_issue(session, number)
    if not issue.is_open:
        return f"{issue.url} is closed already."
    import_issues(session, [issue])
    with edit_tasks(watcher.team) as store:
        entry = tasks_of(store, [issue]).get(issue.id)
        if not entry or entry.status is Status.DELETED:
            raise TeamError(
                f"The task of {issue.url} was deleted, and an issue gets only one. Open a new issue."
            )
        goal = None
        if entry.status is not Status.CLOSED:
            if entry.status in (Status.DRAFT, Status.ABORTED):
                watcher.caller.require_person_for_accept(entry.task)
                store.request(entry, RunResult(Status.READY, by=watcher.caller.name))
            task = Task(title=f"Finish issue #{number}", read_only=True, created_by=watcher.caller.name)
            split = Split(starts_parts=True, max_rounds=rounds, issue=number)
            goal = _start_goal(
                store, task, f"It tries task {entry.id} again if that fails.\n", split, [entry]
            )
    if goal:
        watcher.follow(goal)
    is_unpushed, journal = entry.id in watcher.report().unpushed, read_tasks(watcher.team)[entry.id].journal
    if is_unpushed:
        return f"Task {entry.id} is done. {journal}\n{UNPUSHED}"
    if read_issue(session, number).is_open:
        raise TeamError(
            f"Task {entry.id} is closed, but {issue.url} is open. {journal}\n"
            "Close the issue if it is done, or open a new one for what is left."
        )
    return f"{issue.url} is done and closed. {journal}"


def iterate_project(watcher: "Watcher", project: int, rounds: int) -> str:
    """Returns the success message. A round works through the open issues, then has the result reviewed."""
    _follow_project(watcher, Split(starts_parts=True, max_rounds=rounds, project=project))
    done = f"Project {project} is done: the Reviewer found no gap."
    return f"{done}\n{UNPUSHED}" if watcher.report().unpushed else done


def review_project(watcher: "Watcher", project: int) -> Sequence[Gap]:
    """Returns the gaps: none if the Reviewer approved."""
    goal_id = _follow_project(watcher, Split(project=project))
    filed = History(watcher.team).latest(GapsFiled, [goal_id]).get(goal_id)
    return filed.gaps if filed else ()


def _follow_project(watcher: "Watcher", split: Split) -> str:
    """Wait for the Project's goal to close, and return its id. One that closed unseen is not repeated."""
    team, session = watcher.team, _connect(watcher.team, watcher.caller)
    if not (issues := on_project(session, split.project)):
        raise TeamError(
            f"Project {split.project} has no issue of {session.repo}. Add the requirements to it."
        )
    if split.starts_parts:
        import_issues(session, issues)
    task = Task(
        title=f"Review Project {split.project}",
        role="reviewer",
        read_only=True,
        depends_on=_not_in_base(session, issues),
        created_by=watcher.caller.name,
    )
    body = render_message(team, "review", "project", project=split.project, requirements=REQUIREMENTS)
    with edit_tasks(team) as store:
        parts = unfinished_tasks(store, issues) if split.starts_parts else []
        goal = _latest_goal(store, split)
        if parts or not (goal and _has_closed_unseen(store, goal, issues)):
            goal = _start_goal(store, task, body, split, parts)
    watcher.follow(goal)
    with edit_sync_state(team) as sync_state:
        sync_state.reported.add(goal.id)
    return goal.id


def _start_goal(store: TaskStore, task: Task, body: str, split: Split, parts: list[TaskEntry]) -> TaskEntry:
    """File the goal, or go on with the one that an earlier command left. Its rounds are counted afresh."""
    goal = _latest_goal(store, split)
    if not goal or goal.status is Status.CLOSED:
        goal = store.add(task, body, Status.READY)
        log(store.team, "task_created", task=goal.id, title=task.title)
    elif goal.status is not Status.ASSIGNED:
        file = store.file(goal)
        store.rewrite(
            goal, file._replace(task=replace(goal.task, depends_on=task.depends_on)), by=task.created_by
        )
        if goal.status is not Status.READY:
            store.move(goal, Status.READY, by=task.created_by)
    goal.split = split
    store.begin_round(goal, parts)
    return goal


def _latest_goal(store: TaskStore, wanted: Split) -> TaskEntry | None:
    def subject(split: Split) -> tuple[int, int, bool]:
        return split.issue, split.project, split.starts_parts

    goals = [entry for entry in store.listed() if entry.split and subject(entry.split) == subject(wanted)]
    return goals[-1] if goals else None


def _has_closed_unseen(store: TaskStore, goal: TaskEntry, issues: Sequence[Issue]) -> bool:
    """Whether the manager has closed it, no command has said so yet, and no work has been done since."""
    is_stale = any(entry.closed_at > goal.assigned_at for entry in tasks_of(store, issues).values())
    is_unseen = goal.id not in read_sync_state(store.team).reported
    return goal.status is Status.CLOSED and not goal.closed_by and is_unseen and not is_stale


def _not_in_base(session: Session, issues: Sequence[Issue]) -> tuple[str, ...]:
    """Tasks whose work is not in the local base yet. The review depends on them, so that it sees it."""
    store = read_tasks(session.team)
    closed = [entry.id for entry in tasks_of(store, issues).values() if entry.status is Status.CLOSED]
    elsewhere = {
        entry.id: work.sha
        for entry in delivered_work(closed, store.entries)
        if (work := entry.deliverable) and work.kind in ("branch", "pr")
    }
    tip = session.remote.git.branch_sha(base_branch(session.team, session.settings)) if elsewhere else None
    return tuple(task_id for task_id, sha in elsewhere.items() if not session.remote.has(tip, sha))


def _connect(team: Team, caller: Caller) -> Session:
    caller.require(Permission.MANAGE_TASKS)
    return Session(team, load_settings(team))


class Watcher:
    """Waits for a goal, and tells the person and the issues how it goes. It decides nothing."""

    def __init__(
        self, team: Team, caller: Caller, notify: Callable[[str], None], timeout: float | None
    ) -> None:
        self.team, self.caller, self._notify = team, caller, notify
        self._deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        self._backoff = PollBackoff(team)
        self._last_event = History(team).position().event
        self._last_message: dict[str, str] = {}

    def follow(self, goal: TaskEntry) -> None:
        """Returns once the goal has closed. Raises `TeamError` if it will not."""
        if goal.is_open and not manager_is_running(self.team):
            self._notify("Starting the team. It runs until `cmux-team stop`.")
            start_stop.start(self.team, self.caller)
        self._notify(f"Task {goal.id}: {goal.task.title}.")
        if goal.is_open and goal.split and goal.split.starts_parts:
            self._notify(goal.split.describe_round(goal.split.max_rounds))
        seconds = self._deadline - time.monotonic()
        result = await_tasks(self.team, self.caller, [goal.id], seconds, partial(self._watch, goal.id))
        if result.pending:
            raise WaitTimeout(f"Timed out waiting for task {goal.id}. Run this again to resume.")
        if result.failed:
            self.report()
            raise TeamError(f"{result.failed[goal.id]}\nRun this again for another try.")

    def report(self) -> SyncResult:
        """Post the tasks' results to their issues."""
        session = _connect(self.team, self.caller)
        synced = sync(session, sync_reports)
        for news in synced.news:
            self._notify(news)
        self._backoff.calls = session.calls
        self._notify_if_changed("problems", "\n".join(synced.problems))
        return synced

    def _watch(self, goal_id: str, overview: Overview, pending: list[str]) -> None:
        store = overview.store
        parts = store[goal_id].parts
        for event in store.history.events(after=self._last_event, kinds=(Planned, Aborted, GapsFiled)):
            self._last_event = event.number
            if isinstance(event, Aborted) and event.task_id in parts:
                self._notify(f"Task {event.task_id} was aborted. {event.journal}")
            elif isinstance(event, Planned) and event.task_id == goal_id:
                self._notify(event.journal)
            elif isinstance(event, GapsFiled) and event.task_id == goal_id:
                for gap in event.gaps:
                    self._notify(f"Gap: {gap.title} ({gap.url})")
        for task_id in (*parts, goal_id):
            self._notify_if_changed(task_id, _progress(overview, task_id) if store[task_id].is_open else "")
        # Without "github" in the settings, the manager does not report.
        if not overview.settings.github and self._backoff.is_due(report_token(store)):
            self.report()

    def _notify_if_changed(self, subject: str, news: str) -> None:
        if news and news != self._last_message.get(subject):
            self._notify(news)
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
