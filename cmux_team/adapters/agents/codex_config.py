"""Our hooks and permissions, given to Codex for one launch. The user's own configuration is left alone."""

import hashlib
import json
import re
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path

from cmux_team.adapters.agents.adapter import EVERYDAY_GIT, READING_GIT, Launch
from cmux_team.adapters.agents.codex_hook import HANDLERS_FILE, HookHandlers
from cmux_team.adapters.agents.permission_prompts import PromptRules
from cmux_team.adapters.package_managers import CACHE_VARIABLES, registry_hosts
from cmux_team.adapters.sandbox import command_paths, commit_paths
from cmux_team.prompts.messages import render_message
from cmux_team.skills.injection import catalog_for
from cmux_team.store.links import own_folders
from cmux_team.store.runs import RPC_DIR_VARIABLE, AgentFiles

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
        "shell_environment_policy.set": _shell_variables(launch),
        # Offers that would wait for a person.
        "check_for_update_on_startup": False,
        "notice.hide_rate_limit_model_nudge": True,
    }
    if launch.agent.task_id:
        config["memories.generate_memories"] = False  # the memory is the user's
    return _flags(config | more)


def permission_flags(launch: Launch) -> list[str]:
    level = launch.permissions
    if level == "full":
        return ["--dangerously-bypass-approvals-and-sandbox"]
    config = {
        "approvals_reviewer": "auto_review" if level == "auto" else "user",
        "default_permissions": _PROFILE,
    }
    return ["--ask-for-approval", "on-request", *_flags(config | _sandbox(launch))]


def sandbox_command(launch: Launch) -> list[str]:
    """What to put in front of a command to run it in the sandbox that this launch's commands get."""
    flags = [*_flags(_sandbox(launch)), f"--permission-profile={_PROFILE}"]
    return [launch.profile.program[0], "sandbox", *flags, "--"]


def hook_handlers(launch: Launch, long_prompt: str) -> HookHandlers:
    team, settings, agent = launch.team, launch.settings, launch.agent
    allowed = _allowed_outside_sandbox(launch)
    parts = [launch.instructions, render_message(team, "set", "codex")]
    if launch.permissions != "full" and (commands := [*allowed, *settings.allow]):
        listing = "\n".join(f"- `{command}`" for command in commands)
        parts.append(render_message(team, "set", "codex", edition="sandbox", text=listing))
    parts.append(catalog_for(team, launch.cwd, "codex"))
    return HookHandlers(
        rules=PromptRules(str(team.root), agent.id, allowed, [], settings.prompt_timeout, settings.sandbox),
        instructions="\n\n".join(part.strip() for part in parts if part),
        long_prompt=long_prompt,
        own_folders=[str(folder.resolve()) for folder in own_folders(team, agent.task_id)],
        asks_a_person=launch.permissions in ("ask", "sandboxed"),
    )


def _allowed_outside_sandbox(launch: Launch) -> list[str]:
    """Besides `allow`. With `sandboxed` there are none: git's hooks and the check can run anything."""
    if launch.permissions == "sandboxed":
        return []
    git = EVERYDAY_GIT if launch.agent.task_id else READING_GIT
    commands = ["cmux-team", *(f"git {verb}" for verb in git), launch.settings.check or ""]
    return [command for command in commands if command.strip()]


def _shell_variables(launch: Launch) -> dict[str, str]:
    variables = {name: value for name, value in launch.env.items() if _OUR_VARIABLES.fullmatch(name)}
    if launch.permissions == "sandboxed":
        variables |= {name: launch.env[name] for name in CACHE_VARIABLES}
        variables[RPC_DIR_VARIABLE] = str(AgentFiles(launch.team, launch.agent.id).rpc_dir)
    return variables


def _sandbox(launch: Launch) -> dict[str, object]:
    profile = f"permissions.{_PROFILE}"
    is_sandboxed = launch.permissions == "sandboxed"
    if launch.settings.sandbox:
        # Its bubblewrap cannot start inside ours, which protects the files. Landlock can block the network.
        access: dict[str, object] = {"filesystem": {":root": "write"}, "network": {"enabled": is_sandboxed}}
        return {profile: access, "features.use_legacy_landlock": True}
    if is_sandboxed:
        writable = command_paths(launch.team, launch.agent, launch.cwd, launch.branch)
        domains = {host.partition(":")[0]: "allow" for host in registry_hosts(launch.team, launch.env)}
        network = {"enabled": True, "domains": domains, "allow_local_binding": True}
        files = _literal_paths(dict.fromkeys(writable, "write"))
        access = {"extends": ":workspace", "filesystem": files, "network": network}
        return {profile: access, "features.network_proxy": True}
    base = ":workspace" if launch.agent.task_id else ":read-only"
    return {profile: {"extends": base, "filesystem": _file_access(launch)}}


def _file_access(launch: Launch) -> dict[str, object]:
    """Enough for `cmux-team` and a commit to work inside the sandbox."""
    team = launch.team
    writable = [team.folder, *filter(Path.is_symlink, own_folders(team, launch.agent.task_id))]
    writable += commit_paths(launch.team, launch.cwd, launch.branch) if launch.agent.task_id else []
    settings_paths = [team.settings_file, team.roles, team.skills, team.templates, team.run / "bin"]
    access = dict.fromkeys(writable, "write") | dict.fromkeys(settings_paths, "read")
    return {":tmpdir": "write", **_literal_paths(access)}


def _literal_paths(access: Mapping[Path, str]) -> dict[str, object]:
    """Only in this nested form is a `[` or `*` in a path not taken for a glob."""
    return {str(path.resolve()): {".": level} for path, level in access.items() if path.exists()}


def _hooks(launch: Launch) -> dict[str, object]:
    def run(command: str, **options: object) -> dict[str, object]:
        entry = {"type": "command", "command": f"exec {command}", "timeout": _HOOK_TIMEOUT, "async": False}
        return {"hooks": [entry | options]}

    def handler(name: str, **options: object) -> dict[str, object]:
        module = (sys.executable, "-P", "-m", HookHandlers.__module__)
        return run(
            shlex.join([*module, str(launch.folder / HANDLERS_FILE), launch.agent.launch, name]), **options
        )

    whole = {"additionalContextLimit": 0}
    background = {"async": True, "timeout": _LONGEST_TURN}
    hooks = {
        "SessionStart": [handler("give_instructions", **whole)],
        "UserPromptSubmit": [handler("submit_prompt", **whole), handler("watch_turn", **background)],
        "PreToolUse": [handler("check_patch") | {"matcher": "apply_patch"}],
        "PermissionRequest": [handler("decide_permission"), handler("watch_dialog", **background)],
        "PostToolUse": [run(launch.hook)],
        "Stop": [run(launch.hook)],
    }
    return {**hooks, "state": _trusted_hashes(hooks)}


def _trusted_hashes(hooks: dict[str, list[dict[str, object]]]) -> dict[str, object]:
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
