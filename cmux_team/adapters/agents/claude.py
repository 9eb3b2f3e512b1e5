"""Claude Code, interactive in its pane and read through its hooks."""

import os
import re
import shutil
import sys
from collections.abc import Mapping
from typing import Any

import msgspec

from cmux_team.adapters.agents.adapter import (
    MAX_ARGUMENT,
    Activity,
    Command,
    Launch,
    Problem,
    Untraced,
    Versions,
)
from cmux_team.adapters.agents.ansi import before_hint, has_colours, unstyled
from cmux_team.adapters.agents.claude_settings import (
    DIALOG_NOTIFICATIONS,
    PROMPT_RULES_FILE,
    config_folder,
    has_own_sandbox,
    hide_placeholders,
    managed_settings,
    permission_flags,
    prompt_rules,
    reach_local_registries,
    repository_guard,
    settings_for,
    tool_flags,
)
from cmux_team.adapters.agents.permission_prompts import request_id
from cmux_team.model.agent import Agent, ApiError, Event, EventType
from cmux_team.model.settings import Profile, Settings
from cmux_team.model.text import one_line
from cmux_team.skills.injection import claude_plugin
from cmux_team.store.files import atomic_write, read_or_none, write_record
from cmux_team.store.team import Team
from cmux_team.system import bubblewrap
from cmux_team.system.tmux import Screen
from cmux_team.trace.upstream import BASE_URL, Untraceable, claude_upstream, has_server_managed_settings

_VERSIONS = Versions("@anthropic-ai/claude-code", tested=(2, 1, 358))
_ERRORS = {
    "rate_limit": ApiError.RATE_LIMIT,
    "overloaded": ApiError.SERVER,
    "server_error": ApiError.SERVER,
    "authentication_failed": ApiError.LOGIN,
    "oauth_org_not_allowed": ApiError.LOGIN,
    "billing_error": ApiError.LOGIN,
}
_ACTIVITIES = {
    "busy": Activity.BUSY,
    "idle": Activity.IDLE,
    "shell": Activity.IDLE,
    "waiting": Activity.ASKING,
}
_LIKE_ITS_SANDBOX = (
    *("bwrap", "--unshare-user", "--unshare-net", "--unshare-pid"),
    *("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"),
)
_PROMPTS = ("❯", ">")


class _BackgroundTask(msgspec.Struct):
    type: str = "shell"
    status: str = "running"
    command: str = ""

    @property
    def wakes_agent(self) -> bool:
        return self.type == "subagent" or bool(
            re.search(r"cmux-team\s+(await-|delegate\b|.*--wait\b)", self.command)
        )


class _Hook(msgspec.Struct):
    hook_event_name: str
    session_id: str = ""
    source: str = ""
    prompt: str = ""
    message: str = ""
    notification_type: str = ""
    tool_name: str = ""
    tool_input: dict[str, Any] = {}
    error: Any = None
    last_assistant_message: str | None = None
    background_tasks: list[_BackgroundTask] = []


class _Session(msgspec.Struct, rename="camel"):
    session_id: str = ""
    status: str = ""
    updated_at: float = 0


def upstream(launch: Launch) -> str:
    found = claude_upstream(launch.team, launch.env, launch.cwd)
    if isinstance(found, Untraceable):
        raise Untraced(found.reason)
    return launch.settings.trace.upstream or found


def build(launch: Launch) -> Command:
    agent, folder = launch.agent, launch.folder
    write_record(folder / "settings.json", settings_for(launch), mode=0o600, durable=False)
    write_record(folder / PROMPT_RULES_FILE, prompt_rules(launch), durable=False)
    atomic_write(folder / "instructions.md", launch.instructions, durable=False)
    plugin = claude_plugin(launch.team, launch.cwd, folder / "plugin")
    argv = [
        *launch.profile.program,
        *("--settings", str(folder / "settings.json")),
        *("--append-system-prompt-file", str(folder / "instructions.md")),
        *permission_flags(launch),
        *tool_flags(launch),
        *(("--plugin-dir", str(plugin)) if plugin else ()),
        *((f"--model={agent.model}",) if agent.model else ()),
        *(("--resume", agent.session) if agent.session else ()),
    ]
    env = {BASE_URL: launch.base_url} if launch.base_url else {}
    env |= hide_placeholders(launch) | reach_local_registries(launch)
    command = Command(argv, env, uses_rpc=has_own_sandbox(launch), prefix=repository_guard(launch))
    prompt = launch.prompt
    if len(prompt.encode()) > MAX_ARGUMENT or "\0" in prompt:
        atomic_write(folder / "prompt.md", prompt, durable=False)
        return command._replace(stdin=folder / "prompt.md")
    # Without `--`, the flag before the prompt would take it as one more value.
    return command._replace(argv=[*argv, "--", prompt]) if prompt else command


def parse_hook(payload: bytes) -> Event | None:
    hook = msgspec.json.decode(payload, type=_Hook)
    words = hook.last_assistant_message or ""
    match hook.hook_event_name:
        case "SessionStart":
            return Event(EventType.CLEARED if hook.source == "clear" else EventType.OPENED)
        case "UserPromptSubmit":
            return Event(EventType.PROMPTED, hook.prompt, session=hook.session_id)
        case "PostToolUse" | "PostToolUseFailure":
            return Event(EventType.ACTED)
        case "PermissionRequest":
            subject = hook.tool_input.get("command") or hook.tool_input.get("file_path") or hook.tool_input
            text = f"{hook.tool_name}: {one_line(str(subject), 300)}"
            return Event(EventType.ASKED, text, request=request_id(payload))
        case "Notification" if hook.notification_type in DIALOG_NOTIFICATIONS:
            return Event(EventType.ASKED, hook.message)
        case "Stop":
            running = [task for task in hook.background_tasks if task.status == "running"]
            others = tuple(task.command or task.type for task in running if not task.wakes_agent)
            return Event(EventType.STOPPED, words, awaiting=len(others) < len(running), background=others)
        case "StopFailure":
            return Event(EventType.FAILED, words, error=_ERRORS.get(str(hook.error), ApiError.OTHER))
    return None


def activity(agent: Agent, env: Mapping[str, str]) -> Activity:
    """From its status file, which is undocumented: without one only the hooks count."""
    config = config_folder(env)
    sessions = filter(None, (read_or_none(path, _Session) for path in config.glob("sessions/*.json")))
    # A killed launch leaves its file behind, with the same conversation in it.
    own = [session for session in sessions if session.session_id == agent.session]
    latest = max(own, key=lambda session: session.updated_at, default=_Session())
    return _ACTIVITIES.get(latest.status, Activity.UNKNOWN)


def can_take_message(screen: Screen) -> bool:
    line, below = [*screen.lines[screen.cursor_y :], "", ""][:2]
    if screen.cursor_x != 2 or "──" not in below:
        return False
    if not has_colours(screen.lines):  # then only the cursor tells a hint from typing
        return unstyled(line).startswith(_PROMPTS)
    return unstyled(before_hint(line)) in _PROMPTS


def problems(team: Team, settings: Settings, profile: Profile) -> list[Problem]:
    env = {**os.environ, **profile.env}
    found = [
        Problem(
            f"{path} sets {key}, so Claude Code will not run the hooks that tell when an agent has finished. "
            'Ask your administrator to remove it, or choose another "agent" in .team/team.json.'
        )
        for path, managed in managed_settings(env).items()
        for key in ("allowManagedHooksOnly", "disableAllHooks")
        if managed.get(key) is True
    ]
    if too_old := _VERSIONS.problem(profile):
        found.append(too_old)
    if settings.trace.enabled and has_server_managed_settings(env):
        text = (
            "Your organisation has server-managed settings for Claude Code, which it would skip behind our "
            "proxy. So it runs untraced, and `budget` does not cover it."
        )
        found.append(Problem(text, is_fatal=False))
    return found


def sandbox_problem(profile: Profile) -> str:
    if too_old := _VERSIONS.problem(profile):  # it could ignore the settings that confine it
        return too_old.text
    if sys.platform == "darwin":
        return ""  # it uses Seatbelt, which is part of macOS
    if not (shutil.which("bwrap") and shutil.which("socat")):
        return "Claude Code's sandbox needs bubblewrap and socat: `apt install bubblewrap socat`."
    return bubblewrap.fault(*_LIKE_ITS_SANDBOX)
