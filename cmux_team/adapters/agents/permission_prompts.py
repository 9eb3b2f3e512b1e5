"""What happens at a permission prompt, for every kind of agent: allow it, wait for a person, or decline it.

This runs in the agent's hooks. The settings are read at each prompt, so a change applies at once.
"""

import hashlib
import os
import re
import shlex
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec import Struct

from cmux_team.errors import TeamError
from cmux_team.model.agent import MASTER, PermissionAnswer
from cmux_team.model.settings import Settings
from cmux_team.model.text import one_line
from cmux_team.store.files import read_or_none
from cmux_team.store.runs import AgentFiles
from cmux_team.store.settings import load_settings
from cmux_team.store.team import Team

POLL_SECONDS = 0.25
_INSTEAD = (
    "Do not ask for it again. Find a way that needs no permission, such as one that stays in your worktree. "
    "If there is none, finish what you can, and say what you need: as the lead, under `## Outcome` with "
    "`Blocked`; otherwise with `cmux-team create-task --type blocker`."
)
UNANSWERED = f"Nobody answered this permission prompt in time, so it is declined. {_INSTEAD}"
DECLINED = f"A person has declined this. {_INSTEAD}"
UNSEEN = f"Nobody is here to see this permission prompt, so it is declined. {_INSTEAD}"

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


class PromptRules(Struct):
    """The rules of one launch."""

    root: str
    agent_id: str
    allowed: list[str]  # approved whatever the settings say
    applied_by_program: list[str]  # if it asks about one of these, the user's own rule made it ask
    timeout: float
    is_in_our_sandbox: bool

    @property
    def team(self) -> Team:
        return Team(Path(self.root))

    def allows(self, command: str) -> bool:
        listed = [each for each in self._settings().allow if each not in self.applied_by_program]
        return bool(command) and is_allowed(command, [*self.allowed, *listed])

    def is_unseen(self) -> bool:
        """Whether to decline at once, because no person would learn of the prompt."""
        settings = self._settings()
        if self.agent_id == MASTER or settings.notify or settings.permissions != "sandboxed":
            return False
        from cmux_team.system.tmux import Tmux  # most hooks are quicker without it

        try:
            return not Tmux(self.team.key)("list-clients")
        except TeamError:  # inside our own sandbox, which an approval could not open anyway
            return True

    def answer_to(self, request: str, asked_at: float = 0) -> bool | None:
        """What a person has said in a front end. The same request may have been answered before."""
        given = read_or_none(AgentFiles(self.team, self.agent_id).permission_answer, PermissionAnswer)
        return given.is_allowed if given and given.request == request and given.at >= asked_at else None

    def record_declined(self, subject: str) -> None:
        """For the task's summary. An agent can write this folder in every sandbox."""
        files = AgentFiles(self.team, self.agent_id)
        files.rpc_dir.mkdir(exist_ok=True)
        with files.declined.open("a", encoding="utf-8") as file:
            print(one_line(subject, 300), file=file)

    def _settings(self) -> Settings:
        try:
            return load_settings(self.team)
        except (TeamError, OSError):  # a person is editing the file; the manager reports that
            return Settings()


def request_id(payload: bytes) -> str:
    """For a program whose permission requests have no id of their own."""
    return hashlib.sha256(payload).hexdigest()[:12]


def poll(seconds: float = float("inf")) -> Iterator[None]:
    """Counts steps, so that time in which the machine sleeps does not count. Exits if the agent has."""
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
