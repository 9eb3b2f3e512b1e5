"""Spawning, messaging and killing agents, and answering their requests for permission."""

import time

from cmux_team.actions.control import if_stopped, open_question
from cmux_team.actions.table import Done, Offer, Target, action
from cmux_team.errors import TeamError
from cmux_team.model.agent import MASTER, VERIFIER, Agent, AgentEvent, EventType, PermissionAnswer
from cmux_team.model.events import AgentKilled, Messaged, undelivered_messages
from cmux_team.model.permissions import Caller, Permission
from cmux_team.model.run import Phase
from cmux_team.model.task import MAX_TASK_BYTES, MAX_TITLE, Status, is_ids, parse_ids
from cmux_team.model.text import one_line
from cmux_team.remedies import Hint, Remedy
from cmux_team.store.files import write_record
from cmux_team.store.history import History
from cmux_team.store.inbox import publish_event, wake_manager
from cmux_team.store.log import log
from cmux_team.store.runs import (
    AgentFiles,
    claim_role_id,
    read_agent,
    read_run,
    register_agent,
)
from cmux_team.store.services import manager_is_running
from cmux_team.store.settings import live_settings
from cmux_team.store.task_sync import read_tasks
from cmux_team.store.team import Team
from cmux_team.views.agents import find_agent

RECEIPT_TIMEOUT = 10.0


@action("spawn", Permission.MANAGE_AGENTS)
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
    from cmux_team.skills.discovery import find_role

    if not (task_id := task_id or caller.task_id):
        raise TeamError("Say which running task the agent is for, with --task-id.")
    caller.require_own_task(task_id)
    run = read_run(team, task_id)
    if not run or run.phase is Phase.CLEANING:
        raise TeamError(
            f"Task {task_id} is not running, so it has no agents.", Remedy("See what runs", "status")
        )
    role = find_role(team, role).name
    if role in (MASTER, VERIFIER, "conductor"):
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
    publish_event(team, agent.id, AgentEvent(EventType.WAKE))
    return agent


@action(
    "message",
    Permission.MANAGE_AGENTS,
    Offer("Message", "Message the agent", Target.AGENT, key="m", asks={"message": "Your message"}),
)
def send_agent(team: Team, caller: Caller, name: str, message: str) -> Done:
    """The message is delivered when the agent is idle. An agent that has ended is started again."""
    _check_text(message, "message")
    agent = _addressee(team, caller, name)
    _pass_to_manager(team, Messaged(message, agent.id, task_id=agent.task_id, by=caller.name))
    hints = if_stopped(team)
    when = "once the team is started" if hints else "as soon as it is idle"
    if not caller.agent_id and (question := open_question(read_tasks(team), agent.task_id)):
        hints.append(question._replace(facts=f"A message is not an answer. {question.facts}"))
    return Done(f"{agent.id} gets the message {when}.", hints)


@action("kill", Permission.MANAGE_AGENTS)
def kill_agent(team: Team, caller: Caller, name: str) -> Done:
    agent = _addressee(team, caller, name)
    queued = undelivered_messages(History(team).events(agent.task_id))
    _pass_to_manager(team, AgentKilled(agent.id, task_id=agent.task_id, by=caller.name))
    lost = (one_line(each.text, 200) for each in queued if each.agent_id == agent.id)
    return Done(f"{agent.id} is ended.", [Hint(f"It never got this message: {text}") for text in lost])


@action("attach", Permission.ADMIN, Offer("Attach", "Go to the agent's pane", Target.AGENT, key="enter"))
def show_pane(team: Team, caller: Caller, name: str) -> Done:
    """Brings the pane to the front of the team's tmux. The front end then attaches its terminal."""
    from cmux_team.actions.terminal import focus

    focus(team, caller, name)
    return Done("")


@action("allow", Permission.ADMIN, Offer("Allow once", "Allow a request once", Target.REQUEST, key="P"))
def allow(team: Team, caller: Caller, request: str) -> Done:
    return _answer_request(team, caller, request, is_allowed=True)


@action("decline", Permission.ADMIN, Offer("Decline", "Decline a request", Target.REQUEST, key="P"))
def decline(team: Team, caller: Caller, request: str) -> Done:
    return _answer_request(team, caller, request, is_allowed=False)


def _answer_request(team: Team, caller: Caller, request: str, *, is_allowed: bool) -> Done:
    """`request` is the agent's `open_request` as it was shown, so that no later request gets this answer."""
    agent = find_agent(team, caller, request.partition("/")[0])
    if agent.open_request != request:
        raise TeamError(f"{agent.id} no longer waits for that answer.")
    answer = PermissionAnswer(agent.request, is_allowed, time.time())
    write_record(AgentFiles(team, agent.id).permission_answer, answer, durable=False)
    log(team, "permission_allowed" if is_allowed else "permission_declined", agent=agent.id)
    return Done(f"{'Allowed' if is_allowed else 'Declined'} the request of {agent.id}.")


def _addressee(team: Team, caller: Caller, name: str) -> Agent:
    if (
        is_ids(name)
        and not caller.task_id
        and (question := open_question(read_tasks(team), parse_ids(name)[0]))
    ):
        raise TeamError(f"There is no agent {name!r}. {question.facts}", *question.remedies)
    agent = find_agent(team, caller, name)
    caller.require_own_task(agent.task_id)
    if agent.id == caller.agent_id:
        raise TeamError("That is you. To finish, write your output and stop.")
    if agent.task_id and not read_run(team, agent.task_id):
        remedy = Remedy("Create a new task", "create")
        if read_tasks(team)[agent.task_id].status is Status.ABORTED:
            remedy = Remedy("Run it again", "restart", agent.task_id, '--message "..."')
        raise TeamError(f"Task {agent.task_id} has ended, and its agents with it.", remedy)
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
