"""The kinds of agent, by the name that a profile gives."""

from cmux_team.adapters.agents import claude, codex, command
from cmux_team.adapters.agents.adapter import AgentAdapter

ADAPTERS: dict[str, AgentAdapter] = {"claude": claude, "codex": codex, "command": command}
