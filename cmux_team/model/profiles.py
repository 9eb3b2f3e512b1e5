"""Profiles: how to run each agent program. Those here need no entry under "agents" in team.json."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True, repr=False)
class Profile:
    """How to run one agent program."""

    kind: Literal["claude", "codex", "acp", "command"] = "command"
    command: tuple[str, ...] = ()
    model: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    fallback: str | None = None  # the profile that takes over at a usage limit, or if this one cannot start
    escalate: str | None = None  # the profile that takes a task over when this one has used up its attempts

    def __post_init__(self) -> None:
        if self.kind == "command" and not self.command:
            raise ValueError('a "command" profile needs "command", such as ["sh", "agent.sh"]')
        if self.kind == "acp" and not self.command:
            raise ValueError('an "acp" profile needs "command", such as ["my-agent", "--acp"]')

    @property
    def program(self) -> tuple[str, ...]:
        return self.command or (self.kind,)

    @property
    def program_name(self) -> str:
        return self.command[0].rpartition("/")[2] if self.kind in ("acp", "command") else self.kind


# In the order in which `init` prefers them.
BUILT_IN_PROFILES = {
    "claude": Profile("claude"),
    "codex": Profile("codex"),
    "gemini": Profile("acp", ("gemini", "--acp")),
    "opencode": Profile("acp", ("opencode", "acp")),
    "qwen": Profile("acp", ("qwen", "--acp")),
    "copilot": Profile("acp", ("copilot", "--acp")),
}
