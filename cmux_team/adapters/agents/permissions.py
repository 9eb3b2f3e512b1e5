"""The one policy for permission requests: allow it, wait for a person, or decline it.

This runs in the agent's hooks. The settings are read at each request, so a change applies at once.
"""

import hashlib
import os
import re
import shlex
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from cmux_team.errors import TeamError
from cmux_team.model.agent import MASTER, PermissionAnswer
from cmux_team.model.settings import Settings
from cmux_team.model.text import one_line
from cmux_team.store.files import read_or_none
from cmux_team.store.runs import AgentFiles
from cmux_team.store.settings import load_settings
from cmux_team.store.team import Team

POLICY_FILE = "policy.json"
POLL_SECONDS = 0.25
MAX_SHOWN_SUBJECT = 10_000  # characters
_INSTEAD = (
    "Do not ask for it again. Find a way that needs no permission, such as one that stays in your worktree. "
    "If there is none, finish what you can, and say what you need: as the lead, under `## Outcome` with "
    "`Blocked`; otherwise with `cmux-team create-task --type blocker`."
)
UNANSWERED = f"Nobody answered this permission prompt in time, so it is declined. {_INSTEAD}"
DECLINED = f"A person has declined this. {_INSTEAD}"
UNSEEN = f"Nobody is here to see this permission prompt, so it is declined. {_INSTEAD}"
MASTER_MAY_NOT_EDIT = "The Master never edits the checkout. File a task with `cmux-team create-task`."
USE_THE_CLI = "Of .team/, edit only your task's output, artifacts/ and specs/. Use `cmux-team` for the rest."

# The shell syntax that is understood. A command that expands, redirects or groups is never allowed.
_TOKEN = re.compile(
    r"""
      (?P<ignored> [ \t]+ | (?<=[ ])\\\n | 2>&1(?![^\s;|&])
        | <<[ ]?(?P<quote>['"])(?P<end>\w+)(?P=quote)[ ]*\n (?:.*\n)*? (?P=end)(?=\n|\Z) )
    | (?P<separator> && | \|\| | [;|\n] )
    | (?P<word> (?: [\w@%+=:,./^~*-] | '[^']*' | "[^"$`\\]*" )++ )
    """,
    re.VERBOSE,
)


class Request(NamedTuple):
    """What an agent asks to do. Its paths are absolute, with links resolved."""

    subject: str  # as a person is shown it
    command: str = ""
    reads: Sequence[Path] = ()
    writes: Sequence[Path] = ()


class Answer(NamedTuple):
    is_allowed: bool
    reason: str = ""  # what the agent is told if it is not


ALLOWED = Answer(True)


class PermissionPolicy(Struct, kw_only=True):
    """Decides the permission requests of one launch, whatever its program."""

    root: str
    agent_id: str
    commands: list[str] = []  # these need no asking, besides those under `allow`
    applied_by_program: list[str] = []  # if it asks about one of these, the user's own rule made it ask
    writable: list[str] = []  # the folders that it may edit without asking
    readable: list[str] = []
    allows_everything: bool = False
    timeout: float
    is_in_our_sandbox: bool

    @property
    def team(self) -> Team:
        return Team(Path(self.root))

    @property
    def seconds_to_answer(self) -> float:
        """A person is there to talk to the Master, so its requests wait for ever."""
        return float("inf") if self.agent_id == MASTER else self.timeout

    def decide(self, request: Request) -> Answer | None:
        """The answer that needs no person, or None if a person is to be asked."""
        if reason := self.refusal(request.writes):
            return Answer(False, reason)
        paths, folders = (request.writes, self.writable) if request.writes else (request.reads, self.readable)
        stays_inside = bool(paths) and all(_is_in_any(path, folders) for path in paths)
        if self.allows_everything or stays_inside or self.allows(request.command):
            return ALLOWED
        return Answer(False, UNSEEN) if self.is_unseen() else None

    def later_answer(self, request: Request, request_id: str, asked_at: float = 0) -> Answer | None:
        """What a person has said since, in a front end or by adding to `allow`."""
        given = read_or_none(AgentFiles(self.team, self.agent_id).permission_answer, PermissionAnswer)
        if given and given.request == request_id and given.at >= asked_at:  # The same id can be asked twice.
            return ALLOWED if given.is_allowed else Answer(False, DECLINED)
        return ALLOWED if self.allows(request.command) else None

    def refusal(self, writes: Iterable[Path]) -> str:
        """Why these files may not be edited at any level of `permissions`, or nothing if they may."""
        outside = [path for path in writes if not _is_in_any(path, self.writable)]
        if outside and self.agent_id == MASTER:
            return MASTER_MAY_NOT_EDIT
        return USE_THE_CLI if any(path.is_relative_to(self.team.folder.resolve()) for path in outside) else ""

    def allows(self, command: str) -> bool:
        listed = [each for each in self._settings().allow if each not in self.applied_by_program]
        return bool(command) and is_allowed(command, [*self.commands, *listed])

    def is_unseen(self) -> bool:
        """Whether to decline at once, because no person would learn of the prompt."""
        settings = self._settings()
        if self.agent_id == MASTER or settings.notify or settings.permissions != "sandboxed":
            return False
        from cmux_team.system.tmux import Tmux  # Most hooks are quicker without it.

        try:
            return not Tmux(self.team.key)("list-clients")
        except TeamError:  # This is inside our own sandbox, which an approval could not open anyway.
            return True

    def record_declined(self, subject: str) -> None:
        """Note it for the task's summary, in a folder that an agent can write in every sandbox."""
        if self.agent_id == MASTER:
            return
        files = AgentFiles(self.team, self.agent_id)
        files.rpc_dir.mkdir(exist_ok=True)
        with files.declined.open("a", encoding="utf-8") as file:
            print(one_line(subject, 300), file=file)

    def _settings(self) -> Settings:
        try:
            return load_settings(self.team)
        except (TeamError, OSError):  # a person is editing the file; the manager reports that
            return Settings()


def as_asked(subject: str) -> str:
    """What a person reads before they allow it. A command keeps its lines and its spaces."""
    if (rest := len(subject) - MAX_SHOWN_SUBJECT) <= 0:
        return subject
    return f"{subject[:MAX_SHOWN_SUBJECT]}\n[{rest:,} more characters. Read them in the agent's pane.]"


def request_id(payload: bytes) -> str:
    """Make an id for a permission request that has none of its own."""
    return hashlib.sha256(payload).hexdigest()[:12]


def poll(seconds: float = float("inf")) -> Iterator[None]:
    """Yield at intervals, and exit if the agent has. Time in which the machine sleeps does not count."""
    parent = os.getppid()
    while seconds > 0:
        yield
        time.sleep(POLL_SECONDS)
        seconds -= POLL_SECONDS
        if os.getppid() != parent:
            sys.exit()


def is_allowed(command: str, allowed: Iterable[str]) -> bool:
    """True if it is one of `allowed`, or if each of its parts begins like a part of one."""
    allowed = [each.strip() for each in allowed]
    prefixes = [part for each in allowed for part in _parts(each)]
    parts = _parts(command)
    fits = (any(part[: len(prefix)] == prefix for prefix in prefixes) for part in parts)
    return command.strip() in allowed or (bool(parts) and all(fits))


def _is_in_any(path: Path, folders: Iterable[str]) -> bool:
    """A worktree's `.git` file says which repository git works on, so it is never the agent's to edit."""
    return any(path.is_relative_to(each) and ".git" not in path.relative_to(each).parts for each in folders)


def _parts(command: str) -> list[list[str]]:
    """The words of each simple command; empty if `_TOKEN` does not cover all of it."""
    parts: list[list[str]] = [[]]
    position = 0
    while position < len(command):
        if not (token := _TOKEN.match(command, position)):
            return []
        if token["separator"]:
            parts.append([])
        elif token["word"]:
            parts[-1] += shlex.split(token["word"])
        position = token.end()
    return [part for part in parts if part]
