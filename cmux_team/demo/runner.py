"""Runs the demo: sets up a scratch project, takes its backlog to the end, and removes it afterwards."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from cmux_team.actions import control
from cmux_team.actions.tasks import create_task
from cmux_team.adapters.environment import CLI, inherited
from cmux_team.demo.model import Model, Script, read_script, serving
from cmux_team.errors import TeamError, ToolError
from cmux_team.lifecycle import start_stop
from cmux_team.lifecycle.init import init_team
from cmux_team.lifecycle.prerequisites import check_program, raise_on_failure
from cmux_team.model.candidate import ReworkReason
from cmux_team.model.events import SentBack, of_kind
from cmux_team.model.graph import failed_dependency
from cmux_team.model.permissions import PERSON
from cmux_team.model.run import Run
from cmux_team.model.task import Status, TaskType
from cmux_team.model.times import epoch
from cmux_team.store.files import atomic_write
from cmux_team.store.overview import Overview, read_overview
from cmux_team.store.runs import last_ended_run
from cmux_team.store.services import is_paused
from cmux_team.store.team import Team
from cmux_team.system.git import Git
from cmux_team.system.tmux import SESSION, Tmux

# The demo's repository has its own identity, and neither signs nor runs the user's hooks.
GIT_CONFIG = {
    "user.name": "cmux-team demo",
    "user.email": "demo@example.invalid",
    "commit.gpgsign": "false",
    "core.hooksPath": os.devnull,
}
EXIT_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

TIMEOUT = 120.0  # seconds in which the backlog must land, once nobody watches
ANSWER_DELAY = 12.0  # seconds in which a person who watches may answer the question
CLOSE_DELAY = 8.0  # seconds without a key press after which a finished demo closes
CLOSE_DELAY_AFTER_KEY = 45.0


class DemoProject(NamedTuple):
    team: Team
    model: Model

    def create_tasks(self) -> list[str]:
        """Returns the backlog: the tasks that the demo lands by itself."""
        backlog = []
        for task in self.model.script.tasks:
            fields = {"title": task.title, "role": task.role, "depends_on": task.depends_on}
            made = create_task(self.team, PERSON, body=task.body, ready=True, verify=task.verify, **fields)
            backlog += [] if task.needs_approval else [made.entry.id]
        return backlog


@contextmanager
def demo_project(*, dashboard: bool, keep: bool = False) -> Iterator[DemoProject]:
    """A running team with no tasks yet. However the block ends, none of its processes is left."""
    for program in ("git", "tmux"):
        raise_on_failure(check_program(program))
    os.environ["no_proxy"] = "127.0.0.1"  # the model is here, whatever HTTP proxy the user has
    script = read_script()
    with ExitStack() as undo:
        for number in EXIT_SIGNALS:
            undo.callback(signal.signal, number, signal.signal(number, _interrupt))
        folder = Path(tempfile.mkdtemp(prefix="cmux-team-demo-")).resolve()
        if not keep:
            undo.callback(shutil.rmtree, folder, ignore_errors=True)
        model = undo.enter_context(serving(script))
        team = _create_project(folder, script, model.url)
        undo.callback(start_stop.stop, team, PERSON)
        undo.callback(_ignore_exit_signals)
        start_stop.start(team, PERSON, dashboard=dashboard)
        yield DemoProject(team, model)


def _interrupt(*_: object) -> None:
    _ignore_exit_signals()
    raise KeyboardInterrupt


def _ignore_exit_signals() -> None:
    """Ignore signals, so that a second Ctrl-C does not interrupt the cleanup."""
    for number in EXIT_SIGNALS:
        signal.signal(number, lambda *_: None)


def _create_project(folder: Path, script: Script, model_url: str) -> Team:
    root = folder / "tally"
    for name, text in script.project.items():
        atomic_write(root / name, text, durable=False)
    git = Git(root)
    git("init", "--quiet", "--initial-branch=main", "--template=")
    no_hooks = {f"{hook}.enabled": "false" for hook in git.configured_hooks()}
    for key, value in (GIT_CONFIG | no_hooks).items():
        git("config", key, value)
    git("add", "--all", "--force")
    git("commit", "--quiet", "--message", "Start tally")
    agent = [
        sys.executable,
        "-I",
        "-S",
        "-X",
        "utf8",
        str(Path(__file__).with_name("agent.py")),
        "{prompt_file}",
    ]
    settings = {
        "base_branch": "main",
        "master": False,
        "agent": "scripted",
        "agents": {"scripted": {"kind": "command", "command": agent, "env": {"PYTHON": sys.executable}}},
        "check": f"{shlex.quote(sys.executable)} -B -m unittest",
        "guard_tests": True,
        "worktrees_dir": str(folder / "worktrees"),
        "trace": {"upstream": model_url},
        "budget": {"day_usd": 2},
    }
    atomic_write(Team(root).settings_file, json.dumps(settings, indent=2) + "\n", durable=False)
    return init_team(root)[0]


class DemoResult(NamedTuple):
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
    """Wait until the person detaches, or the backlog has ended and they have stopped looking around."""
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
        yield from (f"{run.id}  {message}" for message in _run_messages(overview, run))
    for item in overview.attention:
        reason = item.facts.partition("\n")[0]
        yield f"{item.task_id or '   '}  Needs you (the demo goes on): {reason}"


def _run_messages(overview: Overview, run: Run) -> Iterator[str]:
    yield f"Started: {run.task.title}"
    for agent in overview.agents[run.id]:
        if agent.id == run.verifier_id:
            yield "A Verifier writes its tests, without seeing the work."
        elif agent.id != run.lead_id:
            yield f"The {run.lead} spawned its {agent.role}: {agent.title}"
    for event in of_kind(overview.store.history.events(run.id, kinds=(SentBack,)), SentBack):
        yield f"Sent back to the lead: {event.cause}."
        if event.reason == ReworkReason.WEAKER_TESTS:
            yield from event.evidence.splitlines()


def _has_ended(overview: Overview, backlog: Sequence[str]) -> bool:
    entries = overview.store.entries
    return all(not entries[task_id].is_open or failed_dependency(task_id, entries) for task_id in backlog)


def outcome(project: DemoProject, backlog: Sequence[str]) -> DemoResult:
    overview, git = read_overview(project.team), Git(project.team.root)
    log = git("log", "--first-parent", "--reverse", "--format=%h %s", "main")
    entries = overview.store.entries
    landed = {
        it.id
        for it in entries.values()
        if it.status is Status.CLOSED and it.deliverable and it.deliverable.sha
    }
    return DemoResult(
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
        if run and run.joined_tests and run.test_failures(run.joined_tests.rework_count):
            yield f"{entry.id}  Caught: a narrow fix passed its own test, and failed the Verifier's."
        if entry.task.type is TaskType.BLOCKER and entry.status is Status.CLOSED:
            yield f'{entry.raised_in}  Asked: "{entry.task.title}" Answered: "{entry.journal}"'
