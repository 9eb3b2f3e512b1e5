"""What agents wrote, and each task's summary: what became of it."""

from pathlib import Path

from cmux_team.model.agent_output import Report, read_report, read_short_summary
from cmux_team.model.events import Event, Started, Summarized
from cmux_team.model.task import TaskEntry
from cmux_team.store.history import History
from cmux_team.store.team import Team

EVIDENCE_HEADING = "## Evidence"
MAX_SHOWN_OUTPUT = 1024 * 1024  # characters
MAX_OUTPUT = 32 * 1024 * 1024  # the outcome of a longer one is unknown


def summary_file(team: Team, task_id: str) -> Path:
    return team.output(task_id) / "summary.md"


def read_summary(team: Team, entry: TaskEntry) -> str:
    """Of the task's last run. A task that has not run, or runs again, has only its journal."""
    events: list[Event] = History(team).events(entry.id, kinds=(Started, Summarized))
    if events and isinstance(events[-1], Summarized):
        return events[-1].text
    return f"# {entry.id}: {entry.task.title}\n\n{entry.journal}\n" if entry.journal else ""


def read_short_report(team: Team, entry: TaskEntry) -> str:
    """What a finished task's lead says that it did, in a few lines."""
    report = read_summary(team, entry).partition("\n## Report of the ")[2]
    return read_short_summary(report.partition("\n")[2])


def with_evidence(summary: str, line: str) -> str:
    """Append a line to a finished summary's Evidence section."""
    before, heading, rest = summary.partition(f"{EVIDENCE_HEADING}\n\n")
    evidence, _, after = rest.partition("\n\n")
    return f"{before}{heading}{evidence.rstrip()}\n- {line}\n\n{after}"


def read_output(path: Path, limit: int = MAX_SHOWN_OUTPUT) -> str:
    """What an agent wrote, to be shown. It is empty if there is no such file."""
    return _cut(_read(path, limit + 1), limit, path)


def read_agent_report(path: Path) -> Report:
    """What the manager acts on comes from the whole file, though only its start is kept as text."""
    whole = _read(path, MAX_OUTPUT + 1)
    shown = _cut(whole, MAX_SHOWN_OUTPUT, path)
    if len(whole) > MAX_OUTPUT:
        return Report(
            shown, unclear_words=f"(Its output is over {MAX_OUTPUT:,} characters, and was not read.)"
        )
    return read_report(whole, shown)


def _read(path: Path, limit: int) -> str:
    if not path.is_file():
        return ""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(limit)


def _cut(text: str, limit: int, path: Path) -> str:
    return text if len(text) <= limit else f"{text[:limit]}\n[cut; the rest is in {path}]\n"
