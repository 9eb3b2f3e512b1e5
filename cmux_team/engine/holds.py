"""Keeps the commits that unfinished tasks need from `git gc`, and lets go of them when a task is finished."""

from cmux_team.engine.ports import Repository
from cmux_team.model.task import Status, TaskEntry
from cmux_team.store.live import LiveTeam
from cmux_team.store.task_store import TaskStore

_FINISHED = (Status.CLOSED, Status.DELETED)  # an aborted task may be restarted


class Holds:
    """A run holds its own commits as it makes them. This adds what a task needs before it starts."""

    def __init__(self, live: LiveTeam, repository: Repository) -> None:
        self._live, self._repository = live, repository
        self._tasks: TaskStore | None = None
        self._last: tuple[dict[str, set[str]], set[str]] = {}, set()

    async def update(self) -> None:
        if (tasks := self._live.tasks) is self._tasks:
            return
        finished = {task_id for task_id, entry in tasks.entries.items() if entry.status in _FINISHED}
        unfinished = (entry for task_id, entry in tasks.entries.items() if task_id not in finished)
        wanted = {entry.id: commits for entry in unfinished if (commits := self._needed_by(entry))}
        if (wanted, finished) != self._last:
            await self._repository.update_holds(wanted, finished)
        self._tasks, self._last = tasks, (wanted, finished)

    def _needed_by(self, entry: TaskEntry) -> set[str]:
        entries, base = self._live.tasks.entries, entry.task.base_branch or self._live.settings.base_branch
        works = (entries[task_id].deliverable for task_id in entry.task.depends_on if task_id in entries)
        commits = {
            work.sha for work in works if work and work.sha and (work.kind, work.branch) != ("merged", base)
        }
        return commits | {entry.premade.commit} if entry.premade else commits
