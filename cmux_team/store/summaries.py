"""`output/<id>/summary.md`: what became of a task."""

from pathlib import Path

from cmux_team.model.task import TaskEntry
from cmux_team.store.legacy_typescript import latest_summary
from cmux_team.store.team import Team


def summary_file(team: Team, task_id: str) -> Path:
    return team.output(task_id) / "summary.md"


def read_summary(team: Team, entry: TaskEntry) -> str:
    """A task that never ran has only its journal."""
    for path in (summary_file(team, entry.id), latest_summary(team, entry.file, entry.task_run_id)):
        if path and path.is_file():
            return read_output(path)
    return f"# {entry.id}: {entry.task.title}\n\n{entry.journal}\n" if entry.journal else ""


def read_output(path: Path, limit: int = 1024 * 1024) -> str:
    """What an agent wrote, whatever its bytes; nothing if it wrote no such file."""
    if not path.is_file():
        return ""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(limit + 1)
    return text if len(text) <= limit else f"{text[:limit]}\n[cut; the rest is in {path}]\n"
