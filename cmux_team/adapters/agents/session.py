"""The `AgentSession` of an agent in a tmux pane: launches it, notices its end, and launches it again."""

import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import anyio
import msgspec
from anyio import to_thread

from cmux_team.adapters.agents import launch
from cmux_team.adapters.agents.registry import KINDS, pod_problem
from cmux_team.adapters.agents.turns import TurnMonitor, judge_turn_end
from cmux_team.adapters.environment import team_environment
from cmux_team.adapters.workspace.worktree import task_git
from cmux_team.analysis.secrets import hide_secrets
from cmux_team.errors import RETRYABLE_ERRORS, ExecutorError, InfraError, JobLost, TeamError
from cmux_team.model.agent import Agent, AgentEvent, AgentState, ApiError, EventType, HandOver
from cmux_team.model.job import wait_after_lost_job
from cmux_team.model.run import Run
from cmux_team.model.schedule import available_fallback, has_fallback_with_quota
from cmux_team.model.spend import reached_cap, reached_limit, reached_reserve
from cmux_team.model.text import one_line
from cmux_team.model.wait import AttentionKind, Wait
from cmux_team.prompts.briefs import WorkSoFar, render_hand_over
from cmux_team.store.files import atomic_write, is_locked
from cmux_team.store.inbox import InboxEntry, list_inbox
from cmux_team.store.live import LiveTeam
from cmux_team.store.routes import proxy_is_up
from cmux_team.store.runs import AgentFiles
from cmux_team.store.team import Team
from cmux_team.system import process, process_tree
from cmux_team.system.tmux import Tmux

CLAIM_SECONDS = 15.0  # for a new pane's wrapper to take its launch
MAX_LOST_PANES = 25  # in a row; past this, it must be the agent that closes its own pane
RETRY_SECONDS = 2.0
CLUSTER_RETRY_SECONDS = 10.0
PROBE_SECONDS = 0.5
CANNOT_EXECUTE = (126, 127)  # a shell's exit codes for a program that cannot run, and for one that is missing
RPC_TIMEOUT = 120.0
COMMAND_START_SECONDS = 15.0  # for a `cmux-team` command that was left running to begin its wait


class Panes:
    """The team's tmux server, and the sessions in it."""

    def __init__(self, live: LiveTeam) -> None:
        self.live = live
        self.tmux = Tmux(live.team.key)
        # By task: two panes that open at once would each make the task's window.
        self.window_locks: defaultdict[str, anyio.Lock] = defaultdict(anyio.Lock)

    def open_session(self, agent: Agent, run: Run | None, may_act: Callable[[Agent], bool]) -> "PaneSession":
        return PaneSession(self, agent, run, may_act)


class PaneSession:
    def __init__(self, panes: Panes, agent: Agent, run: Run | None, may_act: Callable[[Agent], bool]) -> None:
        self.agent = agent
        self._panes, self._live, self._may_act = panes, panes.live, may_act
        self._task_run = run
        self._run = run.in_copy(agent.copy) if run else None
        self._files = AgentFiles(self._live.team, agent.id)
        self._turns = TurnMonitor(self._live, panes.tmux, agent, self._run)
        self._tag = launch.agent_tag(self._live.team, agent)
        self._saved = msgspec.json.encode(agent) if self._files.record.exists() else b""
        self._saved_state = agent.state
        self._save_lock, self._kill_lock = anyio.Lock(), anyio.Lock()
        self._claim_deadline = self._next_probe = self._next_try = 0.0
        # After a lost pod, it is launched at this time, or as soon as these settings are replaced.
        self._next_pod = (0.0, self._live.settings)
        self._failed_start = ""  # why its profile could not start
        self._exited_at: float | None = None
        self._may_have_processes = agent.launches > 0 or is_locked(self._files.pane_lock)

    async def supervise(self) -> None:
        while True:
            changed = self._live.changes.next_change()
            try:
                await self._step()
                await self.save()
            except RETRYABLE_ERRORS as error:  # a failed call does not mean that the agent has died
                self._live.log("agent_step_failed", agent=self.agent.id, error=error)
                await anyio.sleep(RETRY_SECONDS)
            with anyio.move_on_after(self._turns.poll_interval()):
                await changed.wait()

    async def receive(self, entry: InboxEntry) -> None:
        agent, payload = self.agent, entry.path.read_bytes()
        if entry.launch not in ("", agent.launch):
            return  # it is from an earlier launch
        if entry.form == "hook":
            event = KINDS[agent.kind].parse_hook(payload)
        else:
            event = msgspec.json.decode(payload, type=AgentEvent)
        if event and event.turn:
            self._live.reload_usage()
            event = judge_turn_end(event, self._live.usage.last_reply.get(agent.id))
        if event and entry.launch:
            self._apply(event)
        elif event and event.type is EventType.MESSAGE:
            agent.enqueue_message(entry.path.name, event.text)
        await self.save()

    async def send(self, key: str, text: str) -> None:
        if key not in self.agent.message_keys:
            self.agent.reminded.clear()  # it has new work, and may forget its output again
            self.agent.enqueue_message(key, text)
        await self.save()

    async def hand_over(self, hand_over: HandOver, key: str, text: str) -> None:
        """The processes of the earlier conversation are ended before the next launch."""
        assert self._run, "the Master is never handed over"
        if key not in self.agent.message_keys:
            self.agent.forget_handled_messages()
            self._begin_conversation(self._run, hand_over, await self._write_note(self._run, hand_over))
        await self.send(key, text)

    async def stop(self, state: AgentState, problem: Wait | None = None) -> None:
        self.agent.set_state(state, problem)
        await self._kill_processes()

    async def save(self) -> None:
        agent = self.agent
        if agent.state is not self._saved_state:
            self._saved_state, agent.since = agent.state, time.time()
            self._turns.note_activity()
            self._live.log(
                f"agent_{agent.state}", agent=agent.id, reason=agent.problem and agent.problem.reason
            )
        if msgspec.json.encode(agent) == self._saved and not self._save_lock.locked():
            return
        async with self._save_lock:  # or an older state could reach the disk last
            encoded = msgspec.json.encode(agent)
            if encoded != self._saved:
                await self._live.write(atomic_write, self._files.record, encoded)
                self._saved = encoded

    async def _step(self) -> None:
        agent = self.agent
        if agent.launch and self._wrapper_died():
            self._apply(AgentEvent(EventType.LOST))
        if any(self._files.rpc_dir.glob("*.call")):
            await to_thread.run_sync(self._answer_calls, abandon_on_cancel=True)
        await self._hand_over_if_stuck()
        if agent.state is AgentState.QUEUED:
            await self._launch_when_allowed()
        elif agent.state is AgentState.KILLED and self._may_have_processes:
            await self._kill_processes()
        elif agent.launch:
            if await self._turns.follow(may_act=self._may_act(agent)):
                await self._kill_processes()
        elif agent.state is AgentState.IDLE:
            await self._complete_after_exit()

    def _apply(self, event: AgentEvent) -> None:
        agent, was_starting = self.agent, self.agent.state is AgentState.STARTING
        agent.apply_event(msgspec.structs.replace(event, text=hide_secrets(self._live.settings, event.text)))
        self._turns.note_activity()
        if event.type is EventType.LOST and event.text:
            self._live.log("agent_lost", agent=agent.id, reason=event.text)
        if event.type in (EventType.ACTED, EventType.STOPPED):
            self._turns.note_reply()
        elif event.type is EventType.CLEARED:
            self._live.log("agent_cleared", agent=agent.id)
        elif event.type is EventType.LOST and event.text and self._is_in_pod:
            self._note_lost_pod(event.text)
        elif event.type is EventType.LOST and agent.lost_pane_count > MAX_LOST_PANES:
            agent.lost_pane_count = 0
            agent.crash(f"lost its pane {MAX_LOST_PANES} times in a row", event.text)
        elif event.type is EventType.EXITED and agent.state is AgentState.CRASHED and self._run:
            self._live.reload_usage()
            if self._is_at_usage_limit() or (agent.id in self._live.usage.held and self._is_at_cap()):
                agent.set_state(AgentState.QUEUED)  # it gave up on a request that we or the API held back
            elif was_starting or event.code in CANNOT_EXECUTE:
                self._note_failed_start(agent.last_output)

    @property
    def _is_in_pod(self) -> bool:
        return self._run is not None and self._live.settings.executor.runs_agents

    def _note_lost_pod(self, reason: str) -> None:
        agent, live = self.agent, self._live
        if agent.state is AgentState.QUEUED:
            wait, seconds = wait_after_lost_job(agent.task_id, reason, agent.lost_pane_count)
            agent.set_state(AgentState.QUEUED, wait if seconds else None)
            self._next_pod = (live.clock() + seconds, live.settings)

    def _wrapper_died(self) -> bool:
        """Whether the pane's wrapper has gone without an event, as after a SIGKILL or a reboot."""
        now = self._live.clock()
        if now < self._next_probe:
            return False
        self._next_probe = now + PROBE_SECONDS
        is_starting = not self.agent.pid and now < self._claim_deadline
        if is_starting or is_locked(self._files.pane_lock):
            return False
        self._files.launch.unlink(missing_ok=True)  # from here on, no wrapper can claim it
        has_unread_event = any(entry.agent_id == self.agent.id for entry in list_inbox(self._live.team))
        return not (has_unread_event or is_locked(self._files.pane_lock))

    async def _kill_processes(self) -> None:
        """The launch id is cleared first, so that the agent's death is not taken for a crash."""
        self.agent.launch, self.agent.pane, self.agent.pid = "", "", 0
        async with self._kill_lock:  # A kill that is still going on would hit the next launch.
            await self.save()
            self._files.launch.unlink(missing_ok=True)
            await to_thread.run_sync(process_tree.kill_tagged, self._tag)
            self._may_have_processes = False

    def _answer_calls(self) -> None:
        """Carry out the calls that the agent has left from inside the sandbox, as that agent."""
        team = self._live.team
        env = team_environment(team) | {"CMUX_TEAM_AGENT_ID": self.agent.id}
        for call in sorted(self._files.rpc_dir.glob("*.call")):
            try:
                taken = call.rename(call.with_suffix(".taken"))  # so that it is carried out once at most
            except FileNotFoundError:  # the agent has stopped waiting, and has taken it back
                continue
            argv = [sys.executable, "-P", "-m", "cmux_team.actions", str(team.root), str(taken)]
            process.run(argv, cwd=team.root, env=env, timeout=RPC_TIMEOUT)

    # Handing over. The engine decides on a fresh lead and on an escalation, and the session on a fallback.

    def _find_fallback(self) -> str | None:
        with suppress(TeamError):  # its profile is gone from the settings, which its launch reports
            return _find_fallback(self._live, self.agent, self._run) if self._run else None
        return None

    def _note_failed_start(self, output: str) -> bool:
        """True if there is a fallback. The agent is then queued for it, so this costs no attempt."""
        if self._find_fallback():
            self._failed_start = f"could not start ({one_line(output, 200) or 'no output'})"
            self.agent.set_state(AgentState.QUEUED)
        return bool(self._failed_start)

    async def _hand_over_if_stuck(self) -> None:
        live, agent, run = self._live, self.agent, self._run
        if not (run and (name := self._find_fallback())):
            return
        if cause := self._failed_start or _reason_to_hand_over(live, agent, run):
            self._failed_start = ""
            hand_over = HandOver(name, cause)
            note = await self._write_note(run, hand_over)
            if agent.state is not AgentState.KILLED:  # A person may have ended it meanwhile.
                self._begin_conversation(run, hand_over, note)
            await self._kill_processes()

    async def _write_note(self, run: Run, hand_over: HandOver) -> str:
        live, agent = self._live, self.agent
        if not agent.launches:
            return ""
        work = await to_thread.run_sync(_work_so_far, live.team, run)
        previous, events = _profile_name(live, agent, run), live.events(run.id)
        return render_hand_over(live.team, run, agent, events, work, previous=previous, cause=hand_over.cause)

    def _begin_conversation(self, run: Run, hand_over: HandOver, note: str) -> None:
        live, agent = self._live, self.agent
        agent.hand_over(hand_over, _profile_name(live, agent, run), note)
        live.log(
            "agent_handed_over", agent=agent.id, to=_profile_name(live, agent, run), reason=hand_over.cause
        )

    # Launching.

    def _is_at_cap(self) -> bool:
        return bool(reached_cap(self._live.settings.budget, self._live.usage, self.agent.task_id))

    def _is_at_usage_limit(self) -> bool:
        profile, model = launch.choose_profile(self._live.settings, self.agent, self._run)
        return bool(reached_limit(self._live.usage, profile, model, time.time()))

    def _may_launch(self) -> bool:
        live = self._live
        if not self._may_act(self.agent) or live.clock() < self._next_try:
            return False
        if live.clock() < self._next_pod[0] and live.settings is self._next_pod[1]:
            return False
        if self._run and (self._is_at_cap() or self._is_at_usage_limit()):
            return False
        return not live.settings.trace.enabled or proxy_is_up(live.team)

    async def _launch_when_allowed(self) -> None:
        agent, launches = self.agent, self.agent.launches
        try:
            if self._may_launch() and self._may_have_processes:
                await self._kill_processes()
            if self._run and self._is_in_pod and self._may_launch():
                await self._open_pod(self._run)
            if agent.state is AgentState.QUEUED and self._may_launch():  # either may have changed meanwhile
                await self._launch()
        except JobLost as error:
            agent.lost_pane_count += 1
            self._note_lost_pod(str(error))
        except (InfraError, OSError) as error:
            is_cluster = isinstance(error, ExecutorError)
            self._next_try = self._live.clock() + (CLUSTER_RETRY_SECONDS if is_cluster else RETRY_SECONDS)
            if not agent.pid:  # tmux may have opened the pane all the same
                agent.launch, agent.launches = "", launches
                kind = AttentionKind.EXECUTOR if is_cluster else AttentionKind.ERROR
                problem = Wait(f"{agent.id} cannot be launched yet: {error}", kind)
                agent.set_state(AgentState.QUEUED, problem)
        except TeamError as error:
            agent.launch = ""
            agent.crash("could not be launched", str(error))
            if self._note_failed_start(str(error)):
                agent.launches = launches

    async def _open_pod(self, run: Run) -> None:
        from cmux_team.adapters.kubernetes.workspace import PodWorkspace  # most teams never need it

        live, agent = self._live, self.agent
        if problem := pod_problem(launch.choose_profile(live.settings, agent, run).profile):
            raise TeamError(problem)
        workspace = PodWorkspace(live.team, live.settings, self._task_run or run, agent.copy)
        await workspace.open(live, is_first_launch=agent.id == run.lead_id and not agent.launches)

    async def _launch(self) -> None:
        live, agent, run = self._live, self.agent, self._run
        profile, model = launch.choose_profile(live.settings, agent, run)
        if agent.kind != profile.kind:
            agent.kind, agent.session = profile.kind, ""
        agent.launch = os.urandom(4).hex()
        agent.launches += 1
        agent.last_message_in_prompt = len(agent.message_keys)
        agent.set_state(AgentState.STARTING)
        self._may_have_processes, self._exited_at = True, None
        as_launched = msgspec.structs.replace(
            agent, model=model, pending_messages=list(agent.pending_messages)
        )
        await self.save()
        agent.untraced = await to_thread.run_sync(
            launch.write_launch, live.team, live.settings, as_launched, run
        )
        is_first_of_task = run is not None and agent.role_id == run.lead and agent.launches == 1
        async with self._panes.window_locks[agent.task_id]:
            await to_thread.run_sync(
                lambda: launch.open_pane(live.team, self._panes.tmux, agent, run, alone=is_first_of_task)
            )
        self._claim_deadline = live.clock() + CLAIM_SECONDS
        self._turns.note_launch()

    # After a `command` agent has exited.

    async def _complete_after_exit(self) -> None:
        """It has finished once its `await-` commands have. Whatever else it left running is ended."""
        agent, now = self.agent, self._live.clock()
        if self._exited_at is None:
            self._exited_at = now
        if is_locked(self._files.await_lock, shared=True):
            self._exited_at = now
            agent.awaiting = True
        elif now >= self._next_try:
            may_be_starting = now - self._exited_at < COMMAND_START_SECONDS
            agent.awaiting = await to_thread.run_sync(self._end_leftovers, may_be_starting)
            self._next_try = now + PROBE_SECONDS if agent.awaiting else 0
            if agent.state is AgentState.IDLE and not agent.awaiting:
                agent.set_state(AgentState.COMPLETED)

    def _end_leftovers(self, spare_our_commands: bool) -> bool:
        """Kill what the agent left running. Return True, and kill nothing, if our command is starting."""
        command_lines = process_tree.command_lines(self._tag)
        if spare_our_commands and any(map(_is_our_command, command_lines)):
            return True
        if len(command_lines) > 1:  # more than its wrapper, which stays to show the last output
            process_tree.kill_tagged(self._tag)
        return False


def _is_our_command(argv: list[str]) -> bool:
    """Whether it is `cmux-team`, also behind `nohup`, or the `python -m cmux_team` that this becomes."""
    return any(Path(word).name in ("cmux-team", "cmux_team") for word in argv[:4])


# `fallback` hands an agent's work to another profile, while its own is at a usage limit or cannot start.


def _profile_name(live: LiveTeam, agent: Agent, run: Run) -> str:
    return live.settings.profile_name(agent.role, agent.profile, run.task.agent)


def _find_fallback(live: LiveTeam, agent: Agent, run: Run) -> str | None:
    profile = live.settings.profile(_profile_name(live, agent, run))
    return available_fallback(live.settings, live.usage, profile, time.time())


def _reason_to_hand_over(live: LiveTeam, agent: Agent, run: Run) -> str:
    """Why it cannot go on, such as "is not logged in". It is empty in the middle of a turn."""
    if agent.state not in (AgentState.QUEUED, AgentState.STALLED):
        return ""
    profile, model = live.settings.choose_agent(agent.role, agent.profile, agent.model, run.task.agent)
    if limit := reached_limit(live.usage, profile, model, time.time()):
        return f"reached {limit.describe()}"
    # An agent that has begun finishes where it is: the reserve only moves work that has cost nothing yet.
    window = (
        None if agent.launches else reached_reserve(live.settings.budget, live.usage, profile, time.time())
    )
    if window and has_fallback_with_quota(live.settings, live.usage, profile, time.time()):
        return f"had only the reserve of its {window.name} usage window left"
    if agent.state is AgentState.STALLED and agent.error is ApiError.LOGIN:
        return "is not logged in"
    # Without the proxy, a limit shows only as the same error, retry after retry.
    is_limited = agent.has_given_up and agent.error is ApiError.RATE_LIMIT
    return "reached a usage limit" if is_limited else ""


def _work_so_far(team: Team, run: Run) -> WorkSoFar:
    git = task_git(team, run, Path(run.worktree))
    commits = git.run("log", "--oneline", "--no-merges", f"refs/heads/{run.base}..HEAD").out
    return WorkSoFar(commits, git.run("status", "--short").out)
