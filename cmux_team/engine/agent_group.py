"""The agents of one task, taken together."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache, partial

import anyio
from anyio import to_thread
from anyio.abc import TaskGroup

from cmux_team.analysis.secrets import hide_secrets
from cmux_team.engine.loops import break_loops
from cmux_team.engine.messages import pass_on_commands
from cmux_team.engine.ports import AgentSession, Ports
from cmux_team.engine.scheduler import Slot
from cmux_team.model.agent import Agent, AgentState, ApiError, Copy
from cmux_team.model.agent_output import AgentReport
from cmux_team.model.events import Messaged, Started, after_last, undelivered_messages
from cmux_team.model.run import Phase, Run
from cmux_team.model.schedule import usage_limit_wait
from cmux_team.model.spend import reached_cap
from cmux_team.model.task import Status, TaskType
from cmux_team.model.wait import AttentionKind, Wait
from cmux_team.remedies import Remedy
from cmux_team.store.files import is_locked
from cmux_team.store.live import LiveTeam
from cmux_team.store.runs import AgentFiles, agent_ids, read_agent, register_agent
from cmux_team.store.summaries import read_agent_report, read_output

# The next task's agent would meet these too, so the task keeps its slot and no more tasks start.
_SHARED_PROBLEMS = (AttentionKind.DIALOG, AttentionKind.LOGIN, AttentionKind.ERROR, AttentionKind.EXECUTOR)
# The phases in which an agent may act, by where it works.
_ACTS_IN = {
    None: (Phase.WORKING,),
    Copy.VERIFY: (Phase.WORKING, Phase.VERIFYING),
    Copy.REVIEW: (Phase.REVIEWING,),
}


class AgentGroup:
    def __init__(self, live: LiveTeam, ports: Ports, run: Run, slot: Slot) -> None:
        self._live, self._ports, self._run, self._slot = live, ports, run, slot
        self.sessions: dict[str, AgentSession] = {}
        self.verifier_lock = anyio.Lock()  # held while the Verifier is being started
        self._task_group: TaskGroup | None = None
        self._files = cache(partial(AgentFiles, live.team))  # they are looked at after every change
        self.load_new_agents()

    @asynccontextmanager
    async def supervised(self) -> AsyncIterator[None]:
        """Leaving the block ends the supervision, and not the agents' processes."""
        async with anyio.create_task_group() as group:
            self._task_group = group
            for session in self.sessions.values():
                group.start_soon(session.supervise)
            group.start_soon(
                pass_on_commands, self._live, self._run.id, self._find_session, self._run.lead_id
            )
            group.start_soon(break_loops, self._live, self.sessions)
            try:
                yield
            finally:
                self._task_group = None
            group.cancel_scope.cancel()

    def load_new_agents(self) -> None:
        """Load the agents that a command, or an earlier manager, has registered."""
        for agent_id in agent_ids(self._live.team, self._run.id):
            if agent_id not in self.sessions and (agent := read_agent(self._live.team, agent_id)):
                self.sessions[agent_id] = self._ports.open_session(agent, self._run, self._may_act)
                if self._task_group:
                    self._task_group.start_soon(self.sessions[agent_id].supervise)

    async def register(self, agent: Agent, brief: str) -> AgentSession:
        await self._live.write(register_agent, self._live.team, agent, brief)
        self.load_new_agents()
        return self.sessions[agent.id]

    async def read_report(self, agent_id: str) -> AgentReport:
        """The agent's output file as it is now, without any credential."""

        def read() -> AgentReport:
            report, hide = read_agent_report(self._files(agent_id).output), partial(hide_secrets, settings)
            return report._replace(
                text=hide(report.text),
                question=hide(report.question),
                unclear_words=hide(report.unclear_words),
            )

        settings = self._live.settings
        return await to_thread.run_sync(read)

    def messages_from_earlier_runs(self) -> list[Messaged]:
        """The agents that they were for have gone, so they go to this run's lead."""
        events = self._live.events(self._run.id)
        this_run = after_last(events, Started)
        return [message for message in undelivered_messages(events) if message not in this_run]

    @property
    def lead(self) -> AgentSession:
        return self.sessions[self._run.lead_id]

    @property
    def workers(self) -> list[Agent]:
        """The lead and its sub-agents, without the manager's own Verifier and Reviewers."""
        return [session.agent for session in self.sessions.values() if not session.agent.copy]

    @property
    def verifier(self) -> AgentSession | None:
        return self.sessions.get(self._run.verifier_id)

    @property
    def reviewers(self) -> list[AgentSession]:
        found = [session for session in self.sessions.values() if session.agent.reviews]
        return sorted(found, key=lambda session: session.agent.created)

    @property
    def has_finished(self) -> bool:
        if self._run.lead_id not in self.sessions or self.lead.agent.state is not AgentState.COMPLETED:
            return False
        return all(agent.is_done for agent in self.workers)

    async def stop_reviewers(self) -> None:
        for session in self.reviewers:
            if session.agent.launch or not session.agent.is_done or session.agent.problem:
                await session.stop(AgentState.KILLED)

    async def requeue_workers(self) -> None:
        """End every process. The agents that had not finished are launched again when they may be."""
        for agent in self.workers:
            await self.sessions[agent.id].stop(agent.state if agent.is_done else AgentState.QUEUED)

    def blocking_reason(self, agents: list[Agent], otherwise: Wait | None = None) -> Wait | None:
        """What the task waits for, if none of these agents can go on without it."""
        if cap := reached_cap(self._live.settings.budget, self._live.usage, self._run.id):
            return Wait(f"room in the budget ({cap})")
        reasons = []
        for agent in agents:
            if reason := self._reason_stuck(agent):
                reasons.append(reason)
            elif self._needs_slot(agent):
                return None
        return max(reasons, key=lambda reason: bool(reason.attention_kind), default=otherwise)

    def _find_session(self, agent_id: str) -> AgentSession | None:
        if agent_id not in self.sessions:
            self.load_new_agents()
        return self.sessions.get(agent_id)

    def _reason_stuck(self, agent: Agent) -> Wait | None:
        live, files = self._live, self._files(agent.id)
        is_lead = agent.id == self._run.lead_id
        if is_lead and agent.state is AgentState.KILLED:
            remedies = (
                Remedy("Wake it", "message", agent.id),
                Remedy("Abort the task", "abort", agent.task_id),
            )
            return Wait("Its lead was ended with kill-agent.", AttentionKind.KILLED, remedies=remedies)
        if agent.state in (AgentState.QUEUED, AgentState.STALLED) or agent.id in live.usage.held:
            choice = live.settings.choose_agent(agent.role, agent.profile, agent.model, self._run.task.agent)
            if wait := usage_limit_wait(live.settings, live.usage, choice, time.time()):
                return wait
        if agent.problem and (is_lead or not agent.is_done) and not self._has_shared_problem(agent):
            is_answered = agent.pending_messages and agent.problem.attention_kind is AttentionKind.IDLE
            return None if is_answered else Wait(f"a person ({agent.id})")
        if not agent.is_done and is_locked(files.await_task_lock, shared=True):
            return self._awaited_tasks(agent, read_output(files.awaited, 1000).split())
        return None

    def _awaited_tasks(self, agent: Agent, task_ids: list[str]) -> Wait | None:
        """None once they have all ended. The agent's command then returns when its task has a slot again."""
        entries = self._live.tasks.entries
        for entry in (entries[task_id] for task_id in task_ids if task_id in entries):
            if entry.status is Status.DRAFT and entry.task.type is not TaskType.BLOCKER:
                remedies = Remedy("Start it", "ready", entry.id), Remedy("Drop it", "delete", entry.id)
                reason = f"{agent.id} awaits task {entry.id}, which is a draft."
                return Wait(reason, AttentionKind.DEPENDENCY, remedies=remedies)
        return Wait(f"task {', '.join(task_ids)}") if task_ids else None

    def _has_shared_problem(self, agent: Agent) -> bool:
        is_outage = agent.state is AgentState.STALLED and agent.error is ApiError.SERVER
        return is_outage or (agent.problem is not None and agent.problem.attention_kind in _SHARED_PROBLEMS)

    def _needs_slot(self, agent: Agent) -> bool:
        files = self._files(agent.id)
        if agent.state is AgentState.QUEUED:
            return self._has_room_for(agent)
        if agent.state is AgentState.STARTING or agent.pending_messages or self._has_shared_problem(agent):
            return True
        if not agent.is_done and is_locked(files.await_task_lock, shared=True):
            return True
        return agent.state is AgentState.WORKING and not is_locked(files.await_lock, shared=True)

    def _may_act(self, agent: Agent) -> bool:
        """No worker acts while its work is being judged, and no agent is set going without a slot."""
        if self._run.phase not in _ACTS_IN[agent.copy]:
            return False
        if agent.problem and agent.problem.attention_kind is AttentionKind.INPUT:
            return True  # only another try can show that the person has cleared the input box
        return self._slot.is_held and (agent.state is not AgentState.QUEUED or self._has_room_for(agent))

    def _has_room_for(self, agent: Agent) -> bool:
        """Under `max_agents`, sub-agents start in the order in which they were spawned."""
        if agent.copy or agent.role_id == self._run.lead:
            return True
        sub_agents = [
            other for other in self.workers if other.role_id != self._run.lead and not other.is_done
        ]
        ahead = [
            other
            for other in sub_agents
            if other.state is not AgentState.QUEUED or other.created < agent.created
        ]
        return len(ahead) < self._live.settings.max_agents
