"""Profiles: how to run each agent program. Those here need no entry under "agents" in team.json."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True, repr=False)
class Profile:
    """How to run one agent program."""

    kind: Literal["claude", "codex", "command"] = "command"
    command: tuple[str, ...] = ()
    model: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    fallback: str | None = None  # the profile that takes over at a usage limit, or if this one cannot start

    def __post_init__(self) -> None:
        if self.kind == "command" and not self.command:
            raise ValueError('a "command" profile needs "command", such as ["sh", "agent.sh"]')

    @property
    def program(self) -> tuple[str, ...]:
        return self.command or (self.kind,)


BUILT_IN_PROFILES = {"claude": Profile("claude"), "codex": Profile("codex")}
