"""Our hooks and permissions, given to Codex for one launch. The user's own configuration is left alone."""

import hashlib
import json
import re
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path

from cmux_team.adapters.agents.adapter import EVERYDAY_GIT, READING_GIT, Launch
from cmux_team.adapters.agents.codex_hook import DUTIES_FILE, Duties
from cmux_team.prompts.messages import render_message
from cmux_team.skills.injection import catalog_for
from cmux_team.store.links import own_folders
from cmux_team.store.team import git_folder

_PROFILE = "cmux-team"
_HOOK_TIMEOUT = 60
_LONGEST_TURN = 30 * 24 * 3600
_OUR_VARIABLES = re.compile(r"PATH|CMUX_TEAM_\w+")


def config_flags(launch: Launch, more: dict[str, object]) -> list[str]:
    config = {
        "features.hooks": True,
        "features.omit_skill_descriptions": False,
        "hooks": _hooks(launch),
        # A login shell may reset PATH, and the user's policy may pass on next to nothing.
        "allow_login_shell": False,
        "shell_environment_policy.set": {
            name: value for name, value in launch.env.items() if _OUR_VARIABLES.fullmatch(name)
        },
        # Offers that would wait for a person.
        "check_for_update_on_startup": False,
        "notice.hide_rate_limit_model_nudge": True,
    }
    return _flags(config | more)


def permission_flags(launch: Launch) -> list[str]:
    level = launch.settings.permissions
    if level == "full":
        return ["--dangerously-bypass-approvals-and-sandbox"]
    config = {
        "approvals_reviewer": "auto_review" if level == "auto" else "user",
        "default_permissions": _PROFILE,
    }
    return ["--ask-for-approval", "on-request", *_flags(config | _sandbox(launch))]


def duties_for(launch: Launch, long_prompt: str) -> Duties:
    team, settings, agent = launch.team, launch.settings, launch.agent
    git = EVERYDAY_GIT if agent.task_id else READING_GIT
    allowed = ["cmux-team", *(f"git {verb}" for verb in git), settings.check or "", *settings.allow]
    allowed = [command for command in allowed if command.strip()]
    parts = [launch.instructions, render_message(team, "set", "codex")]
    if settings.permissions != "full":
        listing = "\n".join(f"- `{command}`" for command in allowed)
        parts.append(render_message(team, "set", "codex", edition="sandbox", text=listing))
    parts.append(catalog_for(team, launch.cwd, "codex"))
    return Duties(
        root=str(team.root),
        agent_id=agent.id,
        instructions="\n\n".join(part.strip() for part in parts if part),
        long_prompt=long_prompt,
        allowed=allowed,
        own_folders=[str(folder.resolve()) for folder in own_folders(team, agent.task_id)],
        asks_a_person=settings.permissions == "ask",
        prompt_timeout=settings.prompt_timeout,
    )


def _sandbox(launch: Launch) -> dict[str, object]:
    profile = f"permissions.{_PROFILE}"
    if launch.settings.sandbox:
        # Its bubblewrap cannot start inside ours, which confines the files. Its older way shuts the network.
        return {profile: {"filesystem": {":root": "write"}}, "features.use_legacy_landlock": True}
    base = ":workspace" if launch.agent.task_id else ":read-only"
    return {profile: {"extends": base, "filesystem": _file_access(launch)}}


def _file_access(launch: Launch) -> dict[str, object]:
    """Enough for `cmux-team` and a commit to work inside the sandbox."""
    team = launch.team
    writable = [team.folder, *filter(Path.is_symlink, own_folders(team, launch.agent.task_id))]
    writable += _written_by_a_commit(launch.cwd) if launch.agent.task_id else []
    steering = [team.settings_file, team.roles, team.skills, team.templates, team.run / "bin"]
    access = dict.fromkeys(writable, "write") | dict.fromkeys(steering, "read")
    # Only in this nested form is a `[` or `*` in a path not taken for a glob.
    paths = {str(path.resolve()): {".": level} for path, level in access.items() if path.exists()}
    return {":tmpdir": "write", **paths}


def _written_by_a_commit(worktree: Path) -> list[Path]:
    own = git_folder(worktree).resolve()
    common = own.parent.parent
    return [own, common / "objects", common / "refs/heads/team", common / "logs/refs/heads/team"]


def _hooks(launch: Launch) -> dict[str, object]:
    def run(command: str, **options: object) -> dict[str, object]:
        handler = {"type": "command", "command": f"exec {command}", "timeout": _HOOK_TIMEOUT, "async": False}
        return {"hooks": [handler | options]}

    def duty(name: str, **options: object) -> dict[str, object]:
        module = (sys.executable, "-P", "-m", Duties.__module__)
        return run(
            shlex.join([*module, str(launch.folder / DUTIES_FILE), launch.agent.launch, name]), **options
        )

    whole = {"additionalContextLimit": 0}
    background = {"async": True, "timeout": _LONGEST_TURN}
    hooks = {
        "SessionStart": [duty("brief", **whole)],
        "UserPromptSubmit": [duty("admit", **whole), duty("follow", **background)],
        "PreToolUse": [duty("guard") | {"matcher": "apply_patch"}],
        "PermissionRequest": [duty("permit"), duty("attend", **background)],
        "PostToolUse": [run(launch.hook)],
        "Stop": [run(launch.hook)],
    }
    return {**hooks, "state": _vouch_for(hooks)}


def _vouch_for(hooks: dict[str, list[dict[str, object]]]) -> dict[str, object]:
    """Codex runs a hook only if it knows its hash. We give those of ours; any other still needs the user."""
    state: dict[str, object] = {}
    for event, groups in hooks.items():
        name = re.sub(r"\B([A-Z])", r"_\1", event).lower()
        for index, group in enumerate(groups):
            identity = {"event_name": name, **group}
            text = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
            digest = hashlib.sha256(text.encode()).hexdigest()
            state[f"/<session-flags>/config.toml:{name}:{index}:0"] = {"trusted_hash": f"sha256:{digest}"}
    return state


def _flags(config: Mapping[str, object]) -> list[str]:
    return [word for key, value in config.items() for word in ("-c", f"{key}={_toml(value)}")]


def _toml(value: object) -> str:
    """An inline value, which no TOML library writes."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{_toml(key)}={_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False)
