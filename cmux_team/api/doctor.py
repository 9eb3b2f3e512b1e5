"""`doctor`: every prerequisite at once, and a real task to prove the agent."""

import json
import platform
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import mkdtemp

import msgspec

from cmux_team.adapters.github.session import Session
from cmux_team.api import lifecycle
from cmux_team.api.editing import create_task
from cmux_team.api.founding import init
from cmux_team.api.prerequisites import Finding, examine_program, examine_repository, examine_settings
from cmux_team.api.waiting import await_tasks
from cmux_team.errors import TeamError
from cmux_team.model.permissions import PERSON
from cmux_team.model.settings import Settings
from cmux_team.store.files import atomic_write
from cmux_team.store.overview import Overview
from cmux_team.store.settings import live_settings
from cmux_team.store.task_sync import read_tasks
from cmux_team.store.team import Team, find_repository, nearest_team
from cmux_team.store.usage import read_usage
from cmux_team.system.git import Git

LIVE_TIMEOUT = 300.0
LIVE_TASK = "Create the file hello.txt, holding the one line `hello`. Change nothing else."
_SCRATCH_GIT = {"user.name": "cmux-team", "user.email": "cmux-team@localhost", "commit.gpgSign": "false"}


def examine(folder: Path) -> Iterator[Finding]:
    yield Finding(True, "python", platform.python_version())
    yield from examine_program("git")
    yield from examine_program("tmux")
    if not shutil.which("git"):
        return
    team = nearest_team(folder)
    yield from examine_repository(team.root if team else folder)
    if team:
        yield from _examine_files(team)
        yield from _examine_github(team)
    if repository := find_repository(team.root if team else folder):
        yield from examine_settings(team or Team(repository), settings_here(folder))


def settings_here(folder: Path) -> Settings:
    return live_settings(team).settings if (team := nearest_team(folder)) else Settings()


def prove_agent(settings: Settings, tell: Callable[[str], None]) -> Finding:
    """One tiny task, with the user's own agent, in a scratch repository."""
    scratch = Path(mkdtemp(prefix="cmux-team-doctor-")).resolve()
    told: set[str] = set()

    def pass_on(overview: Overview, pending: list[str]) -> None:
        for item in overview.attention:
            if item.key not in told:
                told.add(item.key)
                tell(f"In another terminal, in {team.root}:\n{item.reason}")

    team = _scratch_team(scratch, settings)
    try:
        lifecycle.start(team, PERSON, dashboard=False)
        task_id = create_task(
            team, PERSON, title="Say hello", body=LIVE_TASK, role="implementer", ready=True
        ).entry.id
        result = await_tasks(team, PERSON, [task_id], LIVE_TIMEOUT, pass_on)
        if (team.root / "hello.txt").exists():
            return Finding(True, "live task", f"landed ({read_usage(team).task(task_id).describe()})")
        fate = "It timed out." if result.pending else "Its agent stopped without making the file."
        return Finding(False, "live task", result.failed.get(task_id, fate))
    finally:
        lifecycle.stop(team, PERSON)
        shutil.rmtree(scratch)


def _examine_files(team: Team) -> Iterator[Finding]:
    live = live_settings(team)
    yield Finding(
        not live.problem,
        "team.json",
        live.problem or f"check: {live.settings.check or 'none, so work lands unchecked'}",
    )
    try:
        store = read_tasks(team)
        problems = [*store.problems, *map(str, store.held.values())]
    except TeamError as error:
        problems = [str(error)]
    yield from [Finding(False, "tasks", problem) for problem in problems] or [
        Finding(True, "tasks", "all read")
    ]


def _examine_github(team: Team) -> Iterator[Finding]:
    settings = live_settings(team).settings
    if settings.github or settings.delivery == "pr":
        try:
            session = Session(team, settings)
            yield Finding(bool(session.repo_id), "github", f"{session.remote.repo} is within reach")
        except TeamError as error:
            yield Finding(False, "github", str(error))


def _scratch_team(scratch: Path, settings: Settings) -> Team:
    (root := scratch / "project").mkdir()
    git = Git(root)
    git("init", "--quiet")
    for key, value in _SCRATCH_GIT.items():
        git("config", key, value)
    git("commit", "--quiet", "--allow-empty", "--no-verify", "-m", "Start")
    carried = ("agent", "agents", "permissions", "trace", "sandbox")
    written = {key: value for key, value in msgspec.to_builtins(settings).items() if key in carried}
    written["roles"] = {"implementer": msgspec.to_builtins(settings.role("implementer"))}
    written |= {"master": False, "check": "! test -e hello.txt || grep -qx hello hello.txt"}
    atomic_write(
        Team(root).settings_file,
        json.dumps(written | {"worktrees_dir": str(scratch / "worktrees")}),
        mode=0o600,
    )
    return init(root)[0]
