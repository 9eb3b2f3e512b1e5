"""`task-state.json`: the tasks' current state, written from the history for people and programs to read."""

from collections.abc import Mapping
from pathlib import Path

import msgspec

from cmux_team.errors import TeamError
from cmux_team.model.task import Status, TaskEntry
from cmux_team.store.files import atomic_write, file_signature, read_or_none, read_text, write_record
from cmux_team.store.history import History
from cmux_team.store.team import Team


class StatusEdit(msgspec.Struct):
    """The part of an entry that someone may edit."""

    status: str
    version: int = 0
    journal: str = ""


def is_state_file_current(team: Team, version: int) -> bool:
    """False if it was edited, deleted or replaced, or if a kill kept it from being written."""
    return read_or_none(_record_path(team), tuple[int, str]) == (version, file_signature(team.state_file))


def write_state_file(team: Team, version: int) -> None:
    """Write the file from the history. The caller holds the team's lock."""
    atomic_write(team.state_file, History(team).entries_as_json())
    write_record(_record_path(team), (version, file_signature(team.state_file)), durable=False)


def read_status_edits(team: Team, entries: Mapping[str, TaskEntry]) -> dict[str, StatusEdit]:
    """The statuses that someone has changed in the file. An older copy of an entry asks for nothing."""
    try:
        written = msgspec.json.decode(read_text(team.state_file), type=dict[str, StatusEdit])
    except FileNotFoundError:
        return {}
    except (msgspec.DecodeError, RecursionError) as error:
        raise TeamError(
            f"{team.state_file} cannot be read ({error}). Fix it, or delete it to have it written again."
        ) from None
    return {
        task_id: edit
        for task_id, edit in written.items()
        if (entry := entries.get(task_id)) and edit.version == entry.version and edit.status != entry.status
    }


def parse_status(text: str) -> Status | None:
    return next((status for status in Status if status == text.strip().lower()), None)


def _record_path(team: Team) -> Path:
    return team.run / "state-file.json"
