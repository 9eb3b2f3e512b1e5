"""`init`: creates `.team/`, without changing what already exists."""

import json
import os
import re
from pathlib import Path

from cmux_team.api.detect_project import detect_commands
from cmux_team.api.prerequisites import check_program, check_repository, raise_on_failure
from cmux_team.store.files import atomic_write, locked, read_text
from cmux_team.store.settings import live_settings, load_settings
from cmux_team.store.task_sync import edit_tasks
from cmux_team.store.team import Team, find_repository, nearest_team
from cmux_team.system.git import Git

IGNORED = ("/task-state.json", "/output/", "/logs/", "/traces/", "/run/", ".*.tmp")


def init_team(folder: Path) -> tuple[Team, dict[str, str] | None]:
    """Returns the team, and the settings that were written. Those are None if team.json already existed."""
    raise_on_failure(check_program("git"))
    team = nearest_team(folder)
    raise_on_failure(check_repository(team.root if team else folder))
    team = team or Team(find_repository(folder.resolve()) or folder)
    with locked(team.run / "init.lock"):
        for part in (team.tasks, team.specs, team.artifacts):
            part.mkdir(exist_ok=True)
        _ignore_live_files(team)
        written = None if team.settings_file.exists() else _write_settings(team)
        with edit_tasks(team):
            return team, written


def _ignore_live_files(team: Team) -> None:
    path = team.folder / ".gitignore"
    lines = read_text(path).splitlines() if path.exists() else []
    if missing := [line for line in IGNORED if line not in lines and line.lstrip("/") not in lines]:
        atomic_write(path, "\n".join([*lines, *missing, ""]))


def _write_settings(team: Team) -> dict[str, str]:
    base = live_settings(team).settings.base_branch or Git(team.repository).current_branch()
    proposed = {"base_branch": base, "language": _language(), **detect_commands(team.repository)._asdict()}
    settings = {key: value for key, value in proposed.items() if value}
    atomic_write(team.settings_file, json.dumps(settings, indent=2, ensure_ascii=False) + "\n")
    return settings


def _language() -> str:
    locale = os.environ.get("LC_ALL") or os.environ.get("LC_MESSAGES") or os.environ.get("LANG") or ""
    return match[0] if (match := re.match(r"[a-z]{2,3}(?![a-z])", locale)) else "en"


def validate_settings(team: Team) -> None:
    """Raise an error that names the mistake in team.json, if there is one."""
    load_settings(team)
