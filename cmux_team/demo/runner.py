"""Runs the demo's backlog to its end: in tmux on a terminal, otherwise as lines of progress."""

import os
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from cmux_team.actions import control
from cmux_team.adapters.environment import CLI, inherited
from cmux_team.demo.project import DemoProject
from cmux_team.errors import TeamError, ToolError
from cmux_team.model.candidate import ReworkReason
from cmux_team.model.events import SentBack, of_kind
from cmux_team.model.permissions import PERSON
from cmux_team.model.schedule import failed_dependency
from cmux_team.model.task import Status, TaskType
from cmux_team.model.times import epoch
from cmux_team.store.overview import Overview, read_overview
from cmux_team.store.runs import last_ended_run
from cmux_team.store.services import is_paused
from cmux_team.system.git import Git
from cmux_team.system.tmux import SESSION, Tmux

TIMEOUT = 120.0  # seconds in which the backlog must land, once nobody watches
ANSWER_DELAY = 12.0  # seconds in which a person who watches may answer the question
CLOSE_DELAY = 8.0  # seconds without a key press after which a finished demo closes
CLOSE_DELAY_AFTER_KEY = 45.0


class Outcome(NamedTuple):
    commits: list[str]
    highlights: list[str]  # what was caught, and what was asked
    waiting: list[str]  # what still needs the user
    not_landed: list[str]


@contextmanager
def web_page(project: DemoProject) -> Iterator[str]:
    """Serves the team's page, and gives its link."""
    command = [*CLI, "web", "--port", "0"]
    env = inherited(os.environ)
    with subprocess.Popen(
        command, cwd=project.team.root, env=env, stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            assert server.stdout
            yield server.stdout.readline().strip()
        finally:
            server.terminate()


def watch(project: DemoProject, backlog: Sequence[str], page_url: str) -> None:
    """Until the person detaches, or the backlog has ended and they have stopped looking around."""
    tmux = Tmux(project.team.key)
    _set_status_line(tmux, "Demo: the agents are scripted.")
    tmux("set-option", "-g", "status-format[1]", f" The same in a browser: {page_url}")
    env = {name: value for name, value in os.environ.items() if name != "TMUX"}
    with subprocess.Popen(tmux.attach_command(), env=env) as client:
        try:
            with suppress(ToolError):  # the person may detach, or end tmux, at any moment
                _wait_until_done(project, backlog, tmux, lambda: client.poll() is None)
                tmux("detach-client", "-s", f"={SESSION}")
                client.wait()
        finally:
            client.terminate()


def _wait_until_done(
    project: DemoProject, backlog: Sequence[str], tmux: Tmux, is_attached: Callable[[], bool]
) -> None:
    began = time.time()
    while is_attached() and not _has_ended(overview := read_overview(project.team), backlog):
        _answer_questions(project, overview, after=ANSWER_DELAY)
        time.sleep(0.2)
    ended = time.time()
    while is_attached():
        pressed = max(map(float, tmux("list-clients", "-F", "#{client_activity}").split()), default=0)
        closing = max(ended + CLOSE_DELAY, pressed + CLOSE_DELAY_AFTER_KEY if pressed > began + 2 else 0)
        if closing <= time.time():
            return
        _set_status_line(tmux, f"Demo over: closes in {closing - time.time():.0f} s, or on q.")
        time.sleep(0.25)


def _answer_questions(project: DemoProject, overview: Overview, *, after: float) -> None:
    for item in overview.attention:
        if item.blocker_id and time.time() - epoch(overview.store[item.blocker_id].task.created_at) >= after:
            with suppress(TeamError):  # the person may have answered just now
                control.answer(project.team, PERSON, item.blocker_id, project.model.script.answer)


def _set_status_line(tmux: Tmux, text: str) -> None:
    options = {
        "status": "2",
        "status-style": "bg=colour24,fg=colour255",
        "status-left-length": "50",
        "status-left": f"#[bold] {text} #[default] ",
    }
    commands = [word for name, value in options.items() for word in (";", "set-option", "-g", name, value)]
    tmux(*commands[1:])


def progress(project: DemoProject, backlog: Sequence[str], *, from_now: bool) -> Iterator[str]:
    """Each thing that happens, once, until the backlog has ended."""
    project.model.skip_delay.set()
    if is_paused(project.team):  # by a person who has since left
        control.resume(project.team, PERSON)
    reported = set(_messages(read_overview(project.team)) if from_now else ())
    deadline = time.monotonic() + TIMEOUT
    while time.monotonic() < deadline:
        overview = read_overview(project.team)
        yield from (message for message in _messages(overview) if message not in reported)
        reported.update(_messages(overview))
        _answer_questions(project, overview, after=0)
        if _has_ended(overview, backlog) or not overview.manager:
            return
        time.sleep(0.05)


def _messages(overview: Overview) -> Iterator[str]:
    for entry in overview.store.listed():
        if not entry.is_open and entry.task.type is TaskType.BLOCKER:
            yield f"{entry.raised_in}  Answered: {entry.journal}"
        elif not entry.is_open:
            yield f"{entry.id}  {entry.journal.partition(chr(10))[0]}"
    for run in overview.runs.values():
        yield f"{run.id}  Started: {run.task.title}"
        for agent in overview.agents[run.id]:
            if agent.id != run.lead_id:
                yield f"{run.id}  The {run.lead} spawned its {agent.role}: {agent.title}"
        for event in of_kind(overview.store.history.events(run.id, kinds=(SentBack,)), SentBack):
            yield f"{run.id}  Sent back to the lead: {event.cause}."
            if event.reason == ReworkReason.WEAKER_TESTS:
                yield from (f"{run.id}  {line}" for line in event.evidence.splitlines())
    for item in overview.attention:
        reason = item.reason.partition("\n")[0].partition(", so it")[0]
        yield f"{item.task_id or '   '}  Needs you (the demo goes on): {reason}"


def _has_ended(overview: Overview, backlog: Sequence[str]) -> bool:
    entries = overview.store.entries
    return all(not entries[task_id].is_open or failed_dependency(task_id, entries) for task_id in backlog)


def outcome(project: DemoProject, backlog: Sequence[str]) -> Outcome:
    overview, git = read_overview(project.team), Git(project.team.root)
    log = git("log", "--first-parent", "--reverse", "--format=%h %s", "main")
    entries = overview.store.entries
    landed = {
        it.id
        for it in entries.values()
        if it.status is Status.CLOSED and it.deliverable and it.deliverable.sha
    }
    return Outcome(
        log.splitlines()[1:],
        list(_highlights(overview)),
        [
            f"{it.task_id} {entries[it.task_id].task.title} ({it.kind})"
            for it in overview.attention
            if it.task_id
        ],
        [task_id for task_id in backlog if task_id not in landed],
    )


def _highlights(overview: Overview) -> Iterator[str]:
    for entry in overview.store.listed():
        run = last_ended_run(overview.store.team, entry.id)
        if run and ReworkReason.WEAKER_TESTS in run.rework_reasons:
            yield f"{entry.id}  Caught: its agent skipped a test that it broke. The work went back to it."
        if entry.task.type is TaskType.BLOCKER and entry.status is Status.CLOSED:
            yield f'{entry.raised_in}  Asked: "{entry.task.title}" Answered: "{entry.journal}"'
