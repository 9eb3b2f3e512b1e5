"""Runs one command as a task's agent would, inside its real confinement, with no model."""

import shutil
from contextlib import AbstractContextManager, nullcontext

from cmux_team.adapters.agents import claude_trial, codex_config
from cmux_team.adapters.agents.adapter import Command, Launch
from cmux_team.adapters.agents.launch import agent_tag, plan_launch, ready_to_run
from cmux_team.adapters.sandbox import cache_folder
from cmux_team.errors import TeamError, ToolTimeout
from cmux_team.model.agent import Agent
from cmux_team.model.run import Run
from cmux_team.model.settings import Settings
from cmux_team.model.text import last_lines
from cmux_team.store.files import atomic_write
from cmux_team.store.inbox import inbox_folder
from cmux_team.store.log import read_tail
from cmux_team.store.runs import AgentFiles
from cmux_team.store.team import Team
from cmux_team.system import process, process_tree

TIMEOUT = 300.0
# An agent program wraps a command's output in words of its own, so the results go to files.
_SCRIPT = """cd "$2" && sh -c "$1" >"$3/output" 2>&1 </dev/null; echo $? >"$3/code"\n"""


def confined_profiles(settings: Settings) -> list[str]:
    """The profiles in use that are installed, and whose commands are confined on this machine."""
    names = {settings.agent, *(role.agent for role in settings.roles.values() if role.agent)}
    return [
        name
        for name in ([] if settings.executor.runs_agents else sorted(names))
        if shutil.which((profile := settings.profile(name)).program[0])
        and (settings.sandbox or (settings.permissions == "sandboxed" and profile.kind != "command"))
    ]


def confined_failure(team: Team, settings: Settings, run: Run, profile: str, command: str) -> str:
    """How a shell command fails in the task's worktree; empty if it passes.

    Raises `TeamError` if it cannot be tried.
    """
    agent = Agent(task_id=run.id, role=run.lead, role_id=run.lead, profile=profile)
    files, tag = AgentFiles(team, agent.id), agent_tag(team, agent)
    atomic_write(files.brief, "", durable=False)
    atomic_write(script := files.folder / "trial.sh", _SCRIPT, durable=False)
    for folder in (inbox_folder(team), cache_folder(team, run.id)):
        folder.mkdir(parents=True, exist_ok=True)
    code, output = files.rpc_dir / "code", files.rpc_dir / "output"
    code.unlink(missing_ok=True)
    launch = plan_launch(team, settings, agent, run)
    try:
        with _confine(launch, ["sh", str(script), command, run.worktree, str(files.rpc_dir)]) as confined:
            argv, env = ready_to_run(launch, run, confined)
            env[process_tree.TAG_VARIABLE] = tag
            result = process.run(argv, cwd=launch.cwd, env=env, timeout=TIMEOUT)
    except ToolTimeout:
        raise TeamError(f"`{command}` did not finish within {TIMEOUT:g} s.") from None
    finally:
        process_tree.kill_tagged(tag)
    if not code.exists():
        return f"The sandbox ran no command.\n{last_lines(result.output, 8, 1000)}".strip()
    if (status := read_tail(code, 10).strip()) == "0":
        return ""
    return f"`{command}` exited with {status}.\n{last_lines(read_tail(output, 4000), 8, 1000)}".strip()


def _confine(launch: Launch, argv: list[str]) -> AbstractContextManager[Command]:
    if launch.settings.sandbox or launch.profile.kind == "acp":
        return nullcontext(Command(argv, {}, needs_our_sandbox=True))
    if launch.profile.kind == "codex":
        return nullcontext(Command([*codex_config.sandbox_command(launch), *argv], {}))
    return claude_trial.in_its_sandbox(launch, argv)
