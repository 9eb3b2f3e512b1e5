"""Sets up the demo's repository and team in a scratch folder, and takes it all down again."""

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

from cmux_team.api import founding, lifecycle
from cmux_team.api.editing import create_task
from cmux_team.api.prerequisites import examine_program, insist
from cmux_team.model.permissions import PERSON
from cmux_team.store.files import atomic_write
from cmux_team.store.team import Team
from cmux_team.system.git import Git
from cmux_team.ui.demo.model import Model, serving
from cmux_team.ui.demo.script import Script, read_script

# The demo's repository has its own identity, and neither signs nor runs the user's hooks.
GIT_CONFIG = {
    "user.name": "cmux-team demo",
    "user.email": "demo@example.invalid",
    "commit.gpgsign": "false",
    "core.hooksPath": os.devnull,
}
ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Stage(NamedTuple):
    team: Team
    model: Model

    def file_tasks(self) -> list[str]:
        """Returns the backlog: the tasks that land with no help."""
        backlog = []
        for scene in self.model.script.tasks:
            fields = {"title": scene.title, "role": scene.role, "depends_on": scene.depends_on}
            made = create_task(self.team, PERSON, body=scene.body, ready=True, **fields)
            backlog += [] if scene.asks else [made.entry.id]
        return backlog


@contextmanager
def staged(*, dashboard: bool, keep: bool = False) -> Iterator[Stage]:
    """A running team with no tasks yet. However the block ends, none of its processes is left."""
    for program in ("git", "tmux"):
        insist(examine_program(program))
    os.environ["no_proxy"] = "127.0.0.1"  # the model is here, whatever HTTP proxy the user has
    script = read_script()
    with ExitStack() as undo:
        for number in ENDINGS:
            undo.callback(signal.signal, number, signal.signal(number, _interrupt))
        folder = Path(tempfile.mkdtemp(prefix="cmux-team-demo-")).resolve()
        if not keep:
            undo.callback(shutil.rmtree, folder, ignore_errors=True)
        model = undo.enter_context(serving(script))
        team = _found(folder, script, model.url)
        undo.callback(lifecycle.stop, team, PERSON)
        undo.callback(_ignore_endings)
        lifecycle.start(team, PERSON, dashboard=dashboard)
        yield Stage(team, model)


def _interrupt(*_: object) -> None:
    _ignore_endings()
    raise KeyboardInterrupt


def _ignore_endings() -> None:
    """A second Ctrl-C must not cut the clearing up short."""
    for number in ENDINGS:
        signal.signal(number, lambda *_: None)


def _found(folder: Path, script: Script, model_url: str) -> Team:
    root = folder / "tally"
    for name, text in script.project.items():
        atomic_write(root / name, text, durable=False)
    git = Git(root)
    git("init", "--quiet", "--initial-branch=main", "--template=")
    for key, value in GIT_CONFIG.items():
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
        "worktrees_dir": str(folder / "worktrees"),
        "trace": {"upstream": model_url},
        "budget": {"day_usd": 2},
    }
    atomic_write(Team(root).settings_file, json.dumps(settings, indent=2) + "\n", durable=False)
    return founding.init(root)[0]
