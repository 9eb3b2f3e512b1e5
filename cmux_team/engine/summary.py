"""Writes `summary.md`, which `await-task` prints and dependants are given.

The evidence in it comes from plain code. The agent's own words stand apart, in the last section.
"""

from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from cmux_team.analysis.secrets import hide_secrets as hide_secrets
from cmux_team.engine.gates import GATES
from cmux_team.engine.gates.test_guard import read_test_changes
from cmux_team.engine.ports import Repository
from cmux_team.errors import ToolError
from cmux_team.model.agent import Agent
from cmux_team.model.agent_output import demote_headings
from cmux_team.model.change import TestChanges
from cmux_team.model.run import Run
from cmux_team.model.settings import Settings
from cmux_team.model.text import list_some, one_line
from cmux_team.store.files import atomic_write
from cmux_team.store.live import LiveTeam
from cmux_team.store.messages import queued_messages
from cmux_team.store.runs import AgentFiles, agent_ids, read_agents
from cmux_team.store.summaries import EVIDENCE_HEADING, read_output, summary_file
from cmux_team.store.task_store import TaskStore
from cmux_team.store.usage import read_usage

LISTED_FILES = 200
LISTED_TESTS = 20


class Evidence(NamedTuple):
    settings: Settings
    tests: TestChanges
    declined: list[str]  # commands
    flags: tuple[str, ...]  # why the task deserves a second look


async def collect_evidence(live: LiveTeam, repository: Repository, run: Run) -> Evidence:
    tests = TestChanges()
    with suppress(ToolError):  # a summary without them is better than a task that cannot end
        tests = await read_test_changes(live.settings, repository, run)
    declined = [
        command
        for agent_id in sorted(agent_ids(live.team, run.id))
        for command in read_output(AgentFiles(live.team, agent_id).declined, 20_000).splitlines()
    ]
    flags = [stored.result.flag for stored in run.passes.values() if stored.result.flag]
    if tests.findings:
        flags.append("it made tests weaker")
    if declined:
        flags.append("commands were declined")
    if queued_messages(live.team, read_agents(live.team, run.id)):
        flags.append("a message was never delivered")
    is_delivered = run.result is not None and run.result.deliverable is not None
    return Evidence(live.settings, tests, declined, tuple(dict.fromkeys(flags)) if is_delivered else ())


def write_summary(store: TaskStore, run: Run, agents: list[Agent], evidence: Evidence) -> None:
    team = store.team
    last_output = next((agent.last_output for agent in agents if agent.id == run.lead_id), "")
    files = run.unmerged_files or (list(run.candidate.files) if run.candidate else [])
    raised = [f"{entry.id} ({entry.task.type}): {entry.task.title}" for entry in store.raised_in(run.id)]
    undelivered = [
        f"To {agent_id}: {one_line(text, 500)}"
        for agent_id, texts in queued_messages(team, agents).items()
        for text in texts
    ]
    hand_overs = [line for agent in agents for line in agent.hand_overs]
    sections = {
        "## Result": "\n\n".join(_result_lines(run, evidence)),
        EVIDENCE_HEADING: _bullets(_evidence_lines(store, run, evidence) + hand_overs),
        "## Files changed": _bullets(files),
        "## Ignored by git, so left out": _bullets(run.ignored),
        "## Checks and reviews": _bullets(run.notes),
        "## Messages never delivered": _bullets(undelivered),
        "## Tasks raised": _bullets(raised),
    }
    report = read_output(AgentFiles(team, run.lead_id).output).strip() or last_output
    sections[f"## Report of the {run.lead}"] = demote_headings(report, sections)
    parts = [
        f"# {run.id}: {run.task.title}",
        *(f"{heading}\n\n{text}" for heading, text in sections.items() if text),
    ]
    atomic_write(summary_file(team, run.id), hide_secrets(evidence.settings, "\n\n".join(parts)) + "\n")


def _result_lines(run: Run, evidence: Evidence) -> list[str]:
    assert run.result
    lines = [run.result.journal]
    if run.result.deliverable and run.result.deliverable.sha:
        command = evidence.settings.check
        lines.append(f"Commit: {run.result.deliverable.sha}")
        if command and "check" in run.passes:
            lines.append(f"Check: `{command}` passed.")
        elif run.candidate and not command:
            lines.append("Unchecked: no `check` is set.")
    if evidence.flags:
        lines.append(f"Worth a second look: {'; '.join(evidence.flags)}.")
    return lines


def _evidence_lines(store: TaskStore, run: Run, evidence: Evidence) -> list[str]:
    assert run.result
    lines = [f"Outcome: {run.outcome or 'none stated'}", *_gate_lines(run)]
    tests = evidence.tests
    for what, names in (("added", tests.added), ("changed", tests.changed), ("removed", tests.removed)):
        lines.append(
            f"Tests {what}: {len(names)} ({list_some(names, LISTED_TESTS)})"
            if names
            else f"Tests {what}: none"
        )
    declined = [f"`{one_line(command, 200)}`" for command in dict.fromkeys(evidence.declined)]
    lines.append(f"Commands declined: {list_some(declined, LISTED_TESTS) or 'none'}")
    attempts = run.attempts if run.result.failed and run.attempts else run.attempts + 1
    lines.append(f"Attempts: {attempts} of {evidence.settings.max_attempts}")
    spend = read_usage(store.team).task(run.id)
    lines.append(
        f"Cost: {spend.describe()}, at list prices." if spend.requests else "Cost: no request was traced."
    )
    return lines


def _gate_lines(run: Run) -> list[str]:
    assert run.result
    passes = {gate.name: run.passes[gate.name] for gate in GATES if gate.name in run.passes}
    if run.candidate and not run.result.deliverable:  # some may be passes of an earlier change
        passes = {name: stored for name, stored in passes.items() if run.candidate.change_id in stored.key}
    lines = [f"Gate {name}: {stored.result.note or 'passed.'}" for name, stored in passes.items()]
    if run.result.failed:
        lines.append(f"Not passed: {run.result.journal.splitlines()[0]}")
    reasons = [f"{reason} ({count})" for reason, count in Counter(run.rework_reasons).items()]
    return [*lines, f"Sent back for: {', '.join(reasons)}"] if reasons else lines


def _bullets(items: list[str]) -> str:
    more = [f"and {len(items) - LISTED_FILES} more"] if len(items) > LISTED_FILES else []
    return "\n".join("- " + item.replace("\n", "\n  ") for item in items[:LISTED_FILES] + more)
