"""What the manager needs from a kind of agent. Each kind is a module with these functions."""

import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple, Protocol

from cmux_team.errors import ToolError
from cmux_team.model.agent import Agent, Event
from cmux_team.model.settings import Profile, Settings
from cmux_team.store.inbox import inbox_folder
from cmux_team.store.team import Team
from cmux_team.system import process
from cmux_team.system.tmux import Screen
from cmux_team.trace.upstream import Untraceable, real_upstream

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
    branch: str  # empty for the Master
    folder: Path  # the agent's own, for the files that its program needs
    env: Mapping[str, str]
    instructions: str  # the protocol and the role
    assignment: str  # the header and the task; empty for the Master
    followups: str  # follow-ups, or why it is being resumed
    base_url: str = ""  # the proxy; empty when untraced

    @property
    def prompt(self) -> str:
        """A resumed conversation already has its assignment."""
        parts = [self.followups] if self.agent.session else [self.assignment, self.followups]
        return "\n\n".join(filter(None, parts))

    @property
    def permissions(self) -> str:
        """The Master works in the user's checkout, which no command may write without asking."""
        level = self.settings.permissions
        return "ask" if level == "sandboxed" and not self.agent.task_id else level

    @property
    def is_in_pod(self) -> bool:
        """The Master always runs on this machine."""
        return self.settings.executor.runs_agents and bool(self.agent.task_id)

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
    uses_rpc: bool = False  # its commands cannot write `.team/`, so the manager does that for them
    prefix: Sequence[str] = ()  # a program that runs `argv`
    needs_our_sandbox: bool = False  # it has none of its own for `permissions: "sandboxed"`
    untraced: str = ""  # why it does not use `Launch.base_url` after all


class Problem(NamedTuple):
    """Something about an agent program that `doctor` shows."""

    text: str  # the cause and the remedy
    is_fatal: bool = True  # `start` refuses


class Activity(Enum):
    BUSY = auto()
    IDLE = auto()
    ASKING = auto()
    UNKNOWN = auto()


class AgentAdapter(Protocol):
    def upstream(self, launch: Launch) -> str:
        """Where its model requests would go. Raises `Untraced` if the proxy cannot take them."""

    def build(self, launch: Launch) -> Command:
        """The command to run. With `launch.agent.session`, it resumes that conversation."""

    def parse_hook(self, payload: bytes) -> Event | None:
        """Our event for one of its hook payloads."""

    def activity(self, agent: Agent, env: Mapping[str, str]) -> Activity:
        """What the program is doing now. Some changes of state, such as Esc, fire no hook."""

    def can_take_message(self, screen: Screen) -> bool:
        """Whether its input box is showing, with nothing typed in it."""

    def problems(self, team: Team, settings: Settings, profile: Profile) -> list[Problem]:
        """What keeps the installed program from working with these settings."""

    def sandbox_problem(self, profile: Profile) -> str:
        """Tries the program's own sandbox. Returns the cause and the remedy, or nothing if it works."""


class Untraced(Exception):
    """The reason why an agent's requests cannot pass the proxy."""


def behind_our_proxy(launch: Launch, url: str) -> str:
    """`url`, or where it leads if it was inherited from another agent of ours."""
    found = real_upstream(launch.team, launch.env, url)
    if isinstance(found, Untraceable):
        raise Untraced(found.reason)
    return found


class Versions(NamedTuple):
    """The versions of an agent program that we know about."""

    package: str  # on npm
    tested: tuple[int, ...]
    broken_below: tuple[int, ...] = ()

    def problem(self, profile: Profile) -> Problem | None:
        """A program that is missing, or names no version, is not reported here."""
        try:
            output = process.run([*profile.program, "--version"], cwd=Path("/"), timeout=20).out
        except (ToolError, OSError):
            return None
        found = re.search(r"(\d+)\.(\d+)\.(\d+)", output)
        if not found or (installed := tuple(map(int, found.groups()))) >= self.tested:
            return None
        is_broken = installed < self.broken_below
        cause = "is too old" if is_broken else "is older than any that cmux-team is tested with"
        remedy = f"Get {'.'.join(map(str, self.tested))} or newer with `npm install -g {self.package}`."
        return Problem(f"{profile.program_name} {found[0]} {cause}. {remedy}", is_fatal=is_broken)
