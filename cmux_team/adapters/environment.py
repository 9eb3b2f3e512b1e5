"""The environment of everything that runs for a task: its agents, `setup` and `check`."""

import os
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path

from cmux_team.model.run import Run
from cmux_team.store.files import atomic_write
from cmux_team.store.routes import HOST
from cmux_team.store.runs import run_folder
from cmux_team.store.team import Team
from cmux_team.system.git import LOCATION_VARIABLES, git_config_variables

CLI = (sys.executable, "-P", "-m", "cmux_team")
# Whoever ran `start` may have been in tmux, a git hook or an agent. None of that describes the team.
_NOT_INHERITED = {
    *("TMUX", "TMUX_PANE", "OLDPWD", "COLUMNS", "LINES", *LOCATION_VARIABLES),
    *("GIT_TRACE2_EVENT", "GIT_TRACE2_PARENT_SID", "GIT_TRACE2_PARENT_NAME"),
    *(
        "CLAUDECODE",
        "CLAUDE_PID",
        "CLAUDE_CODE_SESSION_ID",
        "CLAUDE_CODE_ENTRYPOINT",
        "CLAUDE_CODE_CHILD_SESSION",
    ),
    *(f"CMUX_TEAM_{name}" for name in ("ROOT", "TASK_ID", "AGENT_ID", "ROLE", "PORT", "MARK", "BOX")),
}
_SEARCH_PATHS = ("PATH", "PYTHONPATH", "NODE_PATH", "VIRTUAL_ENV", "CONDA_PREFIX", "UV_PROJECT_ENVIRONMENT")


def process_tag(team: Team, *names: str) -> str:
    """Tags nest, so one prefix finds an agent's processes, a task's or the team's."""
    return "".join(f"{name}/" for name in (team.key, *names))


def inherited(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if name not in _NOT_INHERITED}


def team_environment(team: Team) -> dict[str, str]:
    return _with_command(team, inherited(os.environ))


def task_environment(team: Team, run: Run) -> dict[str, str]:
    """Without what points into the user's checkout: `check` must test the task's code, not that."""
    env = inherited(os.environ)
    for name in env.keys() & _SEARCH_PATHS:
        kept = [part for part in env.pop(name).split(os.pathsep) if not _is_within(part, team.repository)]
        if kept:
            env[name] = os.pathsep.join(kept)
    if (excludes := excludes_file(team, run.id)).exists():
        env |= git_config_variables(env, ("core.excludesFile", str(excludes)))
    env["GIT_TRACE2_EVENT"] = str(team.git_trace)  # it tells a task's changes to .git/ from the user's
    return _with_command(team, env) | {"CMUX_TEAM_TASK_ID": run.id, "CMUX_TEAM_PORT": str(run.port)}


def bypass_http_proxy(env: Mapping[str, str]) -> dict[str, str]:
    """Agents must reach our proxy directly. They would send even loopback requests to the user's proxy."""
    if not any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in env):
        return {}
    listed = env.get("NO_PROXY") or env.get("no_proxy") or ""
    hosts = listed if listed == "*" or HOST in listed.split(",") else f"{listed},{HOST}".lstrip(",")
    return {"NO_PROXY": hosts, "no_proxy": hosts}


def excludes_file(team: Team, task_id: str) -> Path:
    return run_folder(team, task_id) / "git.excludes"


def install_command(team: Team) -> None:
    """Agents get this `cmux-team`, without the rest of our virtual environment in front of their own."""
    script = f'#!/bin/sh\nexec {shlex.join(CLI)} "$@"\n'
    atomic_write(team.run / "bin" / "cmux-team", script, mode=0o777)


def _with_command(team: Team, env: dict[str, str]) -> dict[str, str]:
    path = os.pathsep.join([str(team.run / "bin"), env.get("PATH", os.defpath)])
    return env | {"PATH": path, "CMUX_TEAM_ROOT": str(team.root)}


def _is_within(entry: str, checkout: Path) -> bool:
    path = Path(entry)  # its last part is not resolved: `.venv` may be a link to a place outside
    return path.is_absolute() and (path.parent.resolve() / path.name).is_relative_to(checkout)
