"""Spawning, messaging, killing and finding agents."""

import time
from collections.abc import Sequence

from cmux_team.api.sandbox_rpc import rpc
from cmux_team.errors import TeamError
from cmux_team.model.agent import MASTER, Agent, Event, EventType, PermissionAnswer
from cmux_team.model.events import AgentKilled, Messaged, undelivered_messages
from cmux_team.model.ids import parse_id
from cmux_team.model.permissions import Caller, Permission
from cmux_team.model.run import Phase
from cmux_team.model.task import MAX_TASK_BYTES, MAX_TITLE, Status
from cmux_team.model.text import did_you_mean, one_line
from cmux_team.store.files import write_record
from cmux_team.store.history import History
from cmux_team.store.inbox import publish_event, wake_manager
from cmux_team.store.log import log
from cmux_team.store.overview import current_agents
from cmux_team.store.runs import (
    AgentFiles,
    claim_role_id,
    last_ended_run,
    read_agent,
    read_run,
    read_runs,
    register_agent,
)
from cmux_team.store.services import manager_is_running
from cmux_team.store.settings import live_settings
from cmux_team.store.summaries import read_output
from cmux_team.store.task_sync import read_tasks
from cmux_team.store.team import Team
from cmux_team.views.questions import answer_hint

RECEIPT_TIMEOUT = 10.0


@rpc
def spawn_agent(
    team: Team,
    caller: Caller,
    role: str,
    prompt: str,
    *,
    task_id: str | None = None,
    title: str = "",
    model: str = "",
    profile: str = "",
) -> Agent:
    from cmux_team.prompts.messages import render_message
    from cmux_team.skills.roles import find_role

    caller.require(Permission.MANAGE_AGENTS)
    if not (task_id := task_id or caller.task_id):
        raise TeamError("Say which running task the agent is for, with --task-id.")
    caller.require_own_task(task_id)
    run = read_run(team, task_id)
    if not run or run.phase is Phase.CLEANING:
        raise TeamError(f"Task {task_id} is not running, so it has no agents. See `cmux-team status`.")
    role = find_role(team, role).name
    if role in (MASTER, "conductor"):
        raise TeamError(
            f"A {role} cannot be a sub-agent. Choose a role that does the work, such as implementer."
        )
    if profile:
        live_settings(team).settings.profile(profile)
    _check_text(prompt, "prompt")
    first_prompt = render_message(
        team, "assign", "agent", text=prompt, task=task_id, title=run.task.title, lead=run.lead
    )
    role_id = claim_role_id(team, task_id, role, reserved=run.lead)
    title = one_line(title or prompt.strip().partition("\n")[0].lstrip("# "), MAX_TITLE)
    agent = Agent(task_id=task_id, role=role, role_id=role_id, title=title, model=model, profile=profile)
    register_agent(team, agent, first_prompt)
    publish_event(team, agent.id, Event(EventType.WAKE))
    return agent


@rpc
def send_agent(team: Team, caller: Caller, name: str, message: str) -> Agent:
    """The message is delivered when the agent is idle. An agent that has ended is started again."""
    _check_text(message, "message")
    agent = _addressee(team, caller, name)
    _pass_to_manager(team, Messaged(message, agent.id, task_id=agent.task_id, by=caller.name))
    return agent


@rpc
def kill_agent(team: Team, caller: Caller, name: str) -> Agent:
    agent = _addressee(team, caller, name)
    _pass_to_manager(team, AgentKilled(agent.id, task_id=agent.task_id, by=caller.name))
    return agent


def answer_permission_request(team: Team, caller: Caller, request: str, *, is_allowed: bool) -> None:
    """`request` is the agent's `open_request` as it was shown, so that no later request gets this answer."""
    caller.require(Permission.ADMIN)
    agent = find_agent(team, caller, request.partition("/")[0])
    if agent.open_request != request:
        raise TeamError(f"{agent.id} no longer waits for that answer.")
    answer = PermissionAnswer(agent.request, is_allowed, time.time())
    write_record(AgentFiles(team, agent.id).permission_answer, answer, durable=False)
    log(team, "permission_allowed" if is_allowed else "permission_declined", agent=agent.id)


def list_agents(team: Team, caller: Caller, task_id: str | None = None) -> list[Agent]:
    """Without `task_id`, an agent gets the agents of its own task, and anyone else gets all."""
    if task_id := task_id or caller.task_id:
        return agents_of(team, read_tasks(team)[task_id].id)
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


def queued_messages(team: Team, agents: Sequence[Agent]) -> dict[str, list[str]]:
    """By agent id: what `send-agent` has queued, and the agent has not got."""
    queued: dict[str, list[str]] = {}
    for task_id in {agent.task_id for agent in agents}:
        for message in undelivered_messages(History(team).events(task_id)):
            queued.setdefault(message.agent_id, []).append(message.text)
    return queued


def describe_delivery(team: Team, agent: Agent) -> str:
    """When an agent gets the message that was just sent to it."""
    if not manager_is_running(team):
        return f"The team is stopped. {agent.id} gets the message after `cmux-team start`."
    return f"{agent.id} gets the message as soon as it is idle."


def agent_output(team: Team, agent: Agent) -> str:
    """What the agent has written to its output file."""
    return read_output(AgentFiles(team, agent.id).output)


def find_agent(team: Team, caller: Caller, name: str) -> Agent:
    """`name` is like `012-researcher` or `12-researcher`. An agent of that task can say `researcher`."""
    first, _, rest = name.strip().lower().partition("-")
    if first == MASTER and not caller.task_id and (master := read_agent(team, MASTER)):
        return master
    if any(character.isdigit() for character in first):
        task_id, role_id = parse_id(first), rest
    else:
        task_id, role_id = caller.task_id, name.strip().lower()
    agents = {agent.role_id: agent for agent in agents_of(team, task_id)} if task_id else {}
    if role_id not in agents:
        hint = (
            did_you_mean(name, [agent.id for agent in agents.values()]) or " `cmux-team agents` lists them."
        )
        question = "" if role_id or caller.task_id else answer_hint(team, task_id)
        raise TeamError(f"There is no agent {name!r}.{hint}\n{question}".strip())
    return agents[role_id]


def _addressee(team: Team, caller: Caller, name: str) -> Agent:
    caller.require(Permission.MANAGE_AGENTS)
    agent = find_agent(team, caller, name)
    caller.require_own_task(agent.task_id)
    if agent.id == caller.agent_id:
        raise TeamError("That is you. To finish, write your output and stop.")
    if agent.task_id and not read_run(team, agent.task_id):
        remedy = "Create a new task."
        if read_tasks(team)[agent.task_id].status is Status.ABORTED:
            remedy = f'Run it again with `cmux-team restart-task {agent.task_id} --message "..."`.'
        raise TeamError(f"Task {agent.task_id} has ended, and its agents with it. {remedy}")
    return agent


def _pass_to_manager(team: Team, event: Messaged | AgentKilled) -> None:
    """A running manager has taken it in by the time that this returns, so the caller's next look shows it."""
    number = History(team).append(event)
    wake_manager(team)
    deadline = time.monotonic() + RECEIPT_TIMEOUT
    while manager_is_running(team) and time.monotonic() < deadline:
        if not (agent := read_agent(team, event.agent_id)) or agent.last_event >= number:
            return
        time.sleep(0.01)


def _check_text(text: str, what: str) -> None:
    if not text.strip() or len(text.encode()) > MAX_TASK_BYTES:
        raise TeamError(f"A {what} must hold some text, and at most {MAX_TASK_BYTES:,} bytes.")
