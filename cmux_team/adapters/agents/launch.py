"""Puts together one launch of one agent, and opens its pane."""

import marshal
import os
import shutil
from pathlib import Path

from cmux_team.adapters.agents.adapter import Command, Launch, Untraced
from cmux_team.adapters.agents.homes import home_variables, prepare_config_dir
from cmux_team.adapters.agents.registry import ADAPTERS
from cmux_team.adapters.environment import bypass_http_proxy, process_tag, task_environment, team_environment
from cmux_team.adapters.package_managers import cache_environment
from cmux_team.adapters.sandbox import (
    cache_folder,
    disable_git_push,
    has_reftable,
    sandbox_argv,
    sandbox_environment,
)
from cmux_team.errors import TeamError
from cmux_team.model.agent import Agent
from cmux_team.model.run import Run
from cmux_team.model.settings import AgentChoice, Settings
from cmux_team.model.spend import account_key
from cmux_team.model.text import slug
from cmux_team.prompts.messages import render_message
from cmux_team.skills.roles import find_role, protocol
from cmux_team.store.files import atomic_write
from cmux_team.store.inbox import inbox_folder
from cmux_team.store.links import create_symlinks
from cmux_team.store.routes import Route, open_route
from cmux_team.store.runs import RPC_DIR_VARIABLE, AgentFiles
from cmux_team.store.team import Team
from cmux_team.system.process_tree import TAG_VARIABLE
from cmux_team.system.tmux import HOME_WINDOW, Tmux, wrapper

HEADER = "[CMUX-TEAM-AGENT]\nRole: {0.role_id}\nTask: {0.title}\nOutput: .team/output/{0.role_id}.md\n\n"


def choose_profile(settings: Settings, agent: Agent, run: Run | None) -> AgentChoice:
    return settings.choose_agent(agent.role, agent.profile, agent.model, run.task.agent if run else "")


def agent_tag(team: Team, agent: Agent) -> str:
    return process_tag(team, *filter(None, (agent.task_id, agent.role_id)))


def write_launch(team: Team, settings: Settings, agent: Agent, run: Run | None) -> str:
    """Write the file that the pane's wrapper starts the agent from. Returns why it is untraced, if it is."""
    files, planned = AgentFiles(team, agent.id), plan_launch(team, settings, agent, run)
    base_url, untraced = _open_route(planned)
    command = ADAPTERS[planned.profile.kind].build(planned._replace(base_url=base_url))
    argv, env = ready_to_run(planned, run, command)
    env |= bypass_http_proxy(env) if base_url else {}
    launch = {
        "id": agent.launch,
        "agent": agent.id,
        "inbox": str(inbox_folder(team)),
        "argv": argv,
        "cwd": str(planned.cwd),
        "stdin": str(command.stdin or ""),
        # Only what differs: the rest holds keys, and reaches the wrapper through tmux.
        "env": {name: value for name, value in env.items() if os.environ.get(name) != value},
        "unset": [name for name in os.environ if name not in env and name != TAG_VARIABLE],
    }
    atomic_write(files.launch, marshal.dumps(launch), mode=0o600, durable=False)
    return untraced or command.untraced


def plan_launch(team: Team, settings: Settings, agent: Agent, run: Run | None) -> Launch:
    files, cwd = AgentFiles(team, agent.id), Path(run.worktree) if run else team.root
    profile, _ = choose_profile(settings, agent, run)
    if run:
        create_symlinks(team, run.id, cwd)
    env = task_environment(team, run) if run else team_environment(team)
    env |= {**profile.env, "CMUX_TEAM_AGENT_ID": agent.id, "CMUX_TEAM_ROLE": agent.role_id}
    if run and settings.permissions == "sandboxed":
        env |= cache_environment(cache_folder(team, run.id), env)
    files.rpc_dir.mkdir(parents=True, exist_ok=True)
    return Launch(
        team,
        settings,
        profile,
        agent,
        cwd,
        run.branch if run else "",
        files.folder,
        env,
        instructions=_instructions(team, settings, agent),
        assignment=HEADER.format(agent) + files.brief.read_bytes().decode() if run else "",
        followups=_followups(team, agent) if run else "",
    )


def ready_to_run(planned: Launch, run: Run | None, command: Command) -> tuple[list[str], dict[str, str]]:
    """The command's arguments and its whole environment, within our sandbox if that applies."""
    files, env = AgentFiles(planned.team, planned.agent.id), {**planned.env, **command.env}
    argv = [*command.prefix, _find_program(command.argv[0], env, planned.cwd), *command.argv[1:]]
    is_in_our_sandbox = (planned.settings.sandbox or command.needs_our_sandbox) and not planned.is_in_pod
    if is_in_our_sandbox or command.uses_rpc:
        env[RPC_DIR_VARIABLE] = str(files.rpc_dir)
        for lock in (files.await_lock, files.await_task_lock):
            lock.touch()  # a sandboxed command can lock these, but not create them
    if is_in_our_sandbox:
        argv, env = _in_our_sandbox(planned, run, argv, env)
    return argv, env


def open_pane(team: Team, tmux: Tmux, agent: Agent, run: Run | None, *, alone: bool) -> None:
    files = AgentFiles(team, agent.id)
    window = f"{run.id}-{slug(run.task.title)[:16].rstrip('-')}" if run else HOME_WINDOW
    argv = wrapper("agent", agent.id, files.launch, files.pane_lock)
    tmux.open_pane(window, argv, {TAG_VARIABLE: agent_tag(team, agent)}, alone=alone)


def _open_route(launch: Launch) -> tuple[str, str]:
    """The agent's base URL at the proxy; or else why it has none, if tracing is on."""
    agent, profile = launch.agent, launch.profile
    if not launch.settings.trace.enabled:
        return "", ""
    try:
        upstream = ADAPTERS[profile.kind].upstream(launch)
    except Untraced as reason:
        return "", str(reason)
    route = Route(agent.id, agent.task_id or None, agent.role, upstream, account_key(profile), agent.model)
    return open_route(launch.team, route), ""


def _in_our_sandbox(
    launch: Launch, run: Run | None, argv: list[str], env: dict[str, str]
) -> tuple[list[str], dict[str, str]]:
    team, program, files = launch.team, launch.profile.program_name, AgentFiles(launch.team, launch.agent.id)
    writable = [files.rpc_dir, inbox_folder(team), *prepare_config_dir(program, files.home, env)]
    added = sandbox_environment(team, run) | home_variables(program, files.home)
    added |= disable_git_push(env) if launch.permissions == "sandboxed" else {}
    needed = [*argv, *launch.profile.command]
    return [*sandbox_argv(team, run, writable=writable, argv=needed), *argv], env | added


def _instructions(team: Team, settings: Settings, agent: Agent) -> str:
    parts = [protocol(team).body] if agent.task_id else []
    parts.append(find_role(team, agent.role).body)
    is_confined = agent.task_id and settings.permissions == "sandboxed" and not settings.executor.runs_agents
    if is_confined and has_reftable(team.repository):
        parts.append(render_message(team, "set", "reftable"))
    if settings.language:
        edition = slug(settings.language).partition("-")[0]
        parts.append(render_message(team, "set", "language", edition=edition, language=settings.language))
    return "\n\n".join(part.strip() for part in parts) + "\n"


def _followups(team: Team, agent: Agent) -> str:
    if agent.pending_messages:
        return "\n\n".join(map(str, agent.pending_messages))
    return render_message(team, "resume", "agent") if agent.launches > 1 else ""


def _find_program(name: str, env: dict[str, str], cwd: Path) -> str:
    """The task's PATH first. The agent program itself may well be installed in the checkout."""
    if os.sep in name:
        return str(cwd / name)
    if found := shutil.which(name, path=env["PATH"]) or shutil.which(name):
        return found
    raise TeamError(f'{name}: command not found. Install it, or choose another "agent" in team.json.')
