"""Claude Code, interactive in its pane and read through its hooks."""

import json
import math
import os
import re
import shlex
import shutil
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import Any, ClassVar

import msgspec
from msgspec.structs import replace

from cmux_team.adapters.agents.permissions import POLICY_FILE, PermissionPolicy, as_asked, request_id
from cmux_team.adapters.agents.program import (
    MAX_ARGUMENT,
    Activity,
    Command,
    Launch,
    Problem,
    Program,
    ProgramHome,
    Untraced,
    Versions,
)
from cmux_team.adapters.agents.screen import before_hint, has_colours, unstyled
from cmux_team.adapters.environment import bypass_http_proxy, excludes_file
from cmux_team.adapters.package_managers import is_local
from cmux_team.adapters.sandbox import PLACEHOLDERS
from cmux_team.errors import TeamError
from cmux_team.model.agent import Agent, AgentEvent, ApiError, EventType
from cmux_team.model.settings import Profile, Settings
from cmux_team.skills.injection import claude_plugin, skill_folders
from cmux_team.store.files import atomic_write, read_or_none, read_text, write_record
from cmux_team.store.services import base_branch
from cmux_team.store.team import Team, common_git_folder
from cmux_team.system import bubblewrap
from cmux_team.system.git import git_config_variables
from cmux_team.system.tmux import Screen
from cmux_team.trace.upstream import (
    BASE_URL,
    Untraceable,
    base_url_is_in_settings,
    claude_upstream,
    has_server_managed_settings,
    managed_files,
    network_environment,
    server_managed_file,
)

_DIALOG_NOTIFICATIONS = ("agent_needs_input", "elicitation_dialog")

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
    "verifier": ("Bash", "Read", "Write", "Edit"),
}
_LONGEST_COMMAND_MS = 600_000  # the most that its Bash tool accepts
_CHOOSES_ACCOUNT = ("ANTHROPIC_", "CLAUDE_CODE_USE_", "CLAUDE_CODE_OAUTH_")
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


class ClaudeCode(Program):
    kind = "claude"
    versions: ClassVar[Versions] = Versions("@anthropic-ai/claude-code", tested=(2, 1, 358))
    home = ProgramHome(
        *("CLAUDE_CONFIG_DIR", ".claude", ".credentials.json"),
        linked=(
            *("settings.json", "CLAUDE.md", "skills", "plugins", "agents", "commands", "rules"),
            *("remote-settings.json", "remote-settings-consent.json"),
        ),
        copied=".claude.json",
    )
    runs_in_a_pod = False
    harmless_commands = ("date",)

    def upstream(self, launch: Launch) -> str:
        found = claude_upstream(launch.team, launch.env, launch.cwd)
        if isinstance(found, Untraceable):
            raise Untraced(found.reason)
        return launch.settings.trace.upstream or found

    def build(self, launch: Launch) -> Command:
        agent, folder = launch.agent, launch.folder
        write_record(folder / "settings.json", self.settings_for(launch), mode=0o600, durable=False)
        write_record(folder / POLICY_FILE, self.policy(launch), durable=False)
        atomic_write(folder / "instructions.md", launch.instructions, durable=False)
        plugin = claude_plugin(launch.team, launch.cwd, folder / "plugin")
        argv = [
            *launch.profile.program,
            *("--settings", str(folder / "settings.json")),
            *("--append-system-prompt-file", str(folder / "instructions.md")),
            *_permission_flags(launch),
            *_tool_flags(launch),
            *(("--plugin-dir", str(plugin)) if plugin else ()),
            *((f"--model={agent.model}",) if agent.model else ()),
            *(("--resume", agent.session) if agent.session else ()),
        ]
        env = {BASE_URL: launch.base_url} if launch.base_url else {}
        env |= _variables(launch)
        command = Command(argv, env, uses_rpc=_has_own_sandbox(launch), prefix=_repository_guard(launch))
        prompt = launch.prompt
        if len(prompt.encode()) > MAX_ARGUMENT or "\0" in prompt:
            atomic_write(folder / "prompt.md", prompt, durable=False)
            return command._replace(stdin=folder / "prompt.md")
        # Without `--`, the flag before the prompt would take it as one more value.
        return command._replace(argv=[*argv, "--", prompt]) if prompt else command

    def parse_hook(self, payload: bytes) -> AgentEvent | None:
        hook = msgspec.json.decode(payload, type=_Hook)
        words = hook.last_assistant_message or ""
        match hook.hook_event_name:
            case "SessionStart":
                return AgentEvent(EventType.CLEARED if hook.source == "clear" else EventType.OPENED)
            case "UserPromptSubmit":
                return AgentEvent(EventType.PROMPTED, hook.prompt, session=hook.session_id)
            case "PostToolUse" | "PostToolUseFailure":
                return AgentEvent(EventType.ACTED)
            case "PermissionRequest":
                subject = (
                    hook.tool_input.get("command") or hook.tool_input.get("file_path") or hook.tool_input
                )
                text = f"{hook.tool_name}: {as_asked(str(subject))}"
                return AgentEvent(EventType.ASKED, text, request=request_id(payload))
            case "Notification" if hook.notification_type in _DIALOG_NOTIFICATIONS:
                return AgentEvent(EventType.ASKED, hook.message)
            case "Stop":
                running = [task for task in hook.background_tasks if task.status == "running"]
                others = tuple(task.command or task.type for task in running if not task.wakes_agent)
                return AgentEvent(
                    EventType.STOPPED, words, awaiting=len(others) < len(running), background=others
                )
            case "StopFailure":
                return AgentEvent(EventType.FAILED, words, error=_ERRORS.get(str(hook.error), ApiError.OTHER))
        return None

    def activity(self, agent: Agent, env: Mapping[str, str]) -> Activity:
        """Read its status file. That is undocumented, and without one only the hooks count."""
        config = _config_folder(env)
        sessions = filter(None, (read_or_none(path, _Session) for path in config.glob("sessions/*.json")))
        # A killed launch leaves its file behind, with the same conversation in it.
        own = [session for session in sessions if session.session_id == agent.session]
        latest = max(own, key=lambda session: session.updated_at, default=_Session())
        return _ACTIVITIES.get(latest.status, Activity.UNKNOWN)

    def can_take_message(self, screen: Screen) -> bool:
        line, below = [*screen.lines[screen.cursor_y :], "", ""][:2]
        if screen.cursor_x != 2 or "──" not in below:
            return False
        if not has_colours(screen.lines):  # then only the cursor tells a hint from typing
            return unstyled(line).startswith(_PROMPTS)
        return unstyled(before_hint(line)) in _PROMPTS

    def problems(self, team: Team, settings: Settings, profile: Profile) -> list[Problem]:
        env = {**os.environ, **profile.env}
        found = [
            Problem(
                f"{path} sets {key}, so Claude Code will not run the hooks that tell when an agent has "
                'finished. Ask your administrator to remove it, or choose another "agent" in '
                ".team/team.json."
            )
            for path, managed in _managed_settings(env).items()
            for key in ("allowManagedHooksOnly", "disableAllHooks")
            if managed.get(key) is True
        ]
        found += super().problems(team, settings, profile)
        if settings.trace.enabled and has_server_managed_settings(env):
            text = (
                "Your organisation has server-managed settings for Claude Code, which it would skip behind "
                "our proxy. So it runs untraced, and `budget` does not cover it."
            )
            found.append(Problem(text, is_fatal=False))
        return found

    def sandbox_problem(self, profile: Profile) -> str:
        if too_old := self.versions.problem(profile):  # It could ignore the settings that confine it.
            return too_old.text
        if sys.platform == "darwin":
            return ""  # it uses Seatbelt, which is part of macOS
        if not (shutil.which("bwrap") and shutil.which("socat")):
            return "Claude Code's sandbox needs bubblewrap and socat: `apt install bubblewrap socat`."
        return bubblewrap.fault(*_LIKE_ITS_SANDBOX)

    @contextmanager
    def in_sandbox(self, launch: Launch, argv: list[str]) -> Iterator[Command]:
        """Only a model's tool call can enter its sandbox, so a stand-in on loopback makes that call."""
        for path, managed in _managed_settings(launch.env).items():
            if any(name.startswith(_CHOOSES_ACCOUNT) for name in managed.get("env") or {}):
                raise TeamError(f"{path} chooses Claude Code's model, so a trial would make real requests.")
        # Of the user's settings only these count. The project's could run hooks that nobody has trusted yet.
        users = read_or_none(_config_folder(launch.env) / "settings.json", dict) or {}
        config = launch.folder / "config"
        write_record(config / "settings.json", {"sandbox": users.get("sandbox", {})}, durable=False)
        with _model(shlex.join(argv)) as url:
            settings = self.settings_for(launch._replace(base_url=url)) | {"hooks": {}}
            write_record(launch.folder / "settings.json", settings, mode=0o600, durable=False)
            flags = [
                *("--print", "--strict-mcp-config", "--setting-sources=user", "--tools=Bash"),
                *("--settings", str(launch.folder / "settings.json")),
                *_permission_flags(launch),
            ]
            env = {name: "" for name in launch.env if name.startswith(_CHOOSES_ACCOUNT)}
            env |= {BASE_URL: url, "ANTHROPIC_AUTH_TOKEN": "none", "CLAUDE_CONFIG_DIR": str(config)}
            env |= {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "CLAUDE_CODE_MAX_RETRIES": "0"}
            env |= _variables(launch)
            program = [*launch.profile.program, *flags, "--", "Do nothing."]
            yield Command(program, env, prefix=_repository_guard(launch))

    def policy(self, launch: Launch) -> PermissionPolicy:
        """Unless sandboxed, it applies the list itself, so the user's rules can still make it ask."""
        applied = [] if launch.permissions == "sandboxed" else list(launch.settings.allow)
        policy = super().policy(launch)
        return replace(policy, commands=[], applied_by_program=[*policy.commands, *applied])

    def settings_for(self, launch: Launch) -> dict[str, object]:
        """Our hooks and permissions, for this launch only. The user's own settings stay as they are."""
        settings: dict[str, object] = {
            "env": _proxy_variables(launch),  # Unlike a variable, this outranks the user's settings.
            "disableAllHooks": False,
            "skipDangerousModePermissionPrompt": True,
            "skillListingBudgetFraction": 0.1,  # by default it drops descriptions from about 70 skills on
            "hooks": _hooks(launch),
            "permissions": _permissions(launch, self.policy(launch)),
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
        if _has_own_sandbox(launch):
            settings["sandbox"] = _sandbox(launch)
        elif launch.permissions == "sandboxed":
            settings["sandbox"] = {"enabled": False}  # it is already in ours
        return settings


def _permission_flags(launch: Launch) -> list[str]:
    flags = ["--permission-mode", _MODES[launch.permissions]]
    if launch.agent.task_id:
        # Nobody is there to answer: a question is a blocker.
        flags += ["--disallowedTools", "AskUserQuestion", "EnterPlanMode"]
    if launch.agent.task_id and launch.permissions != "sandboxed":  # a sandbox would put placeholders there
        flags += ["--add-dir", *map(str, launch.environment.own_folders)]
    return flags


def _tool_flags(launch: Launch) -> list[str]:
    """A role that the project adds gets every tool, and a profile may choose its own."""
    if not launch.agent.task_id:
        return []
    flags = [f"--name={launch.agent.id}"]  # otherwise it spends a request on naming the session
    has_chosen = any(word.startswith("--tools") for word in launch.profile.command)
    if (tools := _TOOLS.get(launch.agent.role)) and not has_chosen:
        flags.append(f"--tools={','.join(tools)}")
    return flags


def _has_own_sandbox(launch: Launch) -> bool:
    """Whether Claude Code runs commands in its sandbox, by our choice or by the user's."""
    if launch.settings.sandbox or not launch.agent.task_id:
        return False
    files = [
        _config_folder(launch.env) / "settings.json",
        launch.cwd / ".claude/settings.json",
        launch.cwd / ".claude/settings.local.json",
        launch.team.repository / ".claude/settings.local.json",
    ]
    sandboxes = (
        each.get("sandbox") for each in (*map(_read, files), *_managed_settings(launch.env).values())
    )
    is_on = any(isinstance(sandbox, dict) and sandbox.get("enabled") for sandbox in sandboxes)
    return is_on or launch.permissions == "sandboxed"


def _repository_guard(launch: Launch) -> list[str]:
    """What to put in front of Claude Code, whose sandbox lets a worktree move every branch.

    On Linux its settings cannot protect a folder while a folder inside it stays writable.
    """
    if sys.platform != "linux" or launch.permissions != "sandboxed" or launch.settings.sandbox:
        return []
    common = common_git_folder(launch.team.repository)
    return bubblewrap.protect(
        read_only=[common, *launch.environment.read_only],
        writable=[path for path in launch.environment.writable if path.is_relative_to(common)],
    )


def _variables(launch: Launch) -> dict[str, str]:
    """Its own variables, among them the file that gives each of its commands the task's."""
    outside = launch.outside_sandbox
    lines = [
        f"export {name}={shlex.quote(launch.env[name])}" + (':"$PATH"' if name == "PATH" else "")
        for name in outside
        if outside[name] != launch.env[name]
    ]
    hosts = launch.environment.hosts if launch.permissions == "sandboxed" else []
    if local := list(filter(is_local, hosts)):
        lines.append(f"local_registries={shlex.quote(' '.join(local))}")
        lines.append(Path(__file__).with_name("claude_registries.sh").read_text())
    variables = outside | _hide_placeholders(launch)
    if not lines:
        return variables
    # It runs the file that this variable names before each command.
    users = [shlex.join([".", file])] if (file := launch.env.get("CLAUDE_ENV_FILE")) else []
    atomic_write(launch.folder / "environment.sh", "\n".join([*users, *lines]), durable=False)
    return variables | {"CLAUDE_ENV_FILE": str(launch.folder / "environment.sh")}


def _hide_placeholders(launch: Launch) -> dict[str, str]:
    """The agent's git ignores them, or `git add -A` would fail. The manager's git does not."""
    if not _has_own_sandbox(launch):
        return {}
    usual, own = excludes_file(launch.team, launch.agent.task_id), launch.folder / "git.excludes"
    patterns = "".join(f"\n{name}" for name in PLACEHOLDERS).encode()
    atomic_write(own, (usual.read_bytes() if usual.exists() else b"") + patterns, durable=False)
    return git_config_variables(launch.env, ("core.excludesFile", str(own)))


def _config_folder(env: Mapping[str, str]) -> Path:
    return Path(env.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")


def _managed_settings(env: Mapping[str, str]) -> dict[Path, dict[str, Any]]:
    """What an administrator has set, on this machine or on the organisation's server, by file."""
    return {path: _read(path) for path in (*managed_files(), server_managed_file(env))}


def _read(path: Path) -> dict[str, Any]:
    with suppress(OSError, TeamError, msgspec.DecodeError):  # Claude Code skips such a file too
        return msgspec.json.decode(read_text(path), type=dict[str, Any])
    return {}


def _proxy_variables(launch: Launch) -> dict[str, str]:
    if not launch.base_url:
        return {}
    variables = bypass_http_proxy(network_environment(launch.team, launch.env))
    # Otherwise our variable is enough, and a wrapper script that sets a gateway and its key keeps both.
    if base_url_is_in_settings(launch.team, launch.env, launch.cwd):
        variables[BASE_URL] = launch.base_url
    return variables


def _sandbox(launch: Launch) -> dict[str, object]:
    writable = [path for path in launch.environment.writable if path != launch.cwd]
    if launch.permissions != "sandboxed":  # the sandbox is the user's: add only what `cmux-team` needs
        return {"filesystem": {"allowWrite": list(map(str, writable))}}
    read_only = [] if sys.platform == "linux" else [*launch.environment.read_only, *_repository_state(launch)]
    return {
        "enabled": True,
        "failIfUnavailable": True,
        "autoAllowBashIfSandboxed": True,
        "filesystem": {"allowWrite": list(map(str, writable)), "denyWrite": list(map(str, read_only))},
        "network": {
            "allowedDomains": launch.environment.hosts,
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
    module = [sys.executable, "-P", "-m", f"{__package__}.claude_hook"]
    command = "exec " + shlex.join([*module, str(launch.folder / POLICY_FILE), launch.agent.launch])
    if launch.agent.task_id:
        timeout = 2 * launch.settings.prompt_timeout  # the hook counts only the time that it sleeps
        hooks["PermissionRequest"] = [hook(command, timeout=timeout)]
        hooks["Notification"].append(hook(command, "|".join(_DIALOG_NOTIFICATIONS), timeout, background=True))
        hooks["StopFailure"].append(hook(command, "rate_limit", background=True))
    else:
        hooks["PreToolUse"] = [hook(command, "Edit|Write|NotebookEdit")]
    return hooks


def _permissions(launch: Launch, policy: PermissionPolicy) -> dict[str, list[str]]:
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
        rules["allow"] += _command_rules(policy.applied_by_program)
    return rules


def _edit_rules(launch: Launch) -> list[str]:
    """A file behind a link needs a rule for each of its two paths."""
    links = [launch.cwd / ".team" / name for name in ("output", "artifacts", "specs")]
    return [f"Edit({_rule(folder)}/**)" for folder in (*launch.environment.own_folders, *links)]


def _command_rules(allowed: list[str]) -> list[str]:
    """Claude Code matches each part of a compound command by itself."""
    prefixes = [part for command in allowed for part in re.split(r"&&|\|\||[;|\n]", command)]
    commands = [re.sub(r"[\\()]", r"\\\g<0>", prefix.strip()) for prefix in prefixes if prefix.strip()]
    return [f"Bash({command} *)" for command in commands]


def _rule(path: Path) -> str:
    """An absolute path in a rule starts with two slashes, and is otherwise a gitignore pattern."""
    return "/" + re.sub(r"[][*?\\]", r"\\\g<0>", str(path))


@contextmanager
def _model(command: str) -> Iterator[str]:
    """The URL of a Messages API that calls for this command once."""
    calls = [{"command": command, "timeout": _LONGEST_COMMAND_MS}]

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            call = calls.pop() if calls and request.get("tools") and request.get("stream") else None
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            for event in _reply(request.get("model", ""), call):
                self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())

        def log_message(self, *_: object) -> None:
            """The terminal is the user's."""

    with ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def _reply(model: str, call: object) -> list[dict[str, Any]]:
    if call:
        block = {"type": "tool_use", "id": "toolu_trial", "name": "Bash", "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call)}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}
    usage = {"input_tokens": 0, "output_tokens": 0}
    message = {"id": f"msg_{block['type']}", "type": "message", "role": "assistant", "model": model}
    end = {"stop_reason": "tool_use" if call else "end_turn"}
    return [
        {"type": "message_start", "message": message | {"content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": end, "usage": usage},
        {"type": "message_stop"},
    ]
