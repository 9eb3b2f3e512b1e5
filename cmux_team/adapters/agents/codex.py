"""Codex, interactive in its pane and read through its hooks."""

import hashlib
import json
import os
import re
import shlex
import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import ClassVar

import msgspec

from cmux_team.adapters.agents.codex_hook import (
    HANDLERS_FILE,
    PLACEHOLDER_PROMPT,
    TRUNCATED,
    Hook,
    HookHandlers,
    background_commands,
    find_transcript,
    has_empty_input_box,
    latest_turn,
)
from cmux_team.adapters.agents.permissions import PermissionPolicy
from cmux_team.adapters.agents.program import (
    MAX_ARGUMENT,
    Activity,
    Command,
    Launch,
    Program,
    ProgramHome,
    Untraced,
    Versions,
)
from cmux_team.errors import ToolError
from cmux_team.model.agent import Agent, AgentEvent, AgentState, EventType
from cmux_team.model.settings import Profile
from cmux_team.prompts.messages import render_message
from cmux_team.skills.injection import catalog_for
from cmux_team.store.files import write_record
from cmux_team.store.runs import RPC_DIR_VARIABLE, AgentFiles
from cmux_team.system import bubblewrap, process
from cmux_team.system.tmux import Screen
from cmux_team.trace.codex_upstream import Provider, codex_home, codex_provider, follow_workspace
from cmux_team.trace.upstream import Untraceable

_PROFILE = "cmux-team"
_HOOK_TIMEOUT = 60
_LONGEST_TURN = 30 * 24 * 3600
_CHOOSES_PROVIDER = re.compile(r"^(-p|--profile|--oss)|model_provider|openai_base_url")
_SHOWN_OF_A_LONG_PROMPT = 2000


class Codex(Program):
    kind = "codex"
    # 0.150 rejects `--no-daemon`.
    versions: ClassVar[Versions] = Versions("@openai/codex", tested=(0, 177, 0), broken_below=(0, 151, 0))
    home = ProgramHome(
        "CODEX_HOME", ".codex", "auth.json", linked=("config.toml", "AGENTS.md", "rules", "prompts")
    )
    runs_in_a_pod = False

    def upstream(self, launch: Launch) -> str:
        provider = _provider(launch.env)
        return (launch.settings.trace.upstream or "").rstrip("/").removesuffix(
            provider.path
        ) or provider.server

    def build(self, launch: Launch) -> Command:
        agent = launch.agent
        prompt = launch.prompt
        long_prompt = ""
        if len(prompt.encode()) > MAX_ARGUMENT or "\0" in prompt:  # it reads no stdin, so a hook passes it
            long_prompt, prompt = prompt, prompt[:_SHOWN_OF_A_LONG_PROMPT].replace("\0", "") + TRUNCATED
        write_record(
            launch.folder / HANDLERS_FILE,
            _hook_handlers(launch, self.policy(launch), long_prompt),
            durable=False,
        )
        untraced = _prepare_route(launch) if launch.base_url else ""
        is_traced = launch.base_url and not untraced
        redirection = _provider(launch.env).redirected_to(launch.base_url) if is_traced else {}
        argv = [
            *launch.profile.program,
            *(("resume",) if agent.session else ()),
            "--no-daemon",  # a shared server would have neither this agent's environment nor its life span
            *_config_flags(launch, redirection),
            *_permission_flags(launch),
            *((f"--model={agent.model}",) if agent.model else ()),
            "--",
            *((agent.session,) if agent.session else ()),
            prompt or PLACEHOLDER_PROMPT,
        ]
        return Command(argv, launch.outside_sandbox, uses_rpc=launch.permissions != "full", untraced=untraced)

    def parse_hook(self, payload: bytes) -> AgentEvent | None:
        hook = msgspec.json.decode(payload, type=Hook)
        match hook.hook_event_name:
            case "SessionStart":
                return AgentEvent(
                    EventType.OPENED
                )  # also after /new, but only once a prompt names the new session
            case "UserPromptSubmit" if not hook.agent_id:
                return AgentEvent(EventType.PROMPTED, hook.prompt, session=hook.session_id)
            case "PostToolUse" if not hook.agent_id:
                return AgentEvent(EventType.ACTED)
            case "PermissionRequest":
                return AgentEvent(EventType.ASKED, hook.subject)
            case "Stop":
                # No command wakes Codex by ending, so none is awaited: the manager's reminder does that.
                running = background_commands(hook.session_id)
                return AgentEvent(EventType.STOPPED, hook.last_assistant_message or "", background=running)
        return None

    def activity(self, agent: Agent, env: Mapping[str, str]) -> Activity:
        transcript = find_transcript(codex_home(env), agent.session)
        turn = latest_turn(transcript) if transcript else None
        if not turn:
            return Activity.UNKNOWN
        if turn.has_ended:
            return Activity.IDLE
        return Activity.ASKING if agent.state is AgentState.WAITING else Activity.BUSY

    def can_take_message(self, screen: Screen) -> bool:
        return has_empty_input_box(screen)

    def sandbox_problem(self, profile: Profile) -> str:
        if too_old := self.versions.problem(profile):  # It could ignore the settings that confine it.
            return too_old.text
        argv = [profile.program[0], "sandbox", "--", "true"]
        try:
            result = process.run(argv, cwd=Path("/"), env={**os.environ, **profile.env}, timeout=20)
        except (ToolError, OSError) as error:
            return f"Codex's sandbox cannot start: {error}"
        return "" if result.ok else f"Codex's sandbox cannot start: {result.output} {bubblewrap.remedy()}"

    def in_sandbox(self, launch: Launch, argv: list[str]) -> AbstractContextManager[Command]:
        flags = [*_flags(_sandbox(launch)), f"--permission-profile={_PROFILE}"]
        return nullcontext(Command([launch.profile.program[0], "sandbox", *flags, "--", *argv], {}))


def _provider(env: Mapping[str, str]) -> Provider:
    found = codex_provider(env)
    if isinstance(found, Untraceable):
        raise Untraced(found.reason)
    return found


def _prepare_route(launch: Launch) -> str:
    """Makes the route lead where Codex would go without us. Returns the reason if that cannot be done."""
    if any(map(_CHOOSES_PROVIDER.search, launch.profile.command)):
        return "its command chooses a provider"
    untraceable = follow_workspace(launch.team, launch.agent.id, launch.profile.program, launch.env)
    return untraceable.reason if untraceable else ""


# Our hooks and permissions, for one launch only. The user's own configuration stays as it is.


def _config_flags(launch: Launch, more: dict[str, object]) -> list[str]:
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


def _permission_flags(launch: Launch) -> list[str]:
    level = launch.permissions
    if level == "full":
        return ["--dangerously-bypass-approvals-and-sandbox"]
    config = {
        "approvals_reviewer": "auto_review" if level == "auto" else "user",
        "default_permissions": _PROFILE,
    }
    return ["--ask-for-approval", "on-request", *_flags(config | _sandbox(launch))]


def _hook_handlers(launch: Launch, policy: PermissionPolicy, long_prompt: str) -> HookHandlers:
    team, settings = launch.team, launch.settings
    parts = [launch.instructions, render_message(team, "set", "codex")]
    if launch.permissions != "full" and (commands := [*policy.commands, *settings.allow]):
        listing = "\n".join(f"- `{command}`" for command in commands)
        parts.append(render_message(team, "set", "codex", edition="sandbox", text=listing))
    parts.append(catalog_for(team, launch.cwd, "codex"))
    return HookHandlers(
        policy=policy,
        instructions="\n\n".join(part.strip() for part in parts if part),
        long_prompt=long_prompt,
        asks_a_person=launch.permissions in ("ask", "sandboxed"),
    )


def _shell_variables(launch: Launch) -> dict[str, str]:
    """What the task's environment adds or changes. The rest may hold keys, and arguments are public."""
    own = launch.environment.variables
    names = [
        name for name in own if name == "PATH" or name not in os.environ or name.startswith("CMUX_TEAM_")
    ]
    names += [name for name in own if own[name].startswith(str(launch.cwd.parent))]
    variables = {name: launch.env[name] for name in (*names, "CMUX_TEAM_AGENT_ID", "CMUX_TEAM_ROLE")}
    if launch.permissions != "full":
        variables[RPC_DIR_VARIABLE] = str(AgentFiles(launch.team, launch.agent.id).rpc_dir)
    return variables


def _sandbox(launch: Launch) -> dict[str, object]:
    profile = f"permissions.{_PROFILE}"
    is_sandboxed = launch.permissions == "sandboxed"
    if launch.settings.sandbox:
        # Its bubblewrap cannot start inside ours, which protects the files. Landlock can block the network.
        access: dict[str, object] = {"filesystem": {":root": "write"}, "network": {"enabled": is_sandboxed}}
        return {profile: access, "features.use_legacy_landlock": True}
    environment = launch.environment
    writable = [path for path in environment.writable if path != launch.cwd]
    levels = dict.fromkeys(writable, "write") | dict.fromkeys(environment.read_only, "read")
    base = ":workspace" if launch.agent.task_id else ":read-only"
    access = {"extends": base, "filesystem": {":tmpdir": "write", **_literal_paths(levels)}}
    if not is_sandboxed:
        return {profile: access}
    domains = {host.partition(":")[0]: "allow" for host in environment.hosts}
    network = {"enabled": True, "domains": domains, "allow_local_binding": True}
    return {profile: access | {"network": network}, "features.network_proxy": True}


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
