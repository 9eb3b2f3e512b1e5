"""Looks after one agent's process: launches it, notices its end, and launches it again."""

import os
import time
from collections.abc import Callable

import anyio
import msgspec
from anyio import to_thread

from cmux_team.adapters.agents import launch
from cmux_team.adapters.agents.registry import ADAPTERS
from cmux_team.engine.office import PASSING, Office
from cmux_team.engine.supervision.calls import answer_calls
from cmux_team.engine.supervision.conversation import Conversation
from cmux_team.errors import TeamError, ToolError
from cmux_team.model.agent import Agent, AgentState, Event, EventType
from cmux_team.model.run import Run
from cmux_team.model.spend import reached_cap
from cmux_team.model.wait import AttentionKind, Wait
from cmux_team.store.files import is_locked
from cmux_team.store.inbox import InboxEntry, list_inbox
from cmux_team.store.routes import proxy_is_up
from cmux_team.store.runs import AgentFiles, save_agent
from cmux_team.store.usage import read_usage
from cmux_team.system import process_tree

CLAIM_WITHIN = 15.0  # for a new pane's wrapper to take its launch
MAX_LOSSES = 25  # in a row; past this it is the agent that ends its own pane
RETRY_AFTER = 2.0


class Supervisor:
    def __init__(
        self, office: Office, agent: Agent, run: Run | None, may_act: Callable[[Agent], bool]
    ) -> None:
        self.office, self.agent, self.run, self.may_act = office, agent, run, may_act
        self.files = AgentFiles(office.team, agent.id)
        self.conversation = Conversation(office, agent)
        self._mark = launch.agent_tag(office.team, agent)
        self._saved, self._state = msgspec.json.encode(agent), agent.state
        self._claim_by = self._probed = self._next_try = 0.0
        self._is_swept = agent.launches == 0

    async def supervise(self) -> None:
        while True:
            changed = self.office.next_change()
            try:
                await self._step()
                self.save()
            except PASSING as error:  # a failed probe is not a death
                self.office.log("agent_step_failed", agent=self.agent.id, error=error)
                await anyio.sleep(RETRY_AFTER)
            with anyio.move_on_after(self.conversation.patience()):
                await changed.wait()

    def receive(self, letter: InboxEntry, payload: bytes) -> None:
        agent = self.agent
        if letter.launch not in ("", agent.launch):
            return  # late, from an earlier launch
        is_hook = letter.form == "hook"
        event = (
            ADAPTERS[agent.kind].parse_hook(payload) if is_hook else msgspec.json.decode(payload, type=Event)
        )
        if event and letter.launch:
            self._hear(event)
        elif event and event.type is EventType.MESSAGE:
            agent.enqueue_message(letter.path.name, event.text)
        elif event and event.type is EventType.KILL:
            agent.pending_messages.clear()
            agent.set_state(AgentState.KILLED)
        self.save()

    def save(self) -> None:
        agent = self.agent
        if agent.state is not self._state:
            self._state, agent.since = agent.state, time.time()
            self.conversation.note_activity()
            self.office.log(
                f"agent_{agent.state}", agent=agent.id, reason=agent.problem and agent.problem.reason
            )
        if (encoded := msgspec.json.encode(agent)) != self._saved:
            save_agent(self.office.team, agent)
            self._saved = encoded
            self.office.announce()

    async def end_process(self) -> None:
        """Its launch is forgotten first, so that its death is not taken for a crash."""
        self.agent.launch, self.agent.pane, self.agent.pid = "", "", 0
        self.save()
        self.files.launch.unlink(missing_ok=True)
        await to_thread.run_sync(process_tree.kill_tagged, self._mark)
        self._is_swept = True

    def _hear(self, event: Event) -> None:
        agent = self.agent
        agent.apply_event(event)
        self.conversation.note_activity()
        if event.type is EventType.CLEARED:
            self.office.log("agent_cleared", agent=agent.id)
        elif event.type is EventType.LOST and agent.lost_pane_count > MAX_LOSSES:
            agent.lost_pane_count = 0
            agent.crash(f"lost its pane {MAX_LOSSES} times in a row", "")
        elif agent.state is AgentState.CRASHED and event.type is EventType.EXITED:
            usage = self.office.usage = read_usage(self.office.team)
            if (
                self.run
                and (agent.id in usage.held or usage.limited_until > time.time())
                and self._is_held_back()
            ):
                agent.set_state(AgentState.QUEUED)  # it gave up on a request that we or the API held back

    async def _step(self) -> None:
        agent = self.agent
        if agent.launch and self._has_vanished():
            self._hear(Event(EventType.LOST))
        if any(self.files.rpc_dir.glob("*.call")):
            await to_thread.run_sync(answer_calls, self.office.team, agent.id, abandon_on_cancel=True)
        if agent.state is AgentState.QUEUED:
            await self._launch_when_allowed()
        elif agent.state is AgentState.KILLED and not self._is_swept:
            await self.end_process()
        elif agent.launch:
            if await self.conversation.follow(self.may_act(agent)):
                await self.end_process()
        elif agent.state is AgentState.IDLE:
            await self._finish_after_exit()

    def _has_vanished(self) -> bool:
        """Whether its wrapper has gone without a word, as after a SIGKILL or a reboot."""
        now = self.office.clock()
        if now - self._probed < 0.5 and self._probed:
            return False
        self._probed = now
        if is_locked(self.files.pane_lock) or (not self.agent.pid and now < self._claim_by):
            return False
        self.files.launch.unlink(missing_ok=True)  # from here on no wrapper can claim it
        has_news = any(letter.agent_id == self.agent.id for letter in list_inbox(self.office.team))
        return not (has_news or is_locked(self.files.pane_lock))

    def _is_held_back(self) -> bool:
        office = self.office
        cap = reached_cap(office.settings.budget, office.usage, self.agent.task_id or None)
        return bool(cap) or office.usage.limited_until > time.time()

    async def _launch_when_allowed(self) -> None:
        office, agent = self.office, self.agent
        if not self.may_act(agent) or office.clock() < self._next_try or (self.run and self._is_held_back()):
            return
        if office.settings.trace.enabled and not proxy_is_up(office.team):
            return
        if not self._is_swept:
            await self.end_process()
        try:
            if agent.state is AgentState.QUEUED:  # it may have been killed meanwhile
                await self._launch()
        except (ToolError, OSError) as error:
            self._next_try = office.clock() + RETRY_AFTER
            if not agent.pid:  # tmux may have opened the pane all the same
                agent.launch, agent.launches = "", agent.launches - 1
                agent.set_state(
                    AgentState.QUEUED,
                    Wait(f"{agent.id} cannot be launched yet: {error}", AttentionKind.ERROR),
                )
        except TeamError as error:
            agent.launch = ""
            agent.crash("could not be launched", str(error))

    async def _launch(self) -> None:
        office, agent, team = self.office, self.agent, self.office.team
        profile, model = launch.choose_profile(office.settings, agent, self.run)
        if agent.kind != profile.kind:
            agent.kind, agent.session = profile.kind, ""
        agent.launch, agent.launches = os.urandom(4).hex(), agent.launches + 1
        agent.last_message_in_prompt = len(agent.message_keys)
        agent.set_state(AgentState.STARTING)
        self._is_swept = False
        self.save()
        launched = msgspec.structs.replace(agent, model=model, pending_messages=list(agent.pending_messages))
        agent.untraced = await to_thread.run_sync(
            launch.write_launch, team, office.settings, launched, self.run
        )
        alone = self.run is not None and agent.role_id == self.run.lead and agent.launches == 1
        async with office.locks[f"window {agent.task_id}"]:
            await to_thread.run_sync(
                lambda: launch.open_pane(team, office.tmux, agent, self.run, alone=alone)
            )
        self._claim_by = office.clock() + CLAIM_WITHIN
        self.conversation.note_launch()

    async def _finish_after_exit(self) -> None:
        """An agent that has exited is finished once its `await-` commands are; the rest it left is ended."""
        if self.agent.awaiting and self.office.clock() < self._next_try:
            return
        self.agent.awaiting = await to_thread.run_sync(self._end_leftovers)
        self._next_try = self.office.clock() + 0.5 if self.agent.awaiting else 0
        if self.agent.state is AgentState.IDLE and not self.agent.awaiting:
            self.agent.set_state(AgentState.COMPLETED)

    def _end_leftovers(self) -> bool:
        commands = process_tree.command_lines(self._mark)
        if any({"await-task", "await-agent", "delegate", "--wait"} & set(words) for words in commands):
            return True
        if len(commands) > 1:  # more than its wrapper, which stays to show the last output
            process_tree.kill_tagged(self._mark)
        return False
