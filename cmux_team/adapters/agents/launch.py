"""Puts together one launch of one agent, and opens its pane or tries one command in its sandbox."""

import marshal
import os
from contextlib import nullcontext
from pathlib import Path

from cmux_team.adapters.agents.program import Command, Launch, Untraced
from cmux_team.adapters.agents.registry import home_of, program_of
from cmux_team.adapters.environment import Environment, bypass_http_proxy, has_reftable, process_tag
from cmux_team.adapters.sandbox import disable_git_push, sandbox_argv
from cmux_team.errors import TeamError, ToolTimeout
from cmux_team.model.agent import Agent, Copy, output_name
from cmux_team.model.run import Run
from cmux_team.model.settings import AgentChoice, Settings
from cmux_team.model.spend import account_key
from cmux_team.model.text import last_lines, slug
from cmux_team.prompts.briefs import render_additions
from cmux_team.prompts.messages import render_message
from cmux_team.skills.discovery import find_role, protocol
from cmux_team.store.files import atomic_write
from cmux_team.store.history import History
from cmux_team.store.inbox import inbox_folder
from cmux_team.store.links import create_symlinks
from cmux_team.store.log import read_tail
from cmux_team.store.routes import Route, open_route
from cmux_team.store.runs import RPC_DIR_VARIABLE, AgentFiles
from cmux_team.store.team import Team
from cmux_team.system import process, process_tree
from cmux_team.system.process_tree import TAG_VARIABLE
from cmux_team.system.tmux import HOME_WINDOW, Tmux, wrapper

HEADER = "[CMUX-TEAM-AGENT]\nRole: {0.role_id}\nTask: {0.title}\nOutput: .team/output/{0.role_id}.md\n\n"
TRIAL_TIMEOUT = 300.0
# An agent program wraps a command's output in words of its own, so the results go to files.
_TRIAL_SCRIPT = """cd "$2" && sh -c "$1" >"$3/output" 2>&1 </dev/null; echo $? >"$3/code"\n"""


def choose_profile(settings: Settings, agent: Agent, run: Run | None) -> AgentChoice:
    return settings.choose_agent(agent.role, agent.profile, agent.model, run.task.agent if run else "")


def agent_tag(team: Team, agent: Agent) -> str:
    return process_tag(team, *filter(None, (agent.task_id, agent.role_id)))


def write_launch(team: Team, settings: Settings, agent: Agent, run: Run | None) -> str:
    """Write the file that the pane's wrapper starts the agent from. Returns why it is untraced, if it is."""
    files, planned = AgentFiles(team, agent.id), plan_launch(team, settings, agent, run)
    if run and not agent.reviews:  # a Reviewer's brief is never out of date, and has them above the diff
        followups = [message.text for message in agent.pending_messages]
        additions = render_additions(team, run, History(team).events(run.id), followups)
        planned = planned._replace(assignment=planned.assignment + additions)
    base_url, untraced = _open_route(planned)
    command = program_of(planned.profile).build(planned._replace(base_url=base_url))
    argv, env = _ready_to_run(planned, command)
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
        create_symlinks(team, output_name(agent.id), cwd)
    environment = Environment(team, settings, run, cwd, agent.id)
    # The program has to find its login, even if the user keeps that in their checkout.
    login = {home.variable} & os.environ.keys() if (home := home_of(profile)) else set()
    env = environment.variables | {name: os.environ[name] for name in login} | profile.env
    files.rpc_dir.mkdir(parents=True, exist_ok=True)
    return Launch(
        environment,
        profile,
        agent,
        env | {"CMUX_TEAM_AGENT_ID": agent.id, "CMUX_TEAM_ROLE": agent.role_id},
        instructions=_instructions(environment, agent),
        assignment=HEADER.format(agent) + files.brief.read_bytes().decode() if run else "",
        followups=_followups(team, agent) if run else "",
    )


def _ready_to_run(planned: Launch, command: Command) -> tuple[list[str], dict[str, str]]:
    """The command's arguments and its whole environment, within our sandbox if that applies."""
    files, env = AgentFiles(planned.team, planned.agent.id), {**planned.env, **command.env}
    name = command.argv[0]
    if not (program := planned.find_program(name)):
        raise TeamError(f'{name}: command not found. Install it, or choose another "agent" in team.json.')
    argv = [*command.prefix, program, *command.argv[1:]]
    is_in_our_sandbox = (planned.settings.sandbox or command.needs_our_sandbox) and not planned.is_in_pod
    if is_in_our_sandbox or command.uses_rpc:
        env[RPC_DIR_VARIABLE] = str(files.rpc_dir)
        for lock in (files.await_lock, files.await_task_lock):
            lock.touch()  # a sandboxed command can lock these, but not create them
    if is_in_our_sandbox:
        argv, env = _in_our_sandbox(planned, argv, env)
    return argv, env


def open_pane(team: Team, tmux: Tmux, agent: Agent, run: Run | None, *, alone: bool) -> None:
    files = AgentFiles(team, agent.id)
    window = f"{run.id}-{slug(run.task.title)[:16].rstrip('-')}" if run else HOME_WINDOW
    argv = wrapper("agent", agent.id, files.launch, files.pane_lock)
    tmux.open_pane(window, argv, {TAG_VARIABLE: agent_tag(team, agent)}, alone=alone)


def confined_failure(team: Team, settings: Settings, run: Run, profile: str, command: str) -> str:
    """Run a shell command in the real sandbox of the task's agent, and return how it failed, if it did.

    Raises `TeamError` if it cannot be tried.
    """
    agent = Agent(task_id=run.id, role=run.lead, role_id=run.lead, profile=profile)
    files, tag = AgentFiles(team, agent.id), agent_tag(team, agent)
    atomic_write(files.brief, "", durable=False)
    atomic_write(script := files.folder / "trial.sh", _TRIAL_SCRIPT, durable=False)
    inbox_folder(team).mkdir(parents=True, exist_ok=True)
    code, output = files.rpc_dir / "code", files.rpc_dir / "output"
    code.unlink(missing_ok=True)
    launch = plan_launch(team, settings, agent, run)
    argv = ["sh", str(script), command, run.worktree, str(files.rpc_dir)]
    in_ours = nullcontext(Command(argv, {}))
    in_sandbox = in_ours if settings.sandbox else program_of(launch.profile).in_sandbox(launch, argv)
    try:
        with in_sandbox as confined:
            argv, env = _ready_to_run(launch, confined)
            env[process_tree.TAG_VARIABLE] = tag
            result = process.run(argv, cwd=launch.cwd, env=env, timeout=TRIAL_TIMEOUT)
    except ToolTimeout:
        raise TeamError(f"`{command}` did not finish within {TRIAL_TIMEOUT:g} s.") from None
    finally:
        process_tree.kill_tagged(tag)
    if not code.exists():
        return f"The sandbox ran no command.\n{last_lines(result.output, 8, 1000)}".strip()
    if (status := read_tail(code, 10).strip()) == "0":
        return ""
    return f"`{command}` exited with {status}.\n{last_lines(read_tail(output, 4000), 8, 1000)}".strip()


def _open_route(launch: Launch) -> tuple[str, str]:
    """The agent's base URL at the proxy; or else why it has none, if tracing is on."""
    agent, profile = launch.agent, launch.profile
    if not launch.settings.trace.enabled:
        return "", ""
    try:
        upstream = program_of(profile).upstream(launch)
    except Untraced as reason:
        return "", str(reason)
    task_id, account = agent.task_id or None, account_key(profile)
    route = Route(agent.id, task_id, agent.role, upstream, account, agent.model, launch=agent.launch)
    return open_route(launch.team, route), ""


def _in_our_sandbox(launch: Launch, argv: list[str], env: dict[str, str]) -> tuple[list[str], dict[str, str]]:
    private, added, writable = AgentFiles(launch.team, launch.agent.id).home, {"TMPDIR": "/tmp"}, []
    if home := home_of(launch.profile):
        writable = home.prepare(private, env)
        added |= home.variables(private)
        if not launch.environment.is_confined:  # The Master's environment has no caches.
            added["XDG_CACHE_HOME"] = str(private / "cache")
    added |= disable_git_push(env) if launch.permissions == "sandboxed" else {}
    prefix = sandbox_argv(launch.environment, writable=writable, argv=[*argv, *launch.profile.command])
    return [*prefix, *argv], env | added


def _instructions(environment: Environment, agent: Agent) -> str:
    team, settings = environment.team, environment.settings
    # A Verifier has no commands and works alone, so its role says all that it needs.
    parts = [protocol(team).body] if agent.task_id and agent.copy is not Copy.VERIFY else []
    parts.append(find_role(team, agent.role).body)
    if environment.is_confined and has_reftable(team.repository):
        parts.append(render_message(team, "set", "reftable"))
    if settings.language:
        edition = slug(settings.language).partition("-")[0]
        parts.append(render_message(team, "set", "language", edition=edition, language=settings.language))
    return "\n\n".join(part.strip() for part in parts) + "\n"


def _followups(team: Team, agent: Agent) -> str:
    if agent.pending_messages:
        return "\n\n".join(map(str, agent.pending_messages))
    return render_message(team, "resume", "agent") if agent.launches > 1 else ""
