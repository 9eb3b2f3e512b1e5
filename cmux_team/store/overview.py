"""The whole team at one moment, read from its files. `status`, the dashboard and `notify` all show this."""

import os
import time
from collections.abc import Iterator

from msgspec import Struct

from cmux_team.model.agent import MASTER, Agent, AgentState
from cmux_team.model.attention import Attention, budget_items, question_items, wait_items
from cmux_team.model.run import Run
from cmux_team.model.schedule import plan, team_pause
from cmux_team.model.settings import Settings
from cmux_team.model.spend import Meter
from cmux_team.model.task import Status
from cmux_team.model.text import last_lines
from cmux_team.model.wait import Need, Wait
from cmux_team.store.board import Board
from cmux_team.store.intake import read_board
from cmux_team.store.meter import read_meter
from cmux_team.store.runs import read_agent, read_agents, read_run, running_ids
from cmux_team.store.services import ManagerRecord, crash_reports, is_paused, read_manager
from cmux_team.store.settings import live_settings
from cmux_team.store.team import Team

LOW_DISK = 4 * 1024 * 1024
STOPPED = Wait("the team to be started, with `cmux-team start`")


class Overview(Struct):
    board: Board
    settings: Settings
    manager: ManagerRecord | None
    paused: bool
    master: Agent | None
    runs: dict[str, Run]
    agents: dict[str, list[Agent]]  # by task
    meter: Meter
    waits: dict[str, Wait]  # of ready and running tasks
    attention: list[Attention] = []

    @property
    def slots_in_use(self) -> int:
        return sum(run.waiting is None for run in self.runs.values())

    @property
    def everyone(self) -> list[Agent]:
        return [*filter(None, [self.master]), *(agent for crew in self.agents.values() for agent in crew)]

    @property
    def notices(self) -> list[str]:
        """Worth knowing, though nothing waits for it."""
        unchecked = [] if self.settings.check else ['No "check" is set in team.json: work lands unchecked.']
        untraced = sorted(
            {f"Running untraced: {agent.untraced}." for agent in self.everyone if agent.untraced}
        )
        return unchecked + untraced


def read_overview(team: Team, board: Board | None = None) -> Overview:
    board, live, manager, meter = (
        board or read_board(team),
        live_settings(team),
        read_manager(team),
        read_meter(team),
    )
    settings, paused = live.settings, is_paused(team)
    found = filter(None, (read_run(team, task_id) for task_id in running_ids(team)))
    assigned = {entry.id for entry in board.entries.values() if entry.status is Status.ASSIGNED}
    runs = {run.id: run for run in found if run.id in assigned}
    pause = team_pause(settings, meter, paused, time.time()) if manager else STOPPED
    held = (manager.refused if manager else {}) | board.held
    waits = plan(
        board.entries, list(runs.values()), slots=settings.max_conductors, held=held, pause=pause
    ).waits
    waits |= {run.id: run.waiting or STOPPED for run in runs.values() if run.waiting or not manager}
    master = read_agent(team, MASTER) if manager and settings.master else None
    agents = {task_id: read_agents(team, task_id) for task_id in runs}
    overview = Overview(board, settings, manager, paused, master, runs, agents, meter, waits)
    overview.attention = [*_team_items(overview, live.problem), *_task_items(overview)]
    return overview


def _team_items(overview: Overview, settings_problem: str) -> Iterator[Attention]:
    team = overview.board.team
    disk = os.statvfs(team.folder)
    if disk.f_bavail * disk.f_frsize < LOW_DISK:  # found here, since the manager could not write it down
        yield Attention(
            None, Need.DISK, f"The disk that holds {team.folder} is full. Free some space; no work is lost."
        )
    for service, output in crash_reports(team).items():
        remedy = "Mend the cause, then run `cmux-team start`."
        yield Attention(
            None, Need.CRASH_LOOP, f"The {service} keeps crashing. {remedy}\n{last_lines(output, 12)}"
        )
    if settings_problem:
        yield Attention(None, Need.SETTINGS, f"{settings_problem} Until then the last good settings hold.")
    for trouble in overview.manager.troubles.values() if overview.manager else ():
        yield Attention(None, trouble.need or Need.ERROR, trouble.reason)
    for problem in overview.board.problems:
        yield Attention(None, Need.FILE, problem)


def _task_items(overview: Overview) -> Iterator[Attention]:
    board = overview.board
    everyone = overview.everyone
    for agent in everyone:
        is_current = overview.manager or agent.state is AgentState.CRASHED
        if agent.trouble and agent.trouble.need and is_current:
            yield Attention(agent.task_id or None, agent.trouble.need, agent.trouble.reason, agent.id)
    yield from question_items(board.entries, board.missing)
    yield from wait_items(
        {task_id: wait for task_id, wait in board.held.items() if overview.waits.get(task_id) != wait}
    )
    yield from wait_items(overview.waits)
    yield from budget_items(overview.settings, overview.meter, list(overview.runs), everyone)
