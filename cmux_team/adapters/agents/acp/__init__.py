"""Any agent that speaks the Agent Client Protocol. Its pane runs our client, which starts the agent.

An agent dies with its client, so the client is in the pane and not in the manager.
"""

import shutil
import sys
from collections.abc import Mapping

from cmux_team.adapters.agents.acp.plan import PLAN_FILE, ClientPlan
from cmux_team.adapters.agents.acp.programs import find_program
from cmux_team.adapters.agents.adapter import EVERYDAY_GIT, READING_GIT, Activity, Command, Launch, Problem
from cmux_team.adapters.agents.ansi import unstyled
from cmux_team.adapters.agents.permission_prompts import PromptRules
from cmux_team.adapters.kubernetes.launching import WORKSPACE, command_in_pod
from cmux_team.model.agent import Agent, Event
from cmux_team.model.settings import Profile, Settings
from cmux_team.skills.injection import catalog_for, skill_folders
from cmux_team.store.files import write_record
from cmux_team.store.links import own_folders
from cmux_team.store.team import Team
from cmux_team.system import bubblewrap
from cmux_team.system.tmux import Screen

INPUT_PROMPT = "> "
LONGEST_START_SECONDS = 90.0
_READING_COMMANDS = ("ls", "cat", "head", "tail", "wc", "grep", "pwd")


def upstream(launch: Launch) -> str:
    return find_program(launch.profile).upstream(launch)


def build(launch: Launch) -> Command:
    agent, is_confined = launch.agent, launch.permissions == "sandboxed"
    # A new conversation has none of the messages that the last one got.
    pending = [message.text for message in agent.pending_messages]
    earlier = [text for text in agent.latest_messages if not any(text in each for each in pending)]
    skills = "" if launch.is_in_pod else catalog_for(launch.team, launch.cwd, None)
    opening = (launch.assignment, launch.instructions, skills, *(earlier if agent.task_id else ()))
    writable, readable = _folders(launch)
    plan = ClientPlan(
        launch=agent.launch,
        name=launch.profile.program_name,
        argv=list(launch.profile.command),
        cwd=WORKSPACE if launch.is_in_pod else str(launch.cwd),
        session=agent.session,
        opening="\n\n".join(part.strip() for part in opening if part),
        followups=launch.followups,
        model=agent.model,
        mode="auto" if launch.permissions == "auto" else "default",
        start_timeout=min(launch.settings.quiet_timeout, LONGEST_START_SECONDS),
        rules=_prompt_rules(launch),
        allows_everything=is_confined or launch.permissions == "full",
        writable=writable,
        readable=readable,
    )
    variables = find_program(launch.profile).configure(launch, plan)
    if launch.is_in_pod:
        plan.argv = command_in_pod(launch, plan.argv, variables, files={})
    else:  # the task's PATH first. The program itself may well be installed in the checkout
        name = plan.argv[0]
        plan.argv[0] = shutil.which(name, path=launch.env["PATH"]) or shutil.which(name) or name
    write_record(launch.folder / PLAN_FILE, plan, durable=False)
    client = [sys.executable, "-P", "-m", f"{__name__}.client", str(launch.folder / PLAN_FILE)]
    return Command(client, variables, needs_our_sandbox=is_confined)


def parse_hook(payload: bytes) -> Event | None:
    return None  # the client posts our own events


def activity(agent: Agent, env: Mapping[str, str]) -> Activity:
    return Activity.UNKNOWN  # every change of state has an event


def can_take_message(screen: Screen) -> bool:
    line = [*screen.lines[screen.cursor_y :], ""][0]
    return screen.cursor_x == len(INPUT_PROMPT) and unstyled(line) == INPUT_PROMPT.strip()


def problems(team: Team, settings: Settings, profile: Profile) -> list[Problem]:
    versions = find_program(profile).versions
    return [too_old] if versions and (too_old := versions.problem(profile)) else []


def sandbox_problem(profile: Profile) -> str:
    cause = bubblewrap.fault()
    return cause and f"An ACP agent is confined with bubblewrap. {cause}"


def _prompt_rules(launch: Launch) -> PromptRules:
    settings, agent = launch.settings, launch.agent
    git = EVERYDAY_GIT if agent.task_id else READING_GIT
    allowed = ["cmux-team", *_READING_COMMANDS, *(f"git {command}" for command in git)]
    allowed += [settings.check] if settings.check and agent.task_id else []
    return PromptRules(
        str(launch.team.root), agent.id, allowed, [], settings.prompt_timeout, settings.sandbox
    )


def _folders(launch: Launch) -> tuple[list[str], list[str]]:
    """Where it may write without asking, and where it may read. Its working folder is first."""
    if launch.is_in_pod:
        return [WORKSPACE], [WORKSPACE]
    team, task_id = launch.team, launch.agent.task_id
    writable = [*([launch.cwd] if task_id else []), *own_folders(team, task_id)]
    readable = [launch.cwd, team.folder, *skill_folders(team)]
    return [str(path.resolve()) for path in writable], [str(path.resolve()) for path in readable]
