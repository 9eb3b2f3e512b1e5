"""What the keys act on, which is the marked tasks or the row under the cursor, and what they ask."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from cmux_team.actions.table import all_actions, subject_of
from cmux_team.model.agent import Agent
from cmux_team.model.permissions import Caller
from cmux_team.model.run import Run
from cmux_team.model.task import TaskEntry
from cmux_team.model.text import list_some
from cmux_team.ui.dashboard.rows import Row
from cmux_team.views.status import Overview
from cmux_team.views.team import Team


class Place(NamedTuple):
    """A line of a diff. A removed line has its number in the old file."""

    path: str
    number: int
    is_removed: bool = False
    version: str = ""  # of the diff

    def __str__(self) -> str:
        return f"{self.path}:{self.number}{' (removed)' if self.is_removed else ''}"


@dataclass
class Unsent:
    """What a person has typed and not sent yet. It is kept for as long as the dashboard runs."""

    forms: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # each field's value
    comments: dict[str, dict[Place, str]] = field(default_factory=lambda: defaultdict(dict))  # by task


class Selection(NamedTuple):
    overview: Overview
    row: Row
    caller: Caller
    unsent: Unsent
    marked: tuple[str, ...] = ()

    @property
    def team(self) -> Team:
        return self.overview.store.team

    @property
    def task_ids(self) -> list[str]:
        return list(self.marked or filter(None, [self.row.task_id]))

    @property
    def name(self) -> str:
        """For a message: `task 004`, or `tasks 004, 005`."""
        task_ids = self.task_ids
        return f"task{'s' * (len(task_ids) > 1)} {list_some(task_ids)}" if task_ids else "this row"

    @property
    def heading(self) -> str:
        """For a dialog's title: one task with its title, or the number of tasks."""
        task_ids = self.task_ids
        if len(task_ids) > 1:
            return f"{len(task_ids)} tasks"
        return f"{task_ids[0]} {self.overview.store[task_ids[0]].task.title}"

    @property
    def entry(self) -> TaskEntry | None:
        return self.overview.store.entries.get(self.row.task_id)

    @property
    def run(self) -> Run | None:
        return self.overview.runs.get(self.row.task_id)

    @property
    def agent(self) -> Agent | None:
        """The row's own agent, or else its task's lead."""
        return self.overview.agent_for(self.row.task_id, self.row.agent_id)

    @property
    def blocker(self) -> TaskEntry | None:
        return self.overview.store.entries.get(self.target_of("answer"))

    @property
    def comments(self) -> dict[Place, str]:
        return self.unsent.comments[self.row.task_id]

    def target_of(self, action: str) -> str:
        """The id that the action would act on. Empty if the row under the cursor does not offer it."""
        row = self.row
        subject = subject_of(
            self.overview, row.task_id, row.agent_id, row.item.blocker_id if row.item else ""
        )
        return all_actions()[action].target_in(subject) or ""

    def marked_without(self, action: str) -> str | None:
        """The first marked task that does not offer the action."""
        target_in = all_actions()[action].target_in
        return next((each for each in self.marked if not target_in(subject_of(self.overview, each))), None)


class Feedback(NamedTuple):
    message: str = ""
    select: str = ""  # the id of a task that the message names: the cursor goes to it
    moves_on: bool = True  # the row is dealt with, so the cursor goes to the next one that needs a person


# It runs outside the UI thread, and raises `TeamError` if it is refused.
Operation = Callable[[], Feedback]
