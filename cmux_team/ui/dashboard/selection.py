"""What the keys act on: the marked tasks, or else the row under the cursor."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from cmux_team.api.team import Team
from cmux_team.model.agent import Agent
from cmux_team.model.attention import Action, ActionKind
from cmux_team.model.permissions import Caller
from cmux_team.model.run import Run
from cmux_team.model.task import TaskEntry
from cmux_team.model.text import list_some
from cmux_team.ui.dashboard.rows import Row
from cmux_team.views.status import Overview


class Place(NamedTuple):
    """A line of a diff. A removed line has its number in the old file."""

    path: str
    number: int
    is_removed: bool = False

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
        answer = self.action(ActionKind.ANSWER)
        return self.overview.store.entries.get(answer.target) if answer else None

    @property
    def comments(self) -> dict[Place, str]:
        return self.unsent.comments[self.row.task_id]

    def action(self, kind: ActionKind) -> Action | None:
        """The action of this kind, if the row under the cursor offers it."""
        row = self.row
        offered = row.item.actions if row.item else self.overview.actions(row.task_id, row.agent_id)
        return next((action for action in offered if action.kind is kind), None)

    def marked_without(self, kind: ActionKind) -> str | None:
        """The first marked task that does not offer this kind of action."""
        for task_id in self.marked:
            if all(action.kind is not kind for action in self.overview.actions(task_id)):
                return task_id
        return None
