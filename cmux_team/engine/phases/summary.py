"""Writes `summary.md`, which `await-task` prints and dependants are given."""

from cmux_team.model.agent import Agent
from cmux_team.model.run import Run
from cmux_team.store.files import atomic_write
from cmux_team.store.runs import AgentFiles
from cmux_team.store.summaries import read_output, summary_file
from cmux_team.store.task_store import TaskStore
from cmux_team.store.usage import read_usage

LISTED_FILES = 200


def write_summary(store: TaskStore, run: Run, agents: list[Agent]) -> None:
    team, ending = store.team, run.ending
    assert ending
    last_output = next((agent.last_output for agent in agents if agent.id == run.lead_id), "")
    report = read_output(AgentFiles(team, run.lead_id).output).strip() or last_output
    result = [ending.journal]
    if ending.deliverable and ending.deliverable.sha:
        result.append(f"Commit: {ending.deliverable.sha}")
        result.append(f"Check: `{run.checked}` passed." if run.checked else "Unchecked: no `check` is set.")
    if (spend := read_usage(team).task(run.id)).requests:
        result.append(f"Cost: {spend.describe()}, at list prices.")
    more = [f"and {len(run.files) - LISTED_FILES} more"] if len(run.files) > LISTED_FILES else []
    sections = {
        "Result": "\n\n".join(result),
        "Files changed": _bullets(run.files[:LISTED_FILES] + more),
        "Ignored by git, so left out": _bullets(run.ignored[:LISTED_FILES]),
        "Checks and reviews": _bullets(run.notes),
        "Tasks raised": _bullets(
            [f"{e.id} ({e.task.type}): {e.task.title}" for e in store.raised_in(run.id)]
        ),
        f"Report of the {run.lead}": report,
    }
    parts = [
        f"# {run.id}: {run.task.title}",
        *(f"## {name}\n\n{text}" for name, text in sections.items() if text),
    ]
    atomic_write(summary_file(team, run.id), "\n\n".join(parts) + "\n")


def _bullets(items: list[str]) -> str:
    return "\n".join(f"- {item}" for item in items)
