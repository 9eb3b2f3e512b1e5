"""The team's agents: finding one by name, listing them, and what they have written or not yet got."""

from collections.abc import Sequence

from cmux_team.errors import TeamError
from cmux_team.model.agent import MASTER, Agent, Copy
from cmux_team.model.events import undelivered_messages
from cmux_team.model.permissions import Caller
from cmux_team.model.task import parse_id
from cmux_team.model.text import did_you_mean
from cmux_team.remedies import Remedy
from cmux_team.store.history import History
from cmux_team.store.overview import current_agents
from cmux_team.store.runs import (
    AgentFiles,
    last_ended_run,
    read_agent,
    read_run,
    read_runs,
)
from cmux_team.store.services import manager_is_running
from cmux_team.store.settings import live_settings
from cmux_team.store.summaries import read_output
from cmux_team.store.task_sync import read_tasks
from cmux_team.store.team import Team


def list_agents(team: Team, caller: Caller, task_id: str | None = None) -> list[Agent]:
    """Without `task_id`, an agent gets the agents of its own task, and anyone else gets all."""
    if task_id := task_id or caller.task_id:
        return _shown_to(caller, agents_of(team, read_tasks(team)[task_id].id))
    has_manager = manager_is_running(team)
    has_master = has_manager and live_settings(team).settings.master
    master = read_agent(team, MASTER) if has_master else None
    agents = [master] if master else []
    for run in read_runs(team):
        agents += current_agents(team, run.id, has_manager=has_manager)
    return agents


def agents_of(team: Team, task_id: str) -> list[Agent]:
    """The task's agents. For a task that has ended, their last recorded state."""
    agents = current_agents(team, task_id, has_manager=manager_is_running(team))
    ended = None if read_run(team, task_id) else last_ended_run(team, task_id)
    return ended.agents if ended else agents


def _shown_to(caller: Caller, agents: list[Agent]) -> list[Agent]:
    """A task's agents can neither read, message nor end a Verifier."""
    return [agent for agent in agents if not (caller.task_id and agent.copy is Copy.VERIFY)]


def queued_messages(team: Team, agents: Sequence[Agent]) -> dict[str, list[str]]:
    """By agent id: what `send-agent` has queued, and the agent has not got."""
    queued: dict[str, list[str]] = {}
    for task_id in {agent.task_id for agent in agents}:
        for message in undelivered_messages(History(team).events(task_id)):
            queued.setdefault(message.agent_id, []).append(message.text)
    return queued


def agent_output(team: Team, agent: Agent) -> str:
    """What the agent has written to its output file."""
    files = AgentFiles(team, agent.id)
    return read_output(files.output) or read_output(files.shared_output)


def find_agent(team: Team, caller: Caller, name: str) -> Agent:
    """`name` is like `012-researcher` or `12-researcher`. An agent of that task can say `researcher`."""
    first, _, rest = name.strip().lower().partition("-")
    if first == MASTER and not caller.task_id and (master := read_agent(team, MASTER)):
        return master
    if any(character.isdigit() for character in first):
        task_id, role_id = parse_id(first), rest
    else:
        task_id, role_id = caller.task_id, name.strip().lower()
    agents = (
        {agent.role_id: agent for agent in _shown_to(caller, agents_of(team, task_id))} if task_id else {}
    )
    if role_id not in agents:
        hint = did_you_mean(name, [agent.id for agent in agents.values()])
        raise TeamError(
            f"There is no agent {name!r}.{hint}", *([] if hint else [Remedy("List them", "agents")])
        )
    return agents[role_id]
