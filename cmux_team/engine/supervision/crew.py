"""The agents of one task, taken together."""

from anyio.abc import TaskGroup

from cmux_team.engine.office import Office
from cmux_team.engine.supervision.supervisor import Supervisor
from cmux_team.model.agent import Agent, AgentState
from cmux_team.model.run import Phase, Run
from cmux_team.model.spend import reached_cap
from cmux_team.model.task import Status, TaskType
from cmux_team.model.wait import SLOT, AttentionKind, Wait
from cmux_team.store.files import is_locked
from cmux_team.store.runs import agent_ids, read_agent, register_agent
from cmux_team.store.summaries import read_output


class Crew:
    def __init__(self, office: Office, run: Run) -> None:
        self.office, self.run = office, run
        self.members: dict[str, Supervisor] = {}
        self._group: TaskGroup | None = None
        self.adopt()

    def supervise_in(self, group: TaskGroup) -> None:
        self._group = group
        for member in self.members.values():
            group.start_soon(member.supervise)

    def dismiss(self) -> None:
        """Stop looking after them. Their processes are ended with the rest of the task's."""
        if self._group:
            self._group.cancel_scope.cancel()
        self._group = None

    def adopt(self) -> None:
        """Take on the agents that commands, or the manager before us, have enlisted."""
        for agent_id in agent_ids(self.office.team, self.run.id):
            if agent_id not in self.members and (agent := read_agent(self.office.team, agent_id)):
                self.members[agent_id] = Supervisor(self.office, agent, self.run, self._may_act)
                if self._group:
                    self._group.start_soon(self.members[agent_id].supervise)

    def register_agent(self, agent: Agent, brief: str) -> Supervisor:
        register_agent(self.office.team, agent, brief)
        self.adopt()
        return self.members[agent.id]

    @property
    def lead(self) -> Supervisor:
        return self.members[self.run.lead_id]

    @property
    def workers(self) -> list[Agent]:
        """Everyone but the manager's own Reviewer."""
        return [member.agent for member in self.members.values() if member.agent.role_id != self.run.reviewer]

    @property
    def has_finished(self) -> bool:
        lead = self.members.get(self.run.lead_id)
        is_complete = lead is not None and lead.agent.state is AgentState.COMPLETED
        return is_complete and all(agent.is_done for agent in self.workers)

    @property
    def is_in_mid_turn(self) -> bool:
        return any(agent.state in (AgentState.STARTING, AgentState.WORKING) for agent in self.workers)

    def held_up_by(self, blocker: Wait | None) -> Wait | None:
        """What the task waits for, once none of its agents can get on without it."""
        office, causes = self.office, []
        if cap := reached_cap(office.settings.budget, office.usage, self.run.id):
            return None if self.has_finished and not blocker else Wait(f"room in the budget ({cap})")
        for member in self.members.values():
            agent = member.agent
            if agent.problem and (not agent.is_done or member is self.lead):
                causes.append(Wait(f"a person ({agent.id})"))
            elif not agent.is_done and is_locked(member.files.await_task_lock, shared=True):
                causes.append(self._awaited_by(member))
            elif self._is_getting_on(member):
                return None
        if self.lead.agent.state is AgentState.KILLED:
            remedy = f"Wake it with `cmux-team send-agent {self.run.lead_id}`, or abort the task."
            causes.append(Wait(f"Its lead was ended with kill-agent. {remedy}", AttentionKind.KILLED))
        return max(causes, key=lambda cause: bool(cause.attention_kind), default=blocker)

    def _awaited_by(self, member: Supervisor) -> Wait:
        entries = self.office.store.entries
        awaited = [
            entries[each] for each in read_output(member.files.awaited, 1000).split() if each in entries
        ]
        for entry in awaited:
            if entry.status is Status.DRAFT and entry.task.type is not TaskType.BLOCKER:
                remedy = f"Start it with `cmux-team update-task {entry.id} --ready`, or delete it."
                return Wait(
                    f"{member.agent.id} awaits task {entry.id}, which is a draft. {remedy}",
                    AttentionKind.DEPENDENCY,
                )
        return Wait(f"task {', '.join(entry.id for entry in awaited)}" if awaited else "another task")

    def _is_getting_on(self, member: Supervisor) -> bool:
        agent = member.agent
        if agent.state is AgentState.WORKING:
            return not is_locked(member.files.await_lock, shared=True)
        if agent.state is AgentState.QUEUED:
            return self._has_room_for(agent)
        return agent.state is AgentState.STARTING or bool(agent.pending_messages)

    def _may_act(self, agent: Agent) -> bool:
        """Whether it may be launched or given a message now. Not while the work is being judged."""
        if agent.role_id == self.run.reviewer:
            return self.run.phase is Phase.REVIEWING
        is_open = self.run.phase is Phase.WORKING and not self.run.tainted and self.run.waiting != SLOT
        return is_open and (agent.state is not AgentState.QUEUED or self._has_room_for(agent))

    def _has_room_for(self, agent: Agent) -> bool:
        if agent.role_id == self.run.lead:
            return True
        ahead = [
            other
            for other in self.workers
            if other.role_id != self.run.lead and not other.is_done
            if other.state is not AgentState.QUEUED or other.created < agent.created
        ]
        return len(ahead) < self.office.settings.max_agents
