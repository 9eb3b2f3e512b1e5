"""What the manager needs from an agent program. Each program is one subclass of `Program`."""

import os
import re
import shlex
import shutil
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from enum import Enum, auto
from pathlib import Path
from typing import ClassVar, NamedTuple

from cmux_team.adapters.agents.permissions import PermissionPolicy
from cmux_team.adapters.environment import RUNTIME_VARIABLE, Environment
from cmux_team.errors import ToolError
from cmux_team.model.agent import Agent, AgentEvent
from cmux_team.model.settings import Profile, Settings
from cmux_team.store.files import atomic_write
from cmux_team.store.inbox import inbox_folder
from cmux_team.store.runs import AgentFiles
from cmux_team.store.team import Team
from cmux_team.system import process
from cmux_team.system.tmux import Screen
from cmux_team.trace.upstream import Untraceable, real_upstream

# Linux refuses a single argument of 128 KiB.
MAX_ARGUMENT = 120_000
# These git commands change nothing outside the task's own worktree and branch.
READING_GIT = ("status", "diff", "log", "show", "blame", "grep", "ls-files", "rev-parse", "merge-base")
EVERYDAY_GIT = (*READING_GIT, "add", "commit", "rm", "mv", "restore", "apply", "revert", "checkout --")


class Launch(NamedTuple):
    """Everything that goes into one launch of one agent."""

    environment: Environment
    profile: Profile
    agent: Agent
    env: Mapping[str, str]  # the environment's variables, and the profile's
    instructions: str  # the protocol and the role
    assignment: str  # the header and the task; empty for the Master
    followups: str  # follow-ups, or why it is being resumed
    base_url: str = ""  # the proxy; empty when untraced

    @property
    def team(self) -> Team:
        return self.environment.team

    @property
    def settings(self) -> Settings:
        return self.environment.settings

    @property
    def cwd(self) -> Path:
        return self.environment.checkout

    @property
    def folder(self) -> Path:
        """The agent's own folder, for the files that its program needs."""
        return AgentFiles(self.team, self.agent.id).folder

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

    @property
    def outside_sandbox(self) -> dict[str, str]:
        """The variables that differ for a program which itself runs outside the sandbox of its commands.

        No task can put a program on this `PATH`, and it finds the user's keyring.
        """
        entries, own = self.env["PATH"].split(os.pathsep), self.environment.folder
        variables = {"PATH": os.pathsep.join(each for each in entries if not Path(each).is_relative_to(own))}
        if RUNTIME_VARIABLE in self.env and not self.settings.sandbox:
            variables[RUNTIME_VARIABLE] = os.environ.get(RUNTIME_VARIABLE, "")
        return variables

    def find_program(self, name: str) -> str | None:
        """Look on the task's `PATH`, then on ours: it may be installed in the user's checkout."""
        if os.sep in name:
            return str(self.cwd / name)
        return shutil.which(name, path=self.outside_sandbox["PATH"]) or shutil.which(name)


class Command(NamedTuple):
    """How to start an agent program for one launch."""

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


class ProgramHome(NamedTuple):
    """A program's settings folder, of which an agent in our sandbox gets a private copy.

    If it could write the user's folder, it could add a hook that later runs outside the sandbox.
    """

    variable: str
    default: str  # what the variable is when unset, from the user's home
    login: str  # the file that stays writable, since a refreshed token replaces the old one
    linked: tuple[str, ...] = ()
    copied: str = ""
    subfolder: str = ""  # where its files are, below the variable's folder
    also: tuple[str, ...] = ()  # more variables that must name a writable folder

    def variables(self, private: Path) -> dict[str, str]:
        return {self.variable: str(private)} | {name: str(private / name.lower()) for name in self.also}

    def prepare(self, private: Path, env: Mapping[str, str]) -> list[Path]:
        """Fill the private folder, and return what the program must be able to write."""
        chosen = env.get(self.variable)
        real = Path(chosen or Path.home() / self.default, self.subfolder)
        if not private.exists():  # Later the agent may have put links there, which we must not write through.
            private.mkdir(mode=0o700)
            (private / self.subfolder).mkdir(exist_ok=True)
            for name in (*self.linked, self.login):
                if (real / name).exists():
                    (private / self.subfolder / name).symlink_to(real / name)
            if self.copied and (source := Path(chosen or Path.home()) / self.copied).exists():
                atomic_write(private / self.copied, source.read_bytes(), mode=0o600)
        return [private, real / self.login]


class Program(ABC):
    """All that is special about one agent program. The defaults suit one with no hooks and no sandbox."""

    kind: ClassVar[str]  # as a profile names it
    versions: ClassVar[Versions | None] = None
    home: ClassVar[ProgramHome | None] = None
    runs_in_a_pod: ClassVar[bool] = True  # False if it is read through hooks and a terminal
    obeys_permissions: ClassVar[bool] = True
    harmless_commands: ClassVar[tuple[str, ...]] = ()  # It would ask about these, which only read.

    @abstractmethod
    def upstream(self, launch: Launch) -> str:
        """Where its model requests would go. Raises `Untraced` if the proxy cannot take them."""

    @abstractmethod
    def build(self, launch: Launch) -> Command:
        """The command to run. With `launch.agent.session`, it resumes that conversation."""

    def parse_hook(self, payload: bytes) -> AgentEvent | None:
        """Our event for one of its hook payloads."""
        return None

    def activity(self, agent: Agent, env: Mapping[str, str]) -> Activity:
        """What the program is doing now. Some changes of state, such as Esc, fire no hook."""
        return Activity.UNKNOWN

    def can_take_message(self, screen: Screen) -> bool:
        """Whether its input box is showing, with nothing typed in it."""
        return False

    def problems(self, team: Team, settings: Settings, profile: Profile) -> list[Problem]:
        """What keeps the installed program from working with these settings."""
        return [too_old] if self.versions and (too_old := self.versions.problem(profile)) else []

    def sandbox_problem(self, profile: Profile) -> str:
        """Why `permissions: "sandboxed"` cannot confine it here, with the remedy; or nothing if it can."""
        return ""

    def in_sandbox(self, launch: Launch, argv: list[str]) -> AbstractContextManager[Command]:
        """How to run one command, with no model, in the sandbox that this launch's commands would get."""
        return nullcontext(Command(argv, {}, needs_our_sandbox=True))

    def policy(self, launch: Launch) -> PermissionPolicy:
        """What it may do without asking."""
        settings, task_id = launch.settings, launch.agent.task_id
        git = (f"git {verb}" for verb in (EVERYDAY_GIT if task_id else READING_GIT))
        commands = ["cmux-team", *self.harmless_commands, *git, *filter(None, [settings.check])]
        writable = [*([launch.cwd] if task_id else []), *launch.environment.own_folders]
        return PermissionPolicy(
            root=str(launch.team.root),
            agent_id=launch.agent.id,
            # In a sandbox a command asks only to leave it, and git's hooks and the check can run anything.
            commands=[] if launch.permissions == "sandboxed" else commands,
            writable=[str(path.resolve()) for path in writable],
            timeout=settings.prompt_timeout,
            is_in_our_sandbox=settings.sandbox,
        )


class Untraced(Exception):
    """The reason why an agent's requests cannot pass the proxy."""


def behind_our_proxy(launch: Launch, url: str) -> str:
    """`url`, or where it leads if it was inherited from another agent of ours."""
    found = real_upstream(launch.team, launch.env, url)
    if isinstance(found, Untraceable):
        raise Untraced(found.reason)
    return found
