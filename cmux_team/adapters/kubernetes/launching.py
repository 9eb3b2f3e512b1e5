"""Turns an agent's command into one that runs it in its task's pod."""

import sys
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from cmux_team.adapters.agents.program import Launch
from cmux_team.model.agent import Copy
from cmux_team.store.files import write_record

WORKSPACE = "/work/repo"
_SENT_VARIABLES = ("CMUX_TEAM_AGENT_ID", "CMUX_TEAM_ROLE")
_NO_PROXY = "127.0.0.1:0"  # nothing can connect to it


class BridgePlan(Struct):
    root: str
    agent_id: str
    launch: str
    copy: Copy | None
    speaks_acp: bool
    remote: dict[str, Any]  # for `relay.py`


def command_in_pod(
    launch: Launch, argv: list[str], variables: Mapping[str, str], files: Mapping[str, str]
) -> list[str]:
    """The command that runs the agent in its pod. The pod gets only the variables that the profile names."""
    agent, speaks_acp = launch.agent, launch.profile.kind == "acp"
    remote = {
        "argv": argv,
        "cwd": WORKSPACE,
        "env": {**launch.profile.env, **{name: launch.env[name] for name in _SENT_VARIABLES}, **variables},
        "files": dict(files),
        "has_input": speaks_acp,
        "proxy": launch.base_url.split("/")[2] if launch.base_url else _NO_PROXY,
    }
    plan = BridgePlan(str(launch.team.root), agent.id, agent.launch, agent.copy, speaks_acp, remote)
    write_record(path := launch.folder / "bridge.json", plan, mode=0o600, durable=False)
    return [sys.executable, "-P", "-m", f"{__package__}.bridge", str(path)]
