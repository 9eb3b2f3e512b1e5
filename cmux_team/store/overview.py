"""The whole team at one moment, read from its files. `status`, the dashboard and `notify` all show this."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from msgspec import Struct

from cmux_team.errors import TeamError
from cmux_team.model.agent import MASTER, Agent, AgentState
from cmux_team.model.attention import (
    Attention,
    agent_items,
    budget_items,
    by_urgency,
    question_items,
    slow_check_items,
    wait_items,
)
from cmux_team.model.events import (
    AboutChange,
    AgentKilled,
    Delivered,
    Event,
    Messaged,
    SentBack,
    approval_of,
    pending_rejections,
    undelivered_messages,
)
from cmux_team.model.job import CommandProgress, RunningCommand
from cmux_team.model.run import Run
from cmux_team.model.schedule import Plan, held_by_usage_limits, job_slots_in_use, plan, team_pause
from cmux_team.model.settings import Settings
from cmux_team.model.spend import UsageSnapshot
from cmux_team.model.task import Status, TaskEntry
from cmux_team.model.text import last_lines, one_line, without_terminal_escapes
from cmux_team.model.wait import SLOT, AttentionKind, Wait
from cmux_team.remedies import START, Remedy
from cmux_team.store.check_cache import read_check_cache, reason_to_take_turns
from cmux_team.store.files import is_locked, read_or_none
from cmux_team.store.hooks import hook_questions
from cmux_team.store.log import read_tail
from cmux_team.store.runs import AgentFiles, read_agent, read_agents, read_runs, running_command_path
from cmux_team.store.services import ManagerRecord, base_branch, crash_reports, is_paused, read_manager
from cmux_team.store.settings import ACCEPT, LiveSettings, live_settings
from cmux_team.store.task_store import TaskStore
from cmux_team.store.task_sync import read_tasks
from cmux_team.store.team import Team
from cmux_team.store.usage import read_usage

LOW_DISK = 4 * 1024 * 1024
_SHOWN_EVENTS = (Messaged, Delivered, AgentKilled, AboutChange, SentBack)
STOPPED = Wait("the team to be started", remedies=(START,))


class Overview(Struct):
    store: TaskStore
    settings: Settings
    manager: ManagerRecord | None
    paused: bool
    master: Agent | None
    runs: dict[str, Run]
    agents: dict[str, list[Agent]]  # by task
    usage: UsageSnapshot
    waits: dict[str, Wait]  # of ready and running tasks
    attention: list[Attention] = []
    blockers: dict[str, str] = {}  # by task: the id of the first open blocker that it waits for
    commands: dict[str, CommandProgress] = {}  # by task: its `setup`, `check` or `accept`, while one runs
    messages: dict[str, list[str]] = {}  # by agent: what `send-agent` has queued for it

    @property
    def slots_in_use(self) -> int:
        at_work = [run for run in self.runs.values() if run.waiting is None]
        return len(at_work) - job_slots_in_use(self.settings, at_work)

    def describe_slots(self) -> str:
        in_use, limit = self.slots_in_use, self.settings.max_conductors
        if in_use > limit:  # the limit was lowered, and no task is stopped for that
            return f"{in_use} tasks at work; from now on at most {limit}"
        return f"{in_use} of {limit} slots in use"

    @property
    def all_agents(self) -> list[Agent]:
        return [*filter(None, [self.master]), *(agent for group in self.agents.values() for agent in group)]

    @property
    def notices(self) -> list[str]:
        """Things that a person should know, but that block nothing."""
        unchecked = []
        if not self.settings.check:
            unchecked = ['No "check" is set in team.json, so all work waits for your approval.']
        elif not self.settings.check_command:
            unchecked = ['"check" is "true" in team.json, so work lands unchecked.']
        untraced = sorted(
            {f"Running untraced: {agent.untraced}." for agent in self.all_agents if agent.untraced}
        )
        turns = []
        if reason := reason_to_take_turns(self.store.team, self.settings):
            turns = [
                f"Checks take turns: {reason}. Tests that use $CMUX_TEAM_PORT do not collide over a port. "
                'Once you change "check" or "setup", checks run side by side again.'
            ]
        loops = [agent.latest_loop for agent in self.all_agents if agent.latest_loop]
        return unchecked + turns + untraced + loops

    def subject_of(self, item: Attention) -> str:
        entry = self.store.entries.get(item.task_id or "")
        return f"{entry.id} {entry.task.title}" if entry else item.agent_id or "the team"

    def agent_for(self, task_id: str, agent_id: str = "") -> Agent | None:
        """The named agent, or else the task's lead. None if it is not part of the team now."""
        run = self.runs.get(task_id)
        wanted = agent_id or (run.lead_id if run else "")
        candidates = (self.master, *self.agents.get(task_id, ()))
        return next((agent for agent in candidates if agent and agent.id == wanted), None)


def read_overview(team: Team, store: TaskStore | None = None) -> Overview:
    store = store or read_tasks(team)
    live = live_settings(team)
    settings = live.settings
    manager = read_manager(team)
    usage = read_usage(team)
    paused = is_paused(team)
    # A task may have started or ended since the store was read.
    runs = {run.id: run for run in read_runs(team) if _is_assigned(store.entries.get(run.id))}
    events = {task_id: store.history.events(task_id, kinds=_SHOWN_EVENTS) for task_id in ("", *runs)}
    pause, refused = (manager.pause, manager.refused) if manager else (STOPPED, {})
    waits = plan_team(store, list(runs.values()), settings, usage, pause, held=refused).waits
    for run in runs.values():
        if run.waiting and not _has_person_acted(store[run.id], run, events[run.id]):
            waits[run.id] = run.waiting
        elif not manager:
            waits[run.id] = STOPPED
    master = read_agent(team, MASTER) if manager and settings.master else None
    agents = {task_id: current_agents(team, task_id, has_manager=bool(manager)) for task_id in runs}
    overview = Overview(store, settings, manager, paused, master, runs, agents, usage, waits)
    for message in (each for of_task in events.values() for each in undelivered_messages(of_task)):
        overview.messages.setdefault(message.agent_id, []).append(message.text)
    for task_id in runs if manager else ():
        if command := _read_progress(team, task_id):
            overview.commands[task_id] = command
    items = [*_team_items(overview, live), *_task_items(overview)]
    for item in items:
        if item.task_id and item.blocker_id:
            overview.blockers.setdefault(item.task_id, item.blocker_id)
    overview.attention = by_urgency(items, store.entries)
    return overview


def current_agents(team: Team, task_id: str, *, has_manager: bool) -> list[Agent]:
    """Only the manager updates the records. Without it, an agent whose process is gone reads as queued."""
    agents = read_agents(team, task_id)
    for agent in () if has_manager else agents:
        if not is_locked(AgentFiles(team, agent.id).pane_lock):
            agent.pane, agent.pid = "", 0
            if not agent.is_done:
                agent.set_state(AgentState.QUEUED)
    return agents


def plan_team(
    store: TaskStore,
    runs: Sequence[Run],
    settings: Settings,
    usage: UsageSnapshot,
    pause: Wait | None,
    *,
    held: Mapping[str, Wait],
) -> Plan:
    """The scheduler starts tasks by this plan, and `status` shows its waits, so the two always agree."""
    default_base = ""
    with suppress(TeamError):  # it shows when a task is to start
        default_base = base_branch(store.team, settings)
    in_jobs = job_slots_in_use(settings, (run for run in runs if run.waiting in (None, SLOT)))
    return plan(
        store.entries,
        runs,
        slots=settings.max_conductors + in_jobs,
        held={**held_by_usage_limits(store.entries, settings, usage, time.time()), **held, **store.held},
        pause=pause or team_pause(settings, usage, is_paused(store.team)),
        default_base=default_base,
    )


def _is_assigned(entry: TaskEntry | None) -> bool:
    return entry is not None and entry.status is Status.ASSIGNED


def _has_person_acted(entry: TaskEntry, run: Run, events: Sequence[Event]) -> bool:
    """Whether the run waits for something that a person has just done, which the manager has yet to see."""
    kind = run.waiting.attention_kind if run.waiting else None
    if kind is AttentionKind.APPROVAL and run.candidate:
        approval = approval_of(events, run.candidate.change_id)
        is_approved = approval is not None and set(run.awaits_approval_of) <= set(approval.gates)
        return is_approved or bool(pending_rejections(events))
    return kind is AttentionKind.TAKEN and entry.submission > run.rework_count


def _read_progress(team: Team, task_id: str) -> CommandProgress | None:
    if not (command := read_or_none(running_command_path(team, task_id), RunningCommand)):
        return None
    log, last_output_at = team.root / command.log, command.started_at
    with suppress(FileNotFoundError):  # it is about to be made
        last_output_at = log.stat().st_mtime
    last_line = one_line(last_lines(without_terminal_escapes(read_tail(log, 4096)), 1), 200)
    usual = None if command.name == "setup" else read_check_cache(team).usual_seconds
    return CommandProgress(command.name, command.log, command.started_at, last_line, last_output_at, usual)


def _team_items(overview: Overview, live: LiveSettings) -> Iterator[Attention]:
    team = overview.store.team
    disk = os.statvfs(team.root)
    # It is checked here because, with a full disk, the manager cannot record it.
    if disk.f_bavail * disk.f_frsize < LOW_DISK:
        yield Attention(
            None,
            AttentionKind.DISK,
            f"The disk that holds {team.folder} is full. Free some space; no work is lost.",
        )
    for service, output in crash_reports(team).items():
        facts = f"The {service} keeps crashing.\n{last_lines(output, 12)}"
        remedy = Remedy("Fix the cause, then start it", "start")
        yield Attention(None, AttentionKind.CRASH_LOOP, facts, remedies=(remedy,))
    if live.problem:
        reason = f"{live.problem} Until then, the last valid settings apply."
        yield Attention(None, AttentionKind.SETTINGS, reason)
    if live.difference:
        yield Attention(None, AttentionKind.SETTINGS, live.difference, remedies=(ACCEPT,))
    for question in hook_questions(team):
        yield Attention(None, AttentionKind.HOOK, question)
    for alert in overview.manager.alerts.values() if overview.manager else ():
        yield Attention(
            None, alert.attention_kind or AttentionKind.ERROR, alert.reason, remedies=alert.remedies
        )
    for limit in overview.usage.active_limits(time.time()):
        reason = (
            f"The model API has reached {limit.describe()}.\nThe work that it holds goes on by itself then."
        )
        yield Attention(None, AttentionKind.LIMIT, reason)
    for problem in overview.store.problems.values():
        yield Attention(None, AttentionKind.FILE, problem.facts, remedies=problem.remedies)


def _task_items(overview: Overview) -> Iterator[Attention]:
    store = overview.store
    all_agents = overview.all_agents
    yield from agent_items(
        [each for each in all_agents if overview.manager or each.state is AgentState.CRASHED]
    )
    yield from question_items(store.entries)
    yield from wait_items(
        {task_id: wait for task_id, wait in store.held.items() if overview.waits.get(task_id) != wait}
    )
    yield from wait_items(overview.waits)
    yield from slow_check_items(overview.commands, time.time())
    yield from budget_items(overview.settings, overview.usage, list(overview.runs), all_agents)
