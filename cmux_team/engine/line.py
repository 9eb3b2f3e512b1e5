"""The tasks that expect to land on one base, in order, each with the commit that it expects to bring."""

from itertools import takewhile

import anyio


class Line:
    def __init__(self) -> None:
        self.joining = anyio.Lock()
        self._commits: dict[str, str] = {}

    def __contains__(self, task_id: str) -> bool:
        return task_id in self._commits

    @property
    def first(self) -> str | None:
        return next(iter(self._commits), None)

    @property
    def last(self) -> tuple[str, str] | None:
        return next(reversed(self._commits.items()), None)

    def is_behind(self, task_id: str) -> bool:
        return task_id in self and task_id != self.first

    def join(self, task_id: str, commit: str) -> None:
        self._commits[task_id] = commit

    def leave_landed(self, task_id: str) -> None:
        del self._commits[task_id]

    def drop_out(self, task_id: str) -> None:
        """Those behind it go too: their commits hold work that is not coming."""
        self._commits = dict(takewhile(lambda place: place[0] != task_id, self._commits.items()))
