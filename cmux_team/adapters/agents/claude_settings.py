"""Our hooks, permissions and tools, given to Claude Code for one launch. The user's settings stay as is."""

import math
import re
import shlex
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from cmux_team.adapters.agents.adapter import EVERYDAY_GIT, READING_GIT, Launch
from cmux_team.adapters.agents.permission_prompts import PromptRules
from cmux_team.adapters.environment import bypass_http_proxy, excludes_file
from cmux_team.adapters.package_managers import is_local, registry_hosts
from cmux_team.adapters.sandbox import PLACEHOLDERS, command_paths, commit_paths
from cmux_team.errors import TeamError
from cmux_team.skills.injection import skill_folders
from cmux_team.store.files import atomic_write, read_text
from cmux_team.store.links import own_folders
from cmux_team.store.services import base_branch
from cmux_team.store.team import common_git_folder
from cmux_team.system import bubblewrap
from cmux_team.system.git import git_config_variables
from cmux_team.trace.upstream import (
    BASE_URL,
    base_url_is_in_settings,
    managed_files,
    network_environment,
    server_managed_file,
)

PROMPT_RULES_FILE = "prompt-rules.json"
DIALOG_NOTIFICATIONS = ("agent_needs_input", "elicitation_dialog")

_REPORTED = (
    *("SessionStart", "UserPromptSubmit", "PostToolUse", "PostToolUseFailure"),
    *("PermissionRequest", "Notification", "Stop", "StopFailure"),
)
_MODES = {"ask": "acceptEdits", "sandboxed": "acceptEdits", "auto": "auto", "full": "bypassPermissions"}
_HOOK_TIMEOUT = 60

# Every request carries each tool's description. ToolSearch loads MCP tools, and these, only on demand.
_DEFERRED_TOOLS = ("TaskStop", "WebFetch", "WebSearch", "LSP", "ListMcpResourcesTool", "ReadMcpResourceTool")
_READING_TOOLS = ("Bash", "Read", "Write", "Skill", "ToolSearch", *_DEFERRED_TOOLS)
_EDITING_TOOLS = (*_READING_TOOLS, "Edit", "NotebookEdit")
_TOOLS = {
    **dict.fromkeys(("conductor", "implementer", "tester", "dockeeper", "architect"), _EDITING_TOOLS),
    **dict.fromkeys(("reviewer", "researcher", "task-manager", "planner"), _READING_TOOLS),
}


def settings_for(launch: Launch) -> dict[str, object]:
    settings: dict[str, object] = {
        "env": _environment(launch),  # this outranks the user's settings; the process's environment does not
        "disableAllHooks": False,
        "skipDangerousModePermissionPrompt": True,
        "skillListingBudgetFraction": 0.1,  # by default it drops descriptions from about 70 skills on
        "hooks": _hooks(launch),
        "permissions": _permissions(launch),
    }
    if launch.agent.task_id:
        settings |= {
            "autoMemoryEnabled": False,  # the memory is the user's
            # These make requests, or add text, for a person who watches.
            "promptSuggestionEnabled": False,
            "awaySummaryEnabled": False,
            "includeGitInstructions": False,
            "disableBundledSkills": True,
            "skillOverrides": {"plugin-authoring": "off"},
        }
    if has_own_sandbox(launch):
        settings["sandbox"] = _sandbox(launch)
    elif launch.permissions == "sandboxed":
        settings["sandbox"] = {"enabled": False}  # it is already in ours
    return settings


def permission_flags(launch: Launch) -> list[str]:
    flags = ["--permission-mode", _MODES[launch.permissions]]
    if launch.agent.task_id:
        # Nobody is there to answer: a question is a blocker.
        flags += ["--disallowedTools", "AskUserQuestion", "EnterPlanMode"]
    if launch.agent.task_id and launch.permissions != "sandboxed":  # a sandbox would put placeholders there
        flags += ["--add-dir", *map(str, own_folders(launch.team, launch.agent.task_id))]
    return flags


def tool_flags(launch: Launch) -> list[str]:
    """A role that the project adds gets every tool, and a profile may choose its own."""
    if not launch.agent.task_id:
        return []
    flags = [f"--name={launch.agent.id}"]  # otherwise it spends a request on naming the session
    has_chosen = any(word.startswith("--tools") for word in launch.profile.command)
    if (tools := _TOOLS.get(launch.agent.role)) and not has_chosen:
        flags.append(f"--tools={','.join(tools)}")
    return flags


def prompt_rules(launch: Launch) -> PromptRules:
    settings, root = launch.settings, str(launch.team.root)
    applied = [] if launch.permissions == "sandboxed" else list(settings.allow)
    return PromptRules(root, launch.agent.id, [], applied, settings.prompt_timeout, settings.sandbox)


def has_own_sandbox(launch: Launch) -> bool:
    """Whether Claude Code runs commands in its sandbox, by our choice or by the user's."""
    if launch.settings.sandbox or not launch.agent.task_id:
        return False
    files = [
        config_folder(launch.env) / "settings.json",
        launch.cwd / ".claude/settings.json",
        launch.cwd / ".claude/settings.local.json",
        launch.team.repository / ".claude/settings.local.json",
    ]
    sandboxes = (each.get("sandbox") for each in (*map(_read, files), *managed_settings(launch.env).values()))
    is_on = any(isinstance(sandbox, dict) and sandbox.get("enabled") for sandbox in sandboxes)
    return is_on or launch.permissions == "sandboxed"


def repository_guard(launch: Launch) -> list[str]:
    """What to put in front of Claude Code, whose sandbox lets a worktree move every branch.

    On Linux its settings cannot protect a folder while a folder inside it stays writable.
    """
    if sys.platform != "linux" or launch.permissions != "sandboxed" or launch.settings.sandbox:
        return []
    common = common_git_folder(launch.team.repository)
    return bubblewrap.protect(common, writable=commit_paths(launch.team, launch.cwd, launch.branch))


def hide_placeholders(launch: Launch) -> dict[str, str]:
    """The agent's git ignores them, or `git add -A` would fail. The manager's git does not."""
    if not has_own_sandbox(launch):
        return {}
    usual, own = excludes_file(launch.team, launch.agent.task_id), launch.folder / "git.excludes"
    patterns = "".join(f"\n{name}" for name in PLACEHOLDERS).encode()
    atomic_write(own, (usual.read_bytes() if usual.exists() else b"") + patterns, durable=False)
    return git_config_variables(launch.env, ("core.excludesFile", str(own)))


def reach_local_registries(launch: Launch) -> dict[str, str]:
    """Claude Code runs the file that this variable names before each command."""
    hosts = registry_hosts(launch.team, launch.env) if launch.permissions == "sandboxed" else []
    if not (local := list(filter(is_local, hosts))):
        return {}
    lines = [shlex.join([".", users])] if (users := launch.env.get("CLAUDE_ENV_FILE")) else []
    lines.append(f"local_registries={shlex.quote(' '.join(local))}")
    lines.append(Path(__file__).with_name("claude_registries.sh").read_text())
    atomic_write(launch.folder / "environment.sh", "\n".join(lines), durable=False)
    return {"CLAUDE_ENV_FILE": str(launch.folder / "environment.sh")}


def config_folder(env: Mapping[str, str]) -> Path:
    return Path(env.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")


def managed_settings(env: Mapping[str, str]) -> dict[Path, dict[str, Any]]:
    """What an administrator has set, on this machine or on the organisation's server, by file."""
    return {path: _read(path) for path in (*managed_files(), server_managed_file(env))}


def _read(path: Path) -> dict[str, Any]:
    with suppress(OSError, TeamError, msgspec.DecodeError):  # Claude Code skips such a file too
        return msgspec.json.decode(read_text(path), type=dict[str, Any])
    return {}


def _environment(launch: Launch) -> dict[str, str]:
    if not launch.base_url:
        return {}
    variables = bypass_http_proxy(network_environment(launch.team, launch.env))
    # Otherwise our variable is enough, and a wrapper script that sets a gateway and its key keeps both.
    if base_url_is_in_settings(launch.team, launch.env, launch.cwd):
        variables[BASE_URL] = launch.base_url
    return variables


def _sandbox(launch: Launch) -> dict[str, object]:
    writable = command_paths(launch.team, launch.agent, launch.cwd, launch.branch)
    if launch.permissions != "sandboxed":  # the sandbox is the user's: add only what `cmux-team` needs
        return {"filesystem": {"allowWrite": list(map(str, writable))}}
    read_only = [] if sys.platform == "linux" else _repository_state(launch)
    return {
        "enabled": True,
        "failIfUnavailable": True,
        "autoAllowBashIfSandboxed": True,
        "filesystem": {"allowWrite": list(map(str, writable)), "denyWrite": list(map(str, read_only))},
        "network": {
            "allowedDomains": registry_hosts(launch.team, launch.env),
            "allowLocalBinding": True,
            "strictAllowlist": True,
        },
    }


def _repository_state(launch: Launch) -> list[Path]:
    common, base = common_git_folder(launch.team.repository), base_branch(launch.team, launch.settings)
    refs = [common / name for name in (f"refs/heads/{base}", "packed-refs", "reftable", "HEAD", "index")]
    # The team's own folder is in there too. Agents write to parts of it, so it cannot be denied whole.
    ours = [launch.team.run / name for name in ("history.db", "history.db-journal", "settings.json", "bin")]
    return [*refs, *ours]


def _hooks(launch: Launch) -> dict[str, list[object]]:
    def hook(command: str, matcher: str = "", timeout: float = 0, background: bool = False) -> object:
        entry = {"type": "command", "command": command, "timeout": math.ceil(timeout) + _HOOK_TIMEOUT}
        return {"matcher": matcher, "hooks": [entry | {"async": background}]}

    hooks = {name: [hook(launch.hook)] for name in _REPORTED}
    if launch.agent.task_id:
        module = [sys.executable, "-P", "-m", "cmux_team.adapters.agents.claude_hook"]
        command = "exec " + shlex.join([*module, str(launch.folder / PROMPT_RULES_FILE), launch.agent.launch])
        timeout = 2 * launch.settings.prompt_timeout  # the hook counts only the time that it sleeps
        hooks["PermissionRequest"] = [hook(command, timeout=timeout)]
        hooks["Notification"].append(hook(command, "|".join(DIALOG_NOTIFICATIONS), timeout, background=True))
        hooks["StopFailure"].append(hook(command, "rate_limit", background=True))
    else:
        folders = shlex.join(map(str, own_folders(launch.team, "")))
        hooks["PreToolUse"] = [hook(f"{launch.hook} only-in {folders}", "Edit|Write|NotebookEdit")]
    return hooks


def _permissions(launch: Launch) -> dict[str, list[str]]:
    team = launch.team
    readable = [team.folder, launch.cwd / ".team", launch.folder / "plugin", *skill_folders(team)]
    rules = {
        "allow": ["Skill", *(f"Read({_rule(folder)}/**)" for folder in readable)],
        "deny": [f"Edit({_rule(team.settings_file)})"],
    }
    if launch.permissions == "sandboxed":
        # Without this rule it still asks about a command that it cannot parse, such as a loop.
        rules["allow"] += ["Bash", *_edit_rules(launch)]
        rules["ask"] = ["Bash(dangerouslyDisableSandbox:true)"]
    else:
        rules["allow"] += _command_rules(launch)
    return rules


def _edit_rules(launch: Launch) -> list[str]:
    """A file behind a link needs a rule for each of its two paths."""
    links = [launch.cwd / ".team" / name for name in ("output", "artifacts", "specs")]
    return [
        f"Edit({_rule(folder)}/**)" for folder in (*own_folders(launch.team, launch.agent.task_id), *links)
    ]


def _command_rules(launch: Launch) -> list[str]:
    settings = launch.settings
    git = EVERYDAY_GIT if launch.agent.task_id else READING_GIT
    # Claude Code matches each part of a compound command by itself.
    check = re.split(r"&&|\|\||[;|\n]", settings.check or "")
    prefixes = ["cmux-team", "date", *(f"git {verb}" for verb in git), *check, *settings.allow]
    commands = [re.sub(r"[\\()]", r"\\\g<0>", prefix.strip()) for prefix in prefixes if prefix.strip()]
    return [f"Bash({command} *)" for command in commands]


def _rule(path: Path) -> str:
    """An absolute path in a rule starts with two slashes, and is otherwise a gitignore pattern."""
    return "/" + re.sub(r"[][*?\\]", r"\\\g<0>", str(path))
