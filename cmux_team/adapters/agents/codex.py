"""Codex, interactive in its pane and read through its hooks."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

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
from cmux_team.adapters.agents.codex_config import config_flags, hook_handlers, permission_flags
from cmux_team.adapters.agents.codex_hook import HANDLERS_FILE, PLACEHOLDER_PROMPT, TRUNCATED, Hook
from cmux_team.adapters.agents.codex_state import (
    background_commands,
    find_transcript,
    has_empty_input_box,
    latest_turn,
)
from cmux_team.errors import ToolError
from cmux_team.model.agent import Agent, AgentState, Event, EventType
from cmux_team.model.settings import Profile, Settings
from cmux_team.store.files import write_record
from cmux_team.store.team import Team
from cmux_team.system import bubblewrap, process
from cmux_team.system.tmux import Screen
from cmux_team.trace.codex_upstream import Provider, codex_home, codex_provider, follow_workspace
from cmux_team.trace.upstream import Untraceable

# 0.150 rejects `--no-daemon`.
_VERSIONS = Versions("@openai/codex", tested=(0, 177, 0), broken_below=(0, 151, 0))
_CHOOSES_PROVIDER = re.compile(r"^(-p|--profile|--oss)|model_provider|openai_base_url")
_SHOWN_OF_A_LONG_PROMPT = 2000


def upstream(launch: Launch) -> str:
    provider = _provider(launch.env)
    return (launch.settings.trace.upstream or "").rstrip("/").removesuffix(provider.path) or provider.server


def build(launch: Launch) -> Command:
    agent = launch.agent
    prompt = launch.prompt
    long_prompt = ""
    if len(prompt.encode()) > MAX_ARGUMENT or "\0" in prompt:  # it reads no stdin, so a hook passes it
        long_prompt, prompt = prompt, prompt[:_SHOWN_OF_A_LONG_PROMPT].replace("\0", "") + TRUNCATED
    write_record(launch.folder / HANDLERS_FILE, hook_handlers(launch, long_prompt), durable=False)
    untraced = _prepare_route(launch) if launch.base_url else ""
    is_traced = launch.base_url and not untraced
    redirection = _provider(launch.env).redirected_to(launch.base_url) if is_traced else {}
    argv = [
        *launch.profile.program,
        *(("resume",) if agent.session else ()),
        "--no-daemon",  # a shared server would have neither this agent's environment nor its life span
        *config_flags(launch, redirection),
        *permission_flags(launch),
        *((f"--model={agent.model}",) if agent.model else ()),
        "--",
        *((agent.session,) if agent.session else ()),
        prompt or PLACEHOLDER_PROMPT,
    ]
    return Command(argv, {}, uses_rpc=launch.permissions == "sandboxed", untraced=untraced)


def parse_hook(payload: bytes) -> Event | None:
    hook = msgspec.json.decode(payload, type=Hook)
    match hook.hook_event_name:
        case "SessionStart":
            return Event(EventType.OPENED)  # also after /new, but only once a prompt names the new session
        case "UserPromptSubmit" if not hook.agent_id:
            return Event(EventType.PROMPTED, hook.prompt, session=hook.session_id)
        case "PostToolUse" if not hook.agent_id:
            return Event(EventType.ACTED)
        case "PermissionRequest":
            return Event(EventType.ASKED, hook.subject)
        case "Stop":
            # No command wakes Codex by ending, so none is awaited: the manager's reminder does that.
            running = background_commands(hook.session_id)
            return Event(EventType.STOPPED, hook.last_assistant_message or "", background=running)
    return None


def activity(agent: Agent, env: Mapping[str, str]) -> Activity:
    transcript = find_transcript(codex_home(env), agent.session)
    turn = latest_turn(transcript) if transcript else None
    if not turn:
        return Activity.UNKNOWN
    if turn.has_ended:
        return Activity.IDLE
    return Activity.ASKING if agent.state is AgentState.WAITING else Activity.BUSY


def can_take_message(screen: Screen) -> bool:
    return has_empty_input_box(screen)


def problems(team: Team, settings: Settings, profile: Profile) -> list[Problem]:
    return [problem] if (problem := _VERSIONS.problem(profile)) else []


def sandbox_problem(profile: Profile) -> str:
    if too_old := _VERSIONS.problem(profile):  # it could ignore the settings that confine it
        return too_old.text
    argv = [profile.program[0], "sandbox", "--", "true"]
    try:
        result = process.run(argv, cwd=Path("/"), env={**os.environ, **profile.env}, timeout=20)
    except (ToolError, OSError) as error:
        return f"Codex's sandbox cannot start: {error}"
    return "" if result.ok else f"Codex's sandbox cannot start: {result.output} {bubblewrap.remedy()}"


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
