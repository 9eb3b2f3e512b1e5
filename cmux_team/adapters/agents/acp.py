"""Agents that speak the Agent Client Protocol. The pane runs our client, which starts the agent.

An agent dies with its client, so the client is in the pane and not in the manager.
"""

import sys
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from cmux_team.adapters.agents.permissions import PermissionPolicy
from cmux_team.adapters.agents.program import (
    Command,
    Launch,
    Program,
    ProgramHome,
    Untraced,
    Versions,
    behind_our_proxy,
)
from cmux_team.adapters.agents.screen import unstyled
from cmux_team.adapters.kubernetes.launching import WORKSPACE, command_in_pod
from cmux_team.model.settings import Profile
from cmux_team.skills.injection import catalog_for, skill_folders
from cmux_team.store.files import read_text, write_record
from cmux_team.system import bubblewrap
from cmux_team.system.tmux import Screen

PLAN_FILE = "acp.json"
INPUT_PROMPT = "> "
LONGEST_START_SECONDS = 90.0


class ClientPlan(Struct, kw_only=True):
    """What the manager tells the client about one launch."""

    launch: str
    name: str  # of the agent program
    argv: list[str]
    cwd: str
    session: str  # the conversation to resume
    opening: str  # it begins a new conversation, since the protocol has no system prompt
    followups: str
    model: str  # chosen through the protocol; empty if the program was told in another way
    mode: str  # it is set if the agent has a mode of this name
    start_timeout: float
    policy: PermissionPolicy
    title_is_command: bool = False  # elsewhere a title may be the model's own description of the command


class AcpProgram(Program):
    """Any program that speaks ACP. It is traced if its environment names its model API.

    A subclass says what the protocol leaves open: the model API, the model and the folders.
    """

    kind = "acp"
    harmless_commands = ("ls", "cat", "head", "tail", "wc", "grep", "pwd")
    base_url_variables: tuple[str, ...] = ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL")

    def build(self, launch: Launch) -> Command:
        agent = launch.agent
        # A new conversation has none of the messages that the last one got.
        pending = [message.text for message in agent.pending_messages]
        earlier = [text for text in agent.latest_messages if not any(text in each for each in pending)]
        skills = "" if launch.is_in_pod else catalog_for(launch.team, launch.cwd, None)
        opening = (launch.assignment, launch.instructions, skills, *(earlier if agent.task_id else ()))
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
            policy=self.policy(launch),
        )
        variables = self.configure(launch, plan)
        if launch.is_in_pod:
            plan.argv = command_in_pod(launch, plan.argv, variables, files={})
        else:
            plan.argv[0] = launch.find_program(plan.argv[0]) or plan.argv[0]
        write_record(launch.folder / PLAN_FILE, plan, durable=False)
        client = [sys.executable, "-P", "-m", f"{__package__}.acp_client", str(launch.folder / PLAN_FILE)]
        return Command(client, variables, needs_our_sandbox=launch.permissions == "sandboxed")

    def can_take_message(self, screen: Screen) -> bool:
        line = [*screen.lines[screen.cursor_y :], ""][0]
        return screen.cursor_x == len(INPUT_PROMPT) and unstyled(line) == INPUT_PROMPT.strip()

    def sandbox_problem(self, profile: Profile) -> str:
        cause = bubblewrap.fault()
        return cause and f"An ACP agent is confined with bubblewrap. {cause}"

    def policy(self, launch: Launch) -> PermissionPolicy:
        """Under `sandboxed` all of it runs in our sandbox, so nothing that it asks for can leave that."""
        allows_everything = launch.permissions in ("sandboxed", "full")
        policy = replace(super().policy(launch), allows_everything=allows_everything)
        if launch.is_in_pod:
            return replace(policy, writable=[WORKSPACE], readable=[WORKSPACE])
        readable = [
            launch.cwd,
            launch.team.folder,
            *skill_folders(launch.team),
        ]  # Its working folder is first.
        return replace(policy, readable=[str(path.resolve()) for path in readable])

    def upstream(self, launch: Launch) -> str:
        if not (variable := self._base_url_variable(launch)):
            raise Untraced(f"{launch.profile.program_name} has no {' or '.join(self.base_url_variables)}")
        return behind_our_proxy(launch, launch.env[variable])

    def configure(self, launch: Launch, plan: ClientPlan) -> dict[str, str]:
        """Adjust the plan, and return the variables to add to the agent's environment."""
        return {self._base_url_variable(launch): launch.base_url} if launch.base_url else {}

    def _base_url_variable(self, launch: Launch) -> str:
        """The profile's own first: an inherited one may be meant for another program."""
        places = (launch.profile.env, launch.env)
        return next((name for env in places for name in self.base_url_variables if env.get(name)), "")


class Qwen(AcpProgram):
    versions = Versions("@qwen-code/qwen-code", tested=(0, 24, 4))
    home = ProgramHome("QWEN_HOME", ".qwen", "oauth_creds.json", linked=("settings.json", ".env", "QWEN.md"))
    base_url_variables = ("OPENAI_BASE_URL",)

    def upstream(self, launch: Launch) -> str:
        home = Path(launch.env.get("QWEN_HOME") or Path.home() / ".qwen")
        if (path := home / "settings.json").is_file() and '"modelProviders"' in read_text(path):
            raise Untraced("Qwen Code takes its server from `modelProviders` in its own settings")
        return super().upstream(launch)

    def configure(self, launch: Launch, plan: ClientPlan) -> dict[str, str]:
        give_model_and_folders(plan, "--include-directories")
        return super().configure(launch, plan)


class Copilot(AcpProgram):
    versions = Versions("@github/copilot", tested=(1, 0, 102))
    home = ProgramHome(
        *("COPILOT_HOME", ".copilot", "config.json"),
        linked=("settings.json", "mcp-config.json", "copilot-instructions.md", "skills", "agents"),
    )
    base_url_variables = ("COPILOT_PROVIDER_BASE_URL",)

    def configure(self, launch: Launch, plan: ClientPlan) -> dict[str, str]:
        give_model_and_folders(plan, "--add-dir")
        return super().configure(launch, plan)


def give_model_and_folders(plan: ClientPlan, folder_flag: str) -> None:
    """These programs refuse a path outside their workspace, and a worktree's `.team/` links to one."""
    for folder in plan.policy.readable[1:]:
        plan.argv += [folder_flag, folder]
    if plan.model:
        plan.argv.append(f"--model={plan.model}")
        plan.model = ""
