"""`init`: creates `.team/`, without changing what already exists."""

import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from cmux_team.adapters.agents.registry import installed_profiles, sandboxed_permissions_problem
from cmux_team.lifecycle.detect.package import Commands
from cmux_team.lifecycle.detect.project import detect_commands
from cmux_team.lifecycle.prerequisites import check_program, check_repository, raise_on_failure
from cmux_team.model.settings import Settings
from cmux_team.store.files import atomic_write, locked, read_text
from cmux_team.store.restore import IGNORED
from cmux_team.store.settings import accepted_text, live_settings, load_settings
from cmux_team.store.task_sync import edit_tasks
from cmux_team.store.team import Team, find_repository, nearest_team
from cmux_team.system.git import Git

DAILY_CAP_USD = 50
# With a cap for each task, one that goes wrong cannot use up the day.
PROPOSED_BUDGET = {"day_usd": DAILY_CAP_USD, "task_usd": DAILY_CAP_USD // 5, "reserve_percent": 10}
VERIFIER_NOTE = (
    "A second agent, the Verifier, writes each task's tests without seeing its work. For a small task, that "
    'sends about 60% more to the model. To do without, set "verify" to false.'
)


class Proposal(NamedTuple):
    """The settings of a new team, and what the user should know about them."""

    settings: dict[str, object]
    notes: list[str]


def init_team(folder: Path, progress: Callable[[str], None] = lambda _: None) -> tuple[Team, Proposal | None]:
    """Returns the team, and what was written to team.json. That is None if it had settings already."""
    raise_on_failure(check_program("git"))
    team = nearest_team(folder)
    raise_on_failure(check_repository(team.root if team else folder))
    team = team or Team(find_repository(folder.resolve()) or folder)
    with locked(team.run / "init.lock"):
        for part in (team.tasks, team.specs, team.artifacts):
            part.mkdir(parents=True, exist_ok=True)
        _ignore_live_files(team)
        # After `git clean` or a switch, the file is gone but the settings still hold.
        has_settings = team.settings_file.exists() or accepted_text(team)
        proposal = None if has_settings else _propose(team, folder.resolve(), progress)
        if proposal:
            if converted := accepted_text(team):  # from the TypeScript version's config.json
                proposal.settings.update(json.loads(converted))
            text = json.dumps(proposal.settings, indent=2, ensure_ascii=False)
            atomic_write(team.settings_file, f"{text}\n")
        with edit_tasks(team):
            return team, proposal


def validate_settings(team: Team) -> None:
    """Raise an error that names the mistake in team.json, if there is one."""
    load_settings(team)


def _ignore_live_files(team: Team) -> None:
    path = team.folder / ".gitignore"
    lines = read_text(path).splitlines() if path.exists() else []
    if missing := [line for line in IGNORED if line not in lines and line.lstrip("/") not in lines]:
        atomic_write(path, "\n".join([*lines, *missing, ""]))


def _propose(team: Team, folder: Path, progress: Callable[[str], None]) -> Proposal:
    commands = detect_commands(team.repository, folder)
    agent = next(iter(installed_profiles()), Settings.agent)
    base = live_settings(team).settings.base_branch or Git(team.repository).current_branch()
    sandbox_problem = sandboxed_permissions_problem(Settings(agent=agent))
    if base and agent in installed_profiles() and not sandbox_problem:
        from cmux_team.lifecycle.trial_run import (
            sandbox_trial_problem,
        )  # slow to import, and `start` comes here too

        tried = {"base_branch": base, "agent": agent, "setup": commands.setup, "permissions": "sandboxed"}
        sandbox_problem = sandbox_trial_problem(team, tried, base, progress)
    proposed = {
        "base_branch": base,
        "language": _language(),
        "agent": agent if agent != Settings.agent else None,
        "setup": commands.setup,
        "check": commands.check,
        "check_report": commands.check_report,
        "verify": bool(commands.check),
        "budget": PROPOSED_BUDGET,
        "permissions": None if sandbox_problem else "sandboxed",
        "allow": commands.allow if sandbox_problem else None,
    }
    settings: dict[str, object] = {key: value for key, value in proposed.items() if value}
    return Proposal(settings, _notes(commands, sandbox_problem))


def _notes(commands: Commands, sandbox_problem: str) -> list[str]:
    notes = [f'Left out of "check": {sentence}' for sentence in commands.left_out]
    if commands.missing:
        notes.append(
            f"This project uses {' and '.join(commands.missing)}, which this machine lacks. "
            "After you install that, `cmux-team doctor` suggests the commands."
        )
    if commands.check:
        notes.append(VERIFIER_NOTE)
    else:
        notes.append(
            'No test command that can run here was found. Set "check", or all work waits for your approval.'
        )
    if sandbox_problem:
        notes.append(
            f'Agents will ask before they run a command that is not under "allow". {sandbox_problem}\n'
            'Once that works, set "permissions" to "sandboxed".'
        )
    return notes


def _language() -> str:
    locale = os.environ.get("LC_ALL") or os.environ.get("LC_MESSAGES") or os.environ.get("LANG") or ""
    return match[0] if (match := re.match(r"[a-z]{2,3}(?![a-z])", locale)) else "en"
