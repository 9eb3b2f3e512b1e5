"""Who may do what. Without the sandbox, this prevents mistakes but does not isolate agents."""

from enum import Enum
from typing import NamedTuple

from cmux_team.errors import TeamError
from cmux_team.model.task import Task
from cmux_team.remedies import Remedy

IN_POD_VARIABLE = "CMUX_TEAM_IN_POD"  # set for a command that an agent has sent from its pod


class CallerKind(Enum):
    PERSON = "a person"
    MASTER = "the Master"
    LEAD = "a lead"
    SUB_AGENT = "a sub-agent"


class Permission(Enum):
    MANAGE_TASKS = "start, change, close, abort, restart or delete tasks, or pause the team"
    MANAGE_AGENTS = "spawn, message or end agents"
    ADMIN = "approve work, force a task closed, start or stop the team or its page, or change its skills"


HOLDERS = {
    Permission.MANAGE_TASKS: {CallerKind.PERSON, CallerKind.MASTER},
    Permission.MANAGE_AGENTS: {CallerKind.PERSON, CallerKind.LEAD},
    Permission.ADMIN: {CallerKind.PERSON},
}


class Caller(NamedTuple):
    """Who is asking. Each operation that depends on this takes it as an argument."""

    kind: CallerKind
    agent_id: str = ""
    task_id: str = ""
    rpc_dir: str = ""  # only for an agent in the sandbox: the folder where it writes its calls

    @property
    def name(self) -> str:
        return self.agent_id or "person"

    def may(self, permission: Permission) -> bool:
        return self.kind in HOLDERS[permission]

    def require(self, permission: Permission) -> None:
        if not self.may(permission):
            facts = f"As {self.kind.value} you may not {permission.value}; a person may."
            if self.task_id:
                raise TeamError(facts, Remedy("Ask for it", "create", flags="--type blocker"))
            raise TeamError(f"{facts} Ask the user.")

    def require_person_for_accept(self, task: Task) -> None:
        """Refuse an agent that makes a task with `accept` ready.

        That command runs unasked, so a person must see it.
        """
        if task.accept and self.agent_id:
            raise TeamError(
                f"Task {task.id} has an `accept` command, so only a person may make it ready. "
                "Leave it a draft, and tell the user."
            )

    def require_own_task(self, task_id: str) -> None:
        if self.task_id and task_id != self.task_id:
            raise TeamError(f"An agent of task {self.task_id} may address only that task's agents.")


PERSON = Caller(CallerKind.PERSON)
