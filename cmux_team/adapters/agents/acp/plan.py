"""What the manager tells the client about one launch."""

from msgspec import Struct

from cmux_team.adapters.agents.permission_prompts import PromptRules

PLAN_FILE = "acp.json"


class ClientPlan(Struct, kw_only=True):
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
    # Permissions.
    rules: PromptRules
    allows_everything: bool
    writable: list[str]
    readable: list[str]
    title_is_command: bool = False  # elsewhere a title may be the model's own description of the command
