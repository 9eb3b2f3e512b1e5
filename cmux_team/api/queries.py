"""Reads the state of a team: its tasks, their texts and outputs, and its logs. Changes nothing."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from cmux_team.errors import TeamError
from cmux_team.model.events import Event
from cmux_team.model.run import Run
from cmux_team.model.task import Status, TaskEntry
from cmux_team.model.times import clock_time, epoch, parse_duration
from cmux_team.model.wait import Wait
from cmux_team.store.files import file_signature
from cmux_team.store.log import log_tail, read_tail
from cmux_team.store.overview import Overview, read_overview
from cmux_team.store.runs import last_ended_run
from cmux_team.store.services import manager_is_running
from cmux_team.store.summaries import read_output, read_summary, summary_file
from cmux_team.store.task_sync import read_tasks, starting_text
from cmux_team.store.team import Team

__all__ = [
    "Overview",
    "last_ended_run",
    "log_tail",
    "read_overview",
    "read_summary",
]  # also public: all that is defined here

MAX_OUTPUTS = 20
FOLLOW_SECONDS = 0.2
SEARCHED_LOG_BYTES = 512 * 1024


class TaskList(NamedTuple):
    entries: list[TaskEntry]
    problems: list[str]  # task files that could not be read


class TaskDetails(NamedTuple):
    entry: TaskEntry
    run: Run | None
    wait: Wait | None
    body: str
    summary: str  # empty while the task is open


def list_tasks(team: Team, status: str | None = None, *, thorough: bool = False) -> TaskList:
    """`status` is a task status or "open". Deleted tasks are listed only when asked for."""
    store = read_tasks(team, thorough=thorough)
    entries = list(store.entries.values()) if status == Status.DELETED else store.listed()
    if status == "open":
        entries = [entry for entry in entries if entry.is_open]
    elif status:
        entries = [entry for entry in entries if entry.status == status]
    return TaskList(entries, [*store.problems, *map(str, store.held.values())])


def task_details(team: Team, task_id: str) -> TaskDetails:
    overview = read_overview(team, read_tasks(team, thorough=True))
    entry = overview.store[task_id]
    run = overview.runs.get(task_id)
    body = overview.store.file(entry).body
    summary = "" if entry.is_open else read_summary(team, entry)
    return TaskDetails(entry, run, overview.waits.get(task_id), body, summary)


def task_body(overview: Overview, entry: TaskEntry) -> str:
    """A running task keeps the text that it started with."""
    store = overview.store
    return (starting_text(store.team, entry) if entry.id in overview.runs else store.file(entry)).body


def task_outputs(team: Team, task_id: str, first: str = "") -> dict[str, str]:
    """What the task's agents wrote, by file name. The output of the agent with role id `first` is first."""
    paths = sorted(set(team.output(task_id).glob("*.md")) - {summary_file(team, task_id)})
    paths.sort(key=lambda path: path.stem != first)
    return {path.name: read_output(path) for path in paths[:MAX_OUTPUTS]}


def read_events(team: Team, task_id: str | None, duration: str | None, *, follow: bool) -> Iterator[Event]:
    """The history, oldest first, as far back as a `duration` such as `8h`. With `follow`, it never ends."""
    store = read_tasks(team)
    if task_id:
        task_id = store[task_id].id
    since, last = time.time() - parse_duration(duration) if duration else 0, 0
    while True:
        for event in store.history.events(task_id, after=last, since=since):
            last = event.number
            yield event
        if not follow:
            return
        time.sleep(FOLLOW_SECONDS)


def manager_events(team: Team, task_id: str = "") -> list[str]:
    """The latest lines of the manager's log. With a `task_id`, only the lines about that task."""
    events = read_tail(team.logs / "manager.log", SEARCHED_LOG_BYTES).splitlines()
    if not task_id:
        return events
    mention = re.compile(rf" (?:task|agent)=(?:\d+,)*{task_id}\b")
    return [event for event in events if task_id in event and mention.search(event)]


def readable_log_tail(team: Team, count: int) -> list[str]:
    """The last lines of the manager's log, with local times."""

    def local(stamp: re.Match[str]) -> str:
        return clock_time(epoch(stamp[1]), seconds=True)

    return [re.sub(r"^\[([^]]+)]", local, line) for line in log_tail(team, count)]


def task_log_names(team: Team, task_id: str) -> list[str]:
    """The names of the task's setup and check logs."""
    return sorted(path.name for path in team.output(task_id).glob("*.log"))


def task_log(team: Team, task_id: str, name: str) -> str:
    """The end of one of the logs in `task_log_names`."""
    if name not in task_log_names(team, task_id):
        raise TeamError(f"Task {task_id} has no log {name!r}.")
    return read_tail(team.output(task_id) / name)


def change_token(team: Team) -> list[object]:
    """A value that changes when the team does. It costs a few `stat` calls for each running task.

    A record is replaced by renaming, which also changes its folder, so it is enough to look at folders.
    """
    paths = (
        team.state_file,
        team.history_file,
        team.settings_file,
        team.tasks,
        team.artifacts,
        team.run,
        team.logs / "manager.log",
        team.run / "master",
    )
    token: list[object] = []
    with suppress(OSError):  # `read_overview` reports the error
        token += map(file_signature, paths)
        token.append(manager_is_running(team))
        for task_folder in _subfolders(f"{team.run}/tasks"):
            token += map(file_signature, (task_folder, *_subfolders(task_folder)))
    return token


def _subfolders(parent: str) -> Iterator[str]:
    with suppress(FileNotFoundError), os.scandir(parent) as listing:
        yield from (item.path for item in listing if item.is_dir())
