"""The history, the manager's log, and the logs of a task's `setup` and `check`."""

import time
from collections.abc import Iterator

from cmux_team.errors import TeamError
from cmux_team.model.events import Event
from cmux_team.model.times import parse_duration
from cmux_team.store.log import LogLine, read_log, read_tail
from cmux_team.store.task_sync import read_tasks
from cmux_team.store.team import Team

__all__ = ["LogLine", "read_log"]  # also public: all that is defined here

FOLLOW_SECONDS = 0.2
LOG_TAIL = 64 * 1024  # bytes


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


def task_log_names(team: Team, task_id: str) -> list[str]:
    """The names of the task's setup and check logs."""
    return sorted(path.name for path in team.output(task_id).glob("*.log"))


def task_log(team: Team, task_id: str, name: str, size: int = LOG_TAIL) -> str:
    """The last `size` bytes of one of the logs in `task_log_names`. If it has more, a first line says so."""
    if name not in task_log_names(team, task_id):
        raise TeamError(f"Task {task_id} has no log {name!r}.")
    path = team.output(task_id) / name
    text, whole = read_tail(path, size), task_log_size(team, task_id, name)
    if whole <= size:
        return text
    return f"[This is the last {size // 1024:,} KB of {whole / 1024:,.0f} KB. All of it is in {path}]\n{text}"


def task_log_size(team: Team, task_id: str, name: str) -> int:
    return (team.output(task_id) / name).stat().st_size
