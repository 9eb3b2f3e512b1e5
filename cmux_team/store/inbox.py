"""The manager's inbox: one file for each event, so that none is lost while the manager is down.

A file is named `<time>.<agent id>.<launch>.<form>`. The `hook` form holds an agent program's own
payload, and the `event` form one of ours. The hook and the pane's wrapper write these names too.
"""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from cmux_team.store.files import write_record
from cmux_team.store.team import Team

if TYPE_CHECKING:
    from cmux_team.model.agent import AgentEvent

MANAGER = "manager"


class InboxEntry(NamedTuple):
    path: Path
    agent_id: str
    launch: str  # empty from a command, which addresses whichever launch is current
    form: str


def inbox_folder(team: Team) -> Path:
    return team.run / "inbox"


def publish_event(team: Team, agent_id: str, event: "AgentEvent", launch: str = "") -> Path:
    path = inbox_folder(team) / f"{time.time_ns()}-{os.getpid()}.{agent_id}.{launch}.event"
    write_record(path, event, durable=bool(event.text))
    return path


def wake_manager(team: Team) -> None:
    """Have the manager look at the history now. It does so every second in any case."""
    with suppress(OSError):
        (inbox_folder(team) / ".wake").touch()


def list_inbox(team: Team) -> list[InboxEntry]:
    folder = inbox_folder(team)
    names = sorted(os.listdir(folder)) if folder.is_dir() else []
    return [InboxEntry(folder / name, *name.split(".")[1:]) for name in names if name.count(".") == 3]
