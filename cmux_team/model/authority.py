"""Who may do what. Without the sandbox these are guard rails against mistakes, not isolation."""

from enum import Enum
from typing import NamedTuple

from cmux_team.errors import TeamError


class Rank(Enum):
    PERSON = "a person"
    MASTER = "the Master"
    LEAD = "a lead"
    SUB_AGENT = "a sub-agent"


class Right(Enum):
    STEER = "start, change, close, abort, restart or delete tasks, or pause the team"
    DIRECT = "spawn, message or end agents"
    OWN = "approve work, force a task closed, start or stop the team, or change its skills"


HOLDERS = {
    Right.STEER: {Rank.PERSON, Rank.MASTER},
    Right.DIRECT: {Rank.PERSON, Rank.LEAD},
    Right.OWN: {Rank.PERSON},
}


class Caller(NamedTuple):
    rank: Rank
    agent_id: str = ""
    task_id: str = ""

    def may(self, right: Right) -> bool:
        return self.rank in HOLDERS[right]

    def require(self, right: Right) -> None:
        if not self.may(right):
            remedy = (
                "Ask for it with `cmux-team create-task --type blocker`" if self.task_id else "Ask the user"
            )
            raise TeamError(f"As {self.rank.value} you may not {right.value}; a person may. {remedy}.")

    def require_own_task(self, task_id: str) -> None:
        if self.task_id and task_id != self.task_id:
            raise TeamError(f"An agent of task {self.task_id} may address only that task's agents.")
