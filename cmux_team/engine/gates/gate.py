"""What every gate is: one question about a candidate."""

from abc import ABC, abstractmethod
from typing import ClassVar, Protocol

from cmux_team.engine.agent_group import AgentGroup
from cmux_team.engine.check_runner import CheckRunner
from cmux_team.engine.ports import Repository, Workspace
from cmux_team.model.candidate import Candidate, GateResult
from cmux_team.model.run import Phase, Run
from cmux_team.store.live import LiveTeam


class TaskView(Protocol):
    """What a gate may use of its task. A gate reads the run, and never writes it."""

    live: LiveTeam
    run: Run
    repository: Repository
    workspace: Workspace
    checks: CheckRunner
    agents: AgentGroup


class Gate(ABC):
    name: ClassVar[str]  # in the run's record and in the summary
    phase: ClassVar[Phase]  # what `status` shows meanwhile. The merge queue runs the gates of `CHECKING`
    needs_slot: ClassVar[bool] = True

    def __init__(self, task: TaskView) -> None:
        self.task = task

    @abstractmethod
    def key(self, candidate: Candidate) -> str | None:
        """Everything that the result depends on. None if the gate does not apply.

        A pass is stored under this key, and holds for any candidate with the same one.
        A gate whose pass can have a concern begins its key with the change's id.
        """

    @abstractmethod
    async def evaluate(self, candidate: Candidate) -> GateResult:
        """It may be cancelled or killed at any point, and then it is called again.

        Raises `InfraError` for a failure that is not the work's fault.
        """
