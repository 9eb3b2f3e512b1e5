"""What the manager needs from a kind of agent. Each kind is a module with these functions."""

import shlex
import sys
from collections.abc import Mapping
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple, Protocol

from cmux_team.model.agent import Agent, Event
from cmux_team.model.settings import Profile, Settings
from cmux_team.store.inbox import inbox_folder
from cmux_team.store.team import Team
from cmux_team.system.tmux import Screen

# Linux refuses a single argument of 128 KiB.
MAX_ARGUMENT = 120_000

# git that changes nothing outside the task's own worktree and branch.
READING_GIT = ("status", "diff", "log", "show", "blame", "grep", "ls-files", "rev-parse", "merge-base")
EVERYDAY_GIT = (*READING_GIT, "add", "commit", "rm", "mv", "restore", "apply", "revert", "checkout --")


class Launch(NamedTuple):
    """Everything that goes into one launch of one agent."""

    team: Team
    settings: Settings
    profile: Profile
    agent: Agent
    cwd: Path
    folder: Path  # the agent's own, for the files that its program needs
    env: Mapping[str, str]
    instructions: str  # the protocol and the role
    assignment: str  # the header and the task; empty for the Master
    followups: str  # follow-ups, or why it is being resumed
    base_url: str  # the proxy; empty when untraced

    @property
    def hook(self) -> str:
        """The shell command that passes a hook's payload to the manager."""
        script = Path(__file__).with_name("hook.py")
        words = [
            sys.executable,
            "-I",
            "-S",
            script,
            inbox_folder(self.team),
            self.agent.id,
            self.agent.launch,
        ]
        return shlex.join(map(str, words))


class Command(NamedTuple):
    argv: list[str]
    env: Mapping[str, str]
    stdin: Path | None = None


class Activity(Enum):
    BUSY = auto()
    IDLE = auto()
    ASKING = auto()
    UNKNOWN = auto()


class AgentAdapter(Protocol):
    def upstream(self, team: Team, settings: Settings, env: Mapping[str, str], cwd: Path) -> str:
        """Where its model requests would go. Raises `Untraced` if the proxy cannot take them."""

    def build(self, launch: Launch) -> Command:
        """The command to run. With `launch.agent.session`, it resumes that conversation."""

    def parse_hook(self, payload: bytes) -> Event | None:
        """Our event for one of its hook payloads."""

    def activity(self, agent: Agent, env: Mapping[str, str]) -> Activity:
        """A second opinion, for the changes of state that fire no hook."""

    def can_take_message(self, screen: Screen) -> bool:
        """Whether its input box is showing, with nothing typed in it."""


class Untraced(Exception):
    """The reason why an agent's requests cannot pass the proxy."""
