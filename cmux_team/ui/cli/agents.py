"""`spawn-agent`, `await-agent`, `send-agent`, `kill-agent` and `agents`."""

import click

from cmux_team.actions import agents as actions
from cmux_team.actions.waiting import await_agents
from cmux_team.model.agent import Agent, AgentState
from cmux_team.model.permissions import Caller
from cmux_team.model.text import counted, one_line
from cmux_team.ui.cli.options import task_ids, text_from, timeout_option
from cmux_team.ui.cli.output import TIMED_OUT, echo, echo_done, echo_err, echo_json, echo_table, json_option
from cmux_team.ui.context import team_and_caller
from cmux_team.views.agents import agent_output, list_agents, queued_messages
from cmux_team.views.status import agent_json
from cmux_team.views.team import Team

EXIT_CODES = {
    "completed": 0,
    "timeout": TIMED_OUT,
    "crashed": 10,
    "killed": 10,
    "no_output": 10,
    "api_error": 11,
}


@click.command("spawn-agent")
@task_ids(required=False, single=True)
@click.option("--role", required=True, help="Such as researcher, implementer or tester.")
@click.option("--prompt", help="What it is to do; - reads standard input.")
@click.option("--prompt-file", type=click.Path(readable=False), help="A file with the prompt.")
@click.option("--task-title", default="", help="One line; by default the prompt's first.")
@click.option("--model", default="", help="Its model.")
@click.option("--agent", default="", help="Its agent profile.")
@click.option("--wait", is_flag=True, help="Then wait as await-agent does.")
@timeout_option
def spawn_agent(
    ids: list[str],
    role: str,
    prompt: str | None,
    prompt_file: str | None,
    task_title: str,
    model: str,
    agent: str,
    wait: bool,
    timeout: float | None,
) -> int:
    """Start a role agent in a running task's worktree.

    \b
    Example:
      cmux-team spawn-agent --role researcher --prompt - <<'EOF'
      Find every caller of parse_date, and what each expects of it.
      EOF
    """
    if (text := text_from(prompt, prompt_file, "--prompt")) is None:
        raise click.UsageError("Say what the agent is to do, with --prompt or --prompt-file.")
    team, caller = team_and_caller()
    task_id = ids[0] if ids else None
    spawned = actions.spawn_agent(
        team, caller, role, text, task_id=task_id, title=task_title, model=model, profile=agent
    )
    echo(f"AGENT_ID={spawned.id}")
    return wait_for_agents(team, caller, [spawned.id], timeout) if wait else 0


@click.command("await-agent")
@click.argument("names", nargs=-1, required=True, metavar="AGENT...")
@timeout_option
def await_agent(names: tuple[str, ...], timeout: float | None) -> int:
    """Wait for agents to finish, and print their outputs.

    Exits 0 if all completed, 2 on a time-out, 10 if one crashed, and 11 on an API error.

    \b
    Example:
      cmux-team await-agent 012-researcher 012-researcher-2
    """
    team, caller = team_and_caller()
    return wait_for_agents(team, caller, list(names), timeout)


@click.command("send-agent", context_settings={"ignore_unknown_options": True})
@click.argument("name", metavar="AGENT")
@click.argument("message")
def send_agent(name: str, message: str) -> None:
    """Give an agent a follow-up. A MESSAGE of - is read from standard input.

    \b
    Example:
      cmux-team send-agent 012-implementer "Cover the empty list too"
    """
    team, caller = team_and_caller()
    echo_done(actions.send_agent(team, caller, name, text_from(message) or ""))


@click.command("kill-agent")
@click.argument("name", metavar="AGENT")
def kill_agent(name: str) -> None:
    """Kill an agent and every process that it started. Its edits are kept.

    \b
    Example:
      cmux-team kill-agent 012-researcher-2
    """
    team, caller = team_and_caller()
    echo_done(actions.kill_agent(team, caller, name))


@click.command()
@task_ids(required=False, single=True)
@json_option
def agents(ids: list[str], as_json: bool) -> None:
    """List agents, with their states and panes.

    \b
    Example:
      cmux-team agents --task-id 12
    """
    team, caller = team_and_caller()
    found = list_agents(team, caller, ids[0] if ids else None)
    queued = queued_messages(team, found)
    if as_json:
        echo_json([agent_json(agent) | {"queued_messages": queued.get(agent.id, [])} for agent in found])
    elif found:
        rows = [(agent.id, agent.state, agent.pane, agent.title) for agent in found]
        echo_table([("ID", "STATE", "PANE", "TASK"), *rows])
        for agent_id, texts in queued.items():
            echo(f"{agent_id} has not got {counted(len(texts), 'message')}: {one_line(texts[0], 60)}")
    else:
        echo_err("No agents are running.")


def wait_for_agents(team: Team, caller: Caller, names: list[str], timeout: float | None) -> int:
    found = await_agents(team, caller, names, timeout)
    for agent in found:
        echo(f"STATUS={_outcome(agent)}" + (f"\nAGENT_ID={agent.id}" if len(found) > 1 else ""))
        if agent.is_done:
            output = agent_output(team, agent)
            echo("\n".join(filter(None, [output.rstrip(), str(agent.problem or "")])) or agent.last_output)
    return max(EXIT_CODES[_outcome(agent)] for agent in found)


def _outcome(agent: Agent) -> str:
    if agent.has_no_output:
        return "no_output"
    if agent.state is AgentState.STALLED and agent.is_done:
        return "api_error"
    return agent.state if agent.is_done else "timeout"
