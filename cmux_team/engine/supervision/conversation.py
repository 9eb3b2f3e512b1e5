"""Follows a living agent's turns: whether it has finished, is stuck, or can be given a message."""

import os
import time
from pathlib import Path

from anyio import to_thread

from cmux_team.adapters.agents.adapter import Activity
from cmux_team.adapters.agents.homes import home_variables
from cmux_team.adapters.agents.launch import choose_profile
from cmux_team.adapters.agents.registry import ADAPTERS
from cmux_team.engine.office import Office
from cmux_team.model.agent import Agent, AgentState, ApiError
from cmux_team.model.text import last_lines, one_line, printable
from cmux_team.model.times import format_duration
from cmux_team.model.wait import AttentionKind, Wait
from cmux_team.prompts.messages import render_message
from cmux_team.store.files import is_locked
from cmux_team.store.links import create_symlinks
from cmux_team.store.runs import AgentFiles, read_agents

SETTLE = 0.35  # a background command that ends during the last reply wakes the agent just after its stop
DIALOG_AFTER = 4.0  # no hook fires while a start-up dialog is open
INTERRUPTED_AFTER = 3.0
IDLE_AFTER = 5.0
TYPING = 3.0
RECEIPT_WITHIN = 15.0
RETRIES_BEFORE_ATTENTION = 5
LONGEST_BACK_OFF = 300.0


class Conversation:
    def __init__(self, office: Office, agent: Agent) -> None:
        self.office, self.agent = office, agent
        self.files = AgentFiles(office.team, agent.id)
        self._active = self._stirred = office.clock()
        self._last_request = self._next_look = self._next_paste = 0.0

    def note_activity(self) -> None:
        self._active = self._stirred = self.office.clock()
        self._next_look = 0

    def note_launch(self) -> None:
        self.note_activity()
        self._next_paste = 0

    def patience(self) -> float | None:
        """How soon to look again, where the manager's own second would be too long."""
        is_close = self.agent.state in (AgentState.IDLE, AgentState.QUEUED) and self._silence < 2
        return 0.05 if is_close else None

    async def follow(self, may_act: bool) -> bool:
        """Do what the agent's state calls for. True means that its processes should now be ended."""
        agent, state = self.agent, self.agent.state
        if agent.is_interactive and (self._silence < SETTLE or self.office.clock() < self._next_look):
            return False
        self._next_look = self.office.clock() + (
            0.1 if state is AgentState.IDLE and self._silence < 2 else 0.9
        )
        if state is AgentState.STARTING:
            await self._watch_for_dialog()
        elif state in (AgentState.WORKING, AgentState.WAITING):
            self._watch_turn()
        elif self._activity() in (Activity.BUSY, Activity.ASKING) and not agent.awaiting:
            return False  # a queued message starts a turn without any hook
        elif agent.pending_messages:
            if may_act:
                await self._deliver()
        elif state is AgentState.STALLED:
            self._retry()
        elif state is AgentState.INTERRUPTED and self._silence > IDLE_AFTER:
            remedy = f"Tell it what to do in its pane, or with `cmux-team send-agent {agent.id}`."
            agent.problem = Wait(f"{agent.id} was interrupted and is idle. {remedy}", AttentionKind.IDLE)
        elif state is AgentState.IDLE and agent.task_id and not agent.awaiting:
            return self._judge_stop()
        return False

    @property
    def _silence(self) -> float:
        return self.office.clock() - self._active

    def _activity(self) -> Activity:
        run = self.office.runs.get(self.agent.task_id)
        profile, _ = choose_profile(self.office.settings, self.agent, run)
        private = home_variables(self.agent.kind, self.files.home) if self.office.settings.sandbox else {}
        return ADAPTERS[self.agent.kind].activity(self.agent, {**os.environ, **profile.env, **private})

    async def _watch_for_dialog(self) -> None:
        agent = self.agent
        if agent.pane and self._silence > DIALOG_AFTER:
            screen = last_lines(await to_thread.run_sync(self.office.tmux.text, agent.pane), 14, 1500)
            if agent.state is AgentState.STARTING and screen:
                remedy = f"Answer it with `cmux-team attach {agent.id}`"
                agent.problem = Wait(f"{agent.id} is at a dialog. {remedy}:\n{screen}", AttentionKind.DIALOG)

    def _watch_turn(self) -> None:
        agent, now = self.agent, self.office.clock()
        activity = self._activity()
        if activity is not Activity.IDLE:
            self._stirred = now
        if now - self._stirred > INTERRUPTED_AFTER:  # Esc fires no hook
            agent.set_state(AgentState.INTERRUPTED if agent.task_id else AgentState.IDLE)
        elif agent.state is AgentState.WAITING:
            if activity is Activity.BUSY and self._silence > INTERRUPTED_AFTER:  # nor does an approval
                agent.set_state(AgentState.WORKING)
        elif agent.task_id:
            agent.problem = self._quietness()

    def _quietness(self) -> Wait | None:
        agent, usage, limit = self.agent, self.office.usage, self.office.settings.quiet_timeout
        last_request, self._last_request = self._last_request, usage.last_request.get(agent.id, 0)
        is_waiting = agent.id in usage.held or is_locked(self.files.await_lock, shared=True)
        if is_waiting or last_request != self._last_request:
            self._active = self.office.clock() - SETTLE
        if self._silence < limit:
            return None
        remedy = f"Look with `cmux-team attach {agent.id}`, or run `cmux-team restart-task {agent.task_id}`."
        return Wait(
            f"{agent.id} has been quiet for over {format_duration(limit)}. {remedy}", AttentionKind.QUIET
        )

    def _retry(self) -> None:
        agent, limited_until = self.agent, self.office.usage.limited_until
        will_pass = agent.error in (ApiError.RATE_LIMIT, ApiError.SERVER) and bool(agent.task_id)
        if not will_pass or agent.retries >= RETRIES_BEFORE_ATTENTION:
            is_login = agent.error is ApiError.LOGIN
            remedy = f"{'Log in again' if is_login else 'Look'} with `cmux-team attach {agent.id}`"
            reason = f"{agent.id}: {one_line(agent.last_output, 400)} {remedy}, then tell it to go on."
            agent.problem = Wait(reason, AttentionKind.LOGIN if is_login else AttentionKind.API_ERROR)
        if will_pass and time.time() > limited_until and self._silence > self._back_off():
            agent.retries += 1
            agent.enqueue_message(
                f"retry-{len(agent.message_keys)}",
                render_message(self.office.team, "resume", "agent", edition="api"),
            )

    def _back_off(self) -> float:
        return min(LONGEST_BACK_OFF, 2.0 ** min(self.agent.retries + 1, 10))

    async def _deliver(self) -> None:
        """Paste only into an empty input box that nobody is typing in. Enter is never sent alone."""
        agent, tmux = self.agent, self.office.tmux
        if self.office.clock() < self._next_paste and self._active < self._next_paste - RECEIPT_WITHIN:
            return
        if time.time() - await to_thread.run_sync(tmux.last_keystroke, agent.pane) < TYPING:
            return
        state, screen = agent.state, await to_thread.run_sync(tmux.screen, agent.pane)
        if agent.state is not state or not agent.pending_messages:
            return
        if not ADAPTERS[agent.kind].can_take_message(screen):
            await to_thread.run_sync(tmux.ensure_min_height, agent.pane)
            if self._silence > IDLE_AFTER:
                remedy = f"Send or clear what is there, with `cmux-team attach {agent.id}`."
                agent.problem = Wait(
                    f"A message waits for {agent.id}'s input box. {remedy}", AttentionKind.INPUT
                )
            return
        if run := self.office.runs.get(agent.task_id):
            create_symlinks(self.office.team, run.id, Path(run.worktree))
        agent.problem, self._next_paste = None, self.office.clock() + RECEIPT_WITHIN
        text = printable("\n\n".join(map(str, agent.pending_messages)))
        # Without the space, Enter after a last word such as `$name` or `@file` picks a completion.
        await to_thread.run_sync(tmux.submit, agent.pane, f"{text} ")

    def _judge_stop(self) -> bool:
        agent, team = self.agent, self.office.team
        run = self.office.runs[agent.task_id]
        others = [other for other in read_agents(team, run.id) if other.id != agent.id and not other.is_done]
        if agent.role_id == run.lead and others:
            return False
        has_output = (
            self.files.output.exists() or Path(run.worktree, ".team/output", self.files.output.name).exists()
        )
        is_blocked = any(
            blocker.raised_by == agent.id and blocker.is_open
            for blocker in self.office.store.blockers(run.id)
        )
        if agent.background and self._remind("background", "\n".join(agent.background)):
            return False
        if has_output or is_blocked:
            agent.set_state(AgentState.COMPLETED)
            return bool(agent.background)
        if not self._remind("output"):
            remedy = f"Tell it what to do with `cmux-team send-agent {agent.id}`. Its last words"
            words = one_line(agent.last_output, 400)
            agent.problem = Wait(
                f"{agent.id} stopped without its output. {remedy}: {words}", AttentionKind.NO_OUTPUT
            )
        return False

    def _remind(self, what: str, text: str = "") -> bool:
        """Once only. False if it has been reminded before."""
        if what in self.agent.reminded:
            return False
        self.agent.reminded.append(what)
        message = render_message(self.office.team, "remind", what, text=text, role=self.agent.role_id)
        self.agent.enqueue_message(f"remind-{what}", message)
        return True
