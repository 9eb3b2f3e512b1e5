"""Our hooks and permissions, given to Claude Code for one launch. The user's own settings are left alone."""

import math
import re
import shlex
from pathlib import Path

from cmux_team.adapters.agents.adapter import EVERYDAY_GIT, READING_GIT, Launch
from cmux_team.skills.injection import skill_folders
from cmux_team.store.links import own_folders
from cmux_team.trace.upstream import BASE_URL

_REPORTED = (
    *("SessionStart", "UserPromptSubmit", "PostToolUse", "PostToolUseFailure"),
    *("PermissionRequest", "Notification", "Stop", "StopFailure"),
)
_MODES = {"ask": "acceptEdits", "auto": "auto", "full": "bypassPermissions"}
_HOOK_TIMEOUT = 60


def settings_for(launch: Launch) -> dict[str, object]:
    return {
        # Here it outranks the user's settings, which the process's environment does not.
        "env": {BASE_URL: launch.base_url} if launch.base_url else {},
        "disableAllHooks": False,
        "skipDangerousModePermissionPrompt": True,
        "skillListingBudgetFraction": 0.1,  # by default it drops descriptions from about 70 skills on
        "hooks": _hooks(launch),
        "permissions": {"allow": _allowed(launch), "deny": [f"Edit({_rule(launch.team.settings_file)})"]},
    }


def permission_flags(launch: Launch) -> list[str]:
    flags = ["--permission-mode", _MODES[launch.settings.permissions]]
    if launch.agent.task_id:
        # Nobody is there to answer: a question is a blocker.
        flags += ["--disallowedTools", "AskUserQuestion", "EnterPlanMode"]
        flags += ["--add-dir", *map(str, own_folders(launch.team, launch.agent.task_id))]
    return flags


def _hooks(launch: Launch) -> dict[str, object]:
    def hook(*args: object, matcher: str = "", timeout: float = 0) -> list[object]:
        command = f"{launch.hook} {shlex.join(map(str, args))}"
        entry = {"type": "command", "command": command, "timeout": math.ceil(timeout) + _HOOK_TIMEOUT}
        return [{"matcher": matcher, "hooks": [entry]}]

    hooks: dict[str, object] = {name: hook() for name in _REPORTED}
    if launch.agent.task_id:
        patience = launch.settings.prompt_timeout
        hooks["PermissionRequest"] = hook("decline-after", patience, timeout=patience)
    else:
        folders = own_folders(launch.team, "")
        hooks["PreToolUse"] = hook("only-in", *folders, matcher="Edit|Write|NotebookEdit")
    return hooks


def _allowed(launch: Launch) -> list[str]:
    settings, team = launch.settings, launch.team
    git = EVERYDAY_GIT if launch.agent.task_id else READING_GIT
    # Claude Code matches each part of a compound command by itself.
    check = re.split(r"&&|\|\||[;|\n]", settings.check or "")
    prefixes = ["cmux-team", "date", *(f"git {verb}" for verb in git), *check, *settings.allow]
    commands = [re.sub(r"[\\()]", r"\\\g<0>", prefix.strip()) for prefix in prefixes if prefix.strip()]
    readable = [team.folder, launch.cwd / ".team", launch.folder / "plugin", *skill_folders(team)]
    return [
        "Skill",
        *(f"Bash({command} *)" for command in commands),
        *(f"Read({_rule(folder)}/**)" for folder in readable),
    ]


def _rule(path: Path) -> str:
    """An absolute path in a rule starts with two slashes, and is otherwise a gitignore pattern."""
    return "/" + re.sub(r"[][*?\\]", r"\\\g<0>", str(path))
