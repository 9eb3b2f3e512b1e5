"""The selected row, with the task and the agent that it stands for."""

from typing import NamedTuple

from cmux_team.api.queries import Overview
from cmux_team.api.team import Team
from cmux_team.model.agent import Agent
from cmux_team.model.permissions import Caller
from cmux_team.model.run import Phase, Run
from cmux_team.model.task import Status, TaskEntry, TaskType
from cmux_team.ui.dashboard.rows import Row


class Selection(NamedTuple):
    overview: Overview
    row: Row
    caller: Caller

    @property
    def team(self) -> Team:
        return self.overview.store.team

    @property
    def entry(self) -> TaskEntry | None:
        return self.overview.store.entries.get(self.row.task_id)

    @property
    def run(self) -> Run | None:
        return self.overview.runs.get(self.row.task_id)

    @property
    def agent(self) -> Agent | None:
        """The row's own, or else its task's lead."""
        wanted = self.row.agent_id or (self.run.lead_id if self.run else "")
        candidates = (self.overview.master, *self.overview.agents.get(self.row.task_id, ()))
        return next((agent for agent in candidates if agent and agent.id == wanted), None)

    @property
    def blocker(self) -> TaskEntry | None:
        """The row's own, or else the first that holds up its task."""
        store, item = self.overview.store, self.row.item
        if item and item.blocker_id:
            return store.entries.get(item.blocker_id)
        if (entry := self.entry) and entry.task.type is TaskType.BLOCKER and entry.status is Status.DRAFT:
            return entry
        raised = (each for each in self.overview.attention if each.task_id == self.row.task_id)
        return next((store[each.blocker_id] for each in raised if each.blocker_id), None)

    @property
    def awaits_approval(self) -> bool:
        return self.run is not None and self.run.phase is Phase.APPROVING

    def is_(self, *statuses: Status) -> bool:
        return self.entry is not None and self.entry.status in statuses
