"""The kinds of agent, by the name that a profile gives."""

from cmux_team.agents import claude, codex, command
from cmux_team.agents.kind import Kind

KINDS: dict[str, Kind] = {"claude": claude, "codex": codex, "command": command}
