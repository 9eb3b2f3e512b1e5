"""Writes the files of `.team/` again from the history, after something such as `git clean` deleted them."""

import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from cmux_team.errors import ToolError
from cmux_team.model.events import Edited, Reported, Summarized
from cmux_team.model.task import Status, TaskEntry
from cmux_team.store.files import atomic_write
from cmux_team.store.history import History
from cmux_team.store.log import log
from cmux_team.store.settings import accepted_text
from cmux_team.store.summaries import summarize, summary_file
from cmux_team.store.team import FORMAT, Team

IGNORED = ("/task-state.json", "/output/", "/logs/", "/traces/", "/run/", ".*.tmp")


def find_lost_files(team: Team, vanished: Collection[TaskEntry]) -> dict[str, str] | None:
    """The text of each file to write again, by its path below `.team/`. None while git is still writing."""
    lost = {}
    if not os.path.lexists(team.folder / ".gitignore"):
        lost[".gitignore"] = "\n".join([*IGNORED, ""])
    if not os.path.lexists(team.format_file):
        lost["format"] = f"{FORMAT}\n"
    if not os.path.lexists(team.settings_file) and (text := accepted_text(team)):
        lost["team.json"] = text
    if not (lost or vanished):
        return {}
    from cmux_team.store.from_git import files_kept_elsewhere, is_git_busy  # most commands run no git

    try:
        if is_git_busy(team):
            return None
        elsewhere = files_kept_elsewhere(team)
    except ToolError:
        return {}
    files = {entry.id: name for entry in vanished if (name := f"tasks/{entry.file}") not in elsewhere}
    lost |= {files[task_id]: event.text for task_id, event in History(team).latest(Edited, files).items()}
    return {name: text for name, text in lost.items() if name not in elsewhere}


def restore_files(team: Team, lost: Mapping[str, str]) -> None:
    for folder in (team.tasks, team.specs, team.artifacts):
        folder.mkdir(parents=True, exist_ok=True)
    for name, text in lost.items():
        _create(team.folder / name, text)
    if restored := lost.keys() - {".gitignore", "format"}:
        log(team, "deleted_files_restored", files=" ".join(sorted(restored)))


def restore_outputs(team: Team, entries: Mapping[str, TaskEntry]) -> None:
    """Write the summaries and the agents' output again. A running task gets only its folder, to write in."""
    team.outputs.mkdir(parents=True, exist_ok=True)
    texts = {}
    for event in History(team).events(kinds=(Reported, Summarized)):
        if event.task_id in entries and entries[event.task_id].status is not Status.ASSIGNED:
            if isinstance(event, Reported):
                texts[team.output(event.task_id) / f"{event.agent_id.partition('-')[2]}.md"] = event.text
            elif isinstance(event, Summarized):
                texts[summary_file(team, event.task_id)] = summarize(event.evidence).text
    for path, text in texts.items():
        _create(path, text)
    for entry in entries.values():
        if entry.status is Status.ASSIGNED:
            team.output(entry.id).mkdir(parents=True, exist_ok=True)


def _create(path: Path, text: str) -> None:
    """Create a file, but never replace one: an editor may have removed it only to save it."""
    if not os.path.lexists(path):
        with suppress(FileExistsError):
            atomic_write(path, text, durable=False, replace=False)
