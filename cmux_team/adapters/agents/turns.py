"""Follows a running agent's turns: whether it has finished, is stuck, or can be given a message."""

import math
import os
import re
import time
from pathlib import Path

from anyio import to_thread
from msgspec.structs import replace

from cmux_team.adapters.agents.launch import choose_profile
from cmux_team.adapters.agents.program import (
    Activity,
)
from cmux_team.adapters.agents.registry import KINDS, home_of
from cmux_team.model.agent import Agent, AgentEvent, AgentState, ApiError, Copy, EventType, output_name
from cmux_team.model.agent_output import read_outcome
from cmux_team.model.run import Run
from cmux_team.model.spend import LastReply, reached_limit
from cmux_team.model.text import last_lines, one_line, printable
from cmux_team.model.times import BackOff, format_duration
from cmux_team.model.wait import AttentionKind, Wait
from cmux_team.prompts.messages import render_message
from cmux_team.remedies import Remedy
from cmux_team.store.files import is_locked
from cmux_team.store.links import create_symlinks
from cmux_team.store.live import LiveTeam
from cmux_team.store.runs import AgentFiles, read_agents
from cmux_team.store.summaries import read_output
from cmux_team.system.tmux import Tmux
from cmux_team.trace.limits import error_kind

# All these are in seconds.
SETTLE = 0.35  # a background command that ends during the last reply wakes the agent just after its stop
RECENT = 2.0  # so soon after an event, the next one is looked for more often
DIALOG_AFTER = 4.0  # no hook fires while a start-up dialog is open
INTERRUPTED_AFTER = 3.0
IDLE_AFTER = 5.0
TYPING = 3.0
RECEIPT_WITHIN = 15.0
RETRY = BackOff(2, 300)
REQUEST_SHOWS_WITHIN = 5.0

PAST_PROXY = "an agent program sends its requests past the proxy"
RETRIES_BEFORE_ATTENTION = 5
_RETRIED_ERRORS = (ApiError.RATE_LIMIT, ApiError.SERVER, ApiError.LOGIN)
# Some agents end a turn normally after an API error, and say the error as their last words.
_ERROR_AS_TEXT = re.compile(r"^\[?(API )?Error: .*\s*\Z", re.MULTILINE)


class TurnMonitor:
    def __init__(self, live: LiveTeam, tmux: Tmux, agent: Agent, run: Run | None) -> None:
        self._live, self._tmux, self._agent, self._run = live, tmux, agent, run
        self._files = AgentFiles(live.team, agent.id)
        self._last_event_at = self._last_busy_at = live.clock()
        self._last_request = self._next_look = self._next_paste = 0.0
        self._first_reply_at = math.inf  # of its model, in this launch

    def note_activity(self) -> None:
        self._last_event_at = self._last_busy_at = self._live.clock()
        self._next_look = 0

    def note_reply(self) -> None:
        self._first_reply_at = min(self._first_reply_at, self._live.clock())

    def note_launch(self) -> None:
        self.note_activity()
        self._next_paste, self._first_reply_at = 0, math.inf

    def poll_interval(self) -> float | None:
        """How soon to look again, where the manager's one second would be too long."""
        is_about_to_change = (
            self._agent.state in (AgentState.IDLE, AgentState.QUEUED) and self._idle_seconds < RECENT
        )
        return 0.05 if is_about_to_change else None

    async def follow(self, *, may_act: bool) -> bool:
        """Do what the agent's state calls for. True means that its processes should now be ended."""
        agent, state = self._agent, self._agent.state
        if not self._is_time_to_look():
            return False
        self._notice_requests_past_proxy()
        if state is AgentState.STARTING:
            await self._watch_for_dialog()
        elif state in (AgentState.WORKING, AgentState.WAITING):
            await self._watch_turn()
        elif self._activity() in (Activity.BUSY, Activity.ASKING) and not agent.awaiting:
            return False  # a queued message starts a turn without any hook
        elif agent.pending_messages:
            if may_act:
                await self._deliver()
        elif state is AgentState.STALLED:
            self._retry_after_api_error()
        elif state is AgentState.INTERRUPTED and self._idle_seconds > IDLE_AFTER:
            remedy = Remedy("Tell it what to do, in its pane or", "message", agent.id)
            agent.problem = Wait(
                f"{agent.id} was interrupted and is idle.", AttentionKind.IDLE, remedies=(remedy,)
            )
        elif state is AgentState.IDLE and self._run and not agent.awaiting:
            return self._handle_turn_end(self._run)
        return False

    @property
    def _idle_seconds(self) -> float:
        return self._live.clock() - self._last_event_at

    def _is_time_to_look(self) -> bool:
        now = self._live.clock()
        if self._agent.is_interactive and (self._idle_seconds < SETTLE or now < self._next_look):
            return False
        has_just_stopped = self._agent.state is AgentState.IDLE and self._idle_seconds < RECENT
        self._next_look = now + (0.1 if has_just_stopped else 0.9)
        return True

    def _activity(self) -> Activity:
        agent, settings = self._agent, self._live.settings
        profile, _ = choose_profile(settings, agent, self._run)
        private = home.variables(self._files.home) if settings.sandbox and (home := home_of(profile)) else {}
        return KINDS[agent.kind].activity(agent, {**os.environ, **profile.env, **private})

    async def _watch_for_dialog(self) -> None:
        agent = self._agent
        if agent.pane and self._idle_seconds > DIALOG_AFTER:
            screen = last_lines(await to_thread.run_sync(self._tmux.text, agent.pane), 14, 1500)
            if agent.state is AgentState.STARTING and screen:
                facts, remedy = (
                    f"{agent.id} is at a dialog:\n{screen}",
                    Remedy("Answer it", "attach", agent.id),
                )
                agent.problem = Wait(facts, AttentionKind.DIALOG, remedies=(remedy,))

    async def _watch_turn(self) -> None:
        agent, now = self._agent, self._live.clock()
        activity = self._activity()
        if activity is not Activity.IDLE:
            self._last_busy_at = now
        if now - self._last_busy_at > INTERRUPTED_AFTER:  # Esc fires no hook
            agent.set_state(AgentState.INTERRUPTED if agent.task_id else AgentState.IDLE)
        elif agent.state is AgentState.WAITING:
            if activity is Activity.BUSY and self._idle_seconds > INTERRUPTED_AFTER:  # nor does an approval
                agent.set_state(AgentState.WORKING)
        elif agent.task_id:
            problem = await self._problem_if_quiet()
            if agent.state is AgentState.WORKING:  # an event may have come meanwhile
                agent.problem = problem

    async def _problem_if_quiet(self) -> Wait | None:
        agent, usage, limit = self._agent, self._live.usage, self._live.settings.quiet_timeout
        last_request = usage.last_request.get(agent.id, 0)
        has_made_request, self._last_request = last_request != self._last_request, last_request
        if has_made_request or agent.id in usage.held or is_locked(self._files.await_lock, shared=True):
            self._last_event_at = self._live.clock() - SETTLE
        if self._idle_seconds < limit:
            return None
        if agent.problem and agent.problem.attention_kind is AttentionKind.QUIET:
            return agent.problem
        screen = last_lines(await to_thread.run_sync(self._tmux.text, agent.pane), 8, 800)
        facts = f"{agent.id} has been quiet for over {format_duration(limit)}.\n{screen}".strip()
        remedies = Remedy("Look", "attach", agent.id), Remedy("Start over", "restart", agent.task_id)
        return Wait(facts, AttentionKind.QUIET, remedies=remedies)

    def _notice_requests_past_proxy(self) -> None:
        """A program can ignore the base URL that we give it, and then no cap covers it."""
        agent, live = self._agent, self._live
        if agent.id in live.usage.last_request:
            agent.untraced = "" if agent.untraced == PAST_PROXY else agent.untraced
        elif live.settings.trace.enabled and live.clock() > self._first_reply_at + REQUEST_SHOWS_WITHIN:
            agent.untraced = agent.untraced or PAST_PROXY

    def _retry_after_api_error(self) -> None:
        agent, live = self._agent, self._live
        profile, model = choose_profile(live.settings, agent, self._run)
        if self._run and reached_limit(live.usage, profile, model, time.time()):
            agent.retries = 0  # so that it goes on as soon as the limit ends
            return
        is_login = agent.error is ApiError.LOGIN
        is_retried = agent.error in _RETRIED_ERRORS and self._run is not None
        if is_login or not is_retried or agent.retries >= RETRIES_BEFORE_ATTENTION:
            remedies = [Remedy("Log in again" if is_login else "Look", "attach", agent.id)]
            facts = f"{agent.id}: {one_line(agent.last_output, 400)}"
            if is_retried:
                facts += " It is tried again by itself."
            else:
                remedies.append(Remedy("Then tell it to go on,", "message", agent.id))
            kind = AttentionKind.LOGIN if is_login else AttentionKind.API_ERROR
            agent.problem = Wait(facts, kind, remedies=tuple(remedies))
        doublings = agent.retries + (3 if is_login else 0)  # a login takes a person some time
        if is_retried and self._idle_seconds > RETRY.delay(doublings):
            agent.retries += 1
            message = render_message(live.team, "resume", "agent", edition="api")
            agent.enqueue_message(f"retry-{len(agent.message_keys)}", message)

    async def _deliver(self) -> None:
        """Paste only into an empty input box that nobody is typing in. Enter is never sent alone."""
        agent, tmux, clock = self._agent, self._tmux, self._live.clock
        has_event_since_paste = self._last_event_at >= self._next_paste - RECEIPT_WITHIN
        if clock() < self._next_paste and not has_event_since_paste:
            return
        if time.time() - await to_thread.run_sync(tmux.last_keystroke, agent.pane) < TYPING:
            return
        state = agent.state
        screen = await to_thread.run_sync(tmux.screen, agent.pane)
        if agent.state is not state or not agent.pending_messages:
            return
        if not KINDS[agent.kind].can_take_message(screen):
            await to_thread.run_sync(tmux.ensure_min_height, agent.pane)
            if self._idle_seconds > IDLE_AFTER:
                remedy = Remedy("Send or clear what is there,", "attach", agent.id)
                agent.problem = Wait(
                    f"A message waits for {agent.id}'s input box.", AttentionKind.INPUT, remedies=(remedy,)
                )
            return
        if self._run:
            create_symlinks(self._live.team, output_name(agent.id), Path(self._run.worktree))
        agent.problem, self._next_paste = None, clock() + RECEIPT_WITHIN
        text = printable("\n\n".join(map(str, agent.pending_messages)))
        # Without the space, Enter after a last word such as `$name` or `@file` picks a completion.
        await to_thread.run_sync(tmux.submit, agent.pane, f"{text} ")

    def _handle_turn_end(self, run: Run) -> bool:
        agent = self._agent
        is_lead = agent.role_id == run.lead
        if is_lead and any(
            other.id != agent.id and not (other.is_done or other.copy)
            for other in read_agents(self._live.team, run.id)
        ):
            return False
        if agent.background and self._remind("background", "\n".join(agent.background)):
            return False
        needs_outcome = is_lead or agent.copy is Copy.VERIFY
        missing = self._missing_from_output(run, needs_outcome=needs_outcome)
        blockers = self._live.tasks.blockers(run.id)
        if not missing or any(blocker.raised_by == agent.id and blocker.is_open for blocker in blockers):
            agent.set_state(AgentState.COMPLETED)
            return bool(agent.background)
        if not self._remind("outcome" if needs_outcome else "output"):
            remedy = Remedy("Tell it what to do", "message", agent.id)
            words = f"Its last words: {one_line(agent.last_output, 400)}"
            agent.problem = Wait(
                f"{agent.id} stopped without its {missing}. {words}",
                AttentionKind.NO_OUTPUT,
                remedies=(remedy,),
            )
        return False

    def _missing_from_output(self, run: Run, *, needs_outcome: bool) -> str:
        # An agent that has replaced the link with a folder has written to the first place only.
        places = (Path(run.worktree, ".team/output", self._files.output.name), self._files.output)
        output = next(filter(Path.exists, places), None)
        if not output:
            return "output"
        return "outcome" if needs_outcome and not read_outcome(read_output(output)) else ""

    def _remind(self, what: str, text: str = "") -> bool:
        """Send a reminder, unless it has had this one before. Return whether it was sent."""
        agent = self._agent
        if what in agent.reminded:
            return False
        agent.reminded.append(what)
        message = render_message(self._live.team, "remind", what, text=text, role=agent.role_id)
        agent.enqueue_message(f"remind-{what}-{len(agent.message_keys)}", message)
        return True


def judge_turn_end(event: AgentEvent, reply: LastReply | None) -> AgentEvent:
    """Decide whether an ACP agent's turn ended well, since the protocol does not mark an API error.

    It goes by what the proxy saw in this turn, and by the agent's words only where that saw nothing.
    """
    if not event.turn or event.error or event.type is EventType.INTERRUPTED:
        return event
    began, ended = event.turn
    if reply and began <= reply.time <= ended:
        if reply.error:
            return replace(event, type=EventType.FAILED, text=reply.message, error=reply.error)
        if event.type is EventType.STOPPED:
            return event
    if event.type is EventType.FAILED:
        return replace(event, error=error_kind(event.text))
    if said := _ERROR_AS_TEXT.search(event.text):
        return replace(event, type=EventType.FAILED, text=said[0].strip(), error=error_kind(said[0]))
    return event
