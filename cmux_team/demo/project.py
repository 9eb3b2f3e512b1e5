"""Sets up the demo's repository and team in a scratch folder, and removes them afterwards."""

import json
import os
import shlex
import shutil
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from cmux_team.actions.tasks import create_task
from cmux_team.api import lifecycle
from cmux_team.api.init import init_team
from cmux_team.api.prerequisites import check_program, raise_on_failure
from cmux_team.demo.model import Model, Script, read_script, serving
from cmux_team.model.permissions import PERSON
from cmux_team.store.files import atomic_write
from cmux_team.store.team import Team
from cmux_team.system.git import Git

# The demo's repository has its own identity, and neither signs nor runs the user's hooks.
GIT_CONFIG = {
    "user.name": "cmux-team demo",
    "user.email": "demo@example.invalid",
    "commit.gpgsign": "false",
    "core.hooksPath": os.devnull,
}
EXIT_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class DemoProject(NamedTuple):
    team: Team
    model: Model

    def create_tasks(self) -> list[str]:
        """Returns the backlog: the tasks that the demo lands by itself."""
        backlog = []
        for task in self.model.script.tasks:
            fields = {"title": task.title, "role": task.role, "depends_on": task.depends_on}
            made = create_task(self.team, PERSON, body=task.body, ready=True, **fields)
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
        undo.callback(lifecycle.stop, team, PERSON)
        undo.callback(_ignore_exit_signals)
        lifecycle.start(team, PERSON, dashboard=dashboard)
        yield DemoProject(team, model)


def _interrupt(*_: object) -> None:
    _ignore_exit_signals()
    raise KeyboardInterrupt


def _ignore_exit_signals() -> None:
    """A second Ctrl-C must not interrupt the cleanup."""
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
