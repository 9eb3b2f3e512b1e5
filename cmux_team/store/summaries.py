"""`output/<id>/summary.md`: what became of a task."""

from pathlib import Path

from cmux_team.model.agent_output import read_short_summary
from cmux_team.model.task import TaskEntry
from cmux_team.store.files import atomic_write
from cmux_team.store.legacy_typescript import latest_summary
from cmux_team.store.team import Team

EVIDENCE_HEADING = "## Evidence"


def summary_file(team: Team, task_id: str) -> Path:
    return team.output(task_id) / "summary.md"


def read_summary(team: Team, entry: TaskEntry) -> str:
    """A task that never ran has only its journal."""
    for path in (summary_file(team, entry.id), latest_summary(team, entry.file, entry.task_run_id)):
        if path and path.is_file():
            return read_output(path)
    return f"# {entry.id}: {entry.task.title}\n\n{entry.journal}\n" if entry.journal else ""


def read_short_report(team: Team, entry: TaskEntry) -> str:
    """What a finished task's lead says that it did, in a few lines."""
    report = read_summary(team, entry).partition("\n## Report of the ")[2]
    return read_short_summary(report.partition("\n")[2])


def add_evidence(team: Team, task_id: str, line: str) -> None:
    """To a summary that has been written already."""
    path = summary_file(team, task_id)
    before, heading, rest = path.read_text(encoding="utf-8").partition(f"{EVIDENCE_HEADING}\n\n")
    evidence, _, after = rest.partition("\n\n")
    atomic_write(path, f"{before}{heading}{evidence.rstrip()}\n- {line}\n\n{after}")


def read_output(path: Path, limit: int = 1024 * 1024) -> str:
    """What an agent wrote, whatever its bytes; nothing if it wrote no such file."""
    if not path.is_file():
        return ""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(limit + 1)
    return text if len(text) <= limit else f"{text[:limit]}\n[cut; the rest is in {path}]\n"
