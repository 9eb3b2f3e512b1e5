"""The selected row, with the task and the agent that it stands for."""

from typing import NamedTuple

from cmux_team.api.queries import Overview
from cmux_team.api.team import Team
from cmux_team.model.agent import Agent
from cmux_team.model.attention import Action, ActionKind
from cmux_team.model.permissions import Caller
from cmux_team.model.run import Run
from cmux_team.model.task import TaskEntry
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
        """The row's own agent, or else its task's lead."""
        return self.overview.agent_for(self.row.task_id, self.row.agent_id)

    @property
    def blocker(self) -> TaskEntry | None:
        answer = self.action(ActionKind.ANSWER)
        return self.overview.store.entries.get(answer.target) if answer else None

    def action(self, kind: ActionKind) -> Action | None:
        """The action of this kind, if the row offers it."""
        row = self.row
        offered = row.item.actions if row.item else self.overview.actions(row.task_id, row.agent_id)
        return next((action for action in offered if action.kind is kind), None)
