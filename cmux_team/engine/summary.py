"""Writes `summary.md`, which `await-task` prints and dependants are given.

The evidence in it comes from plain code. The agent's own words stand apart, in the last section.
"""

from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from cmux_team.analysis.secrets import hide_secrets
from cmux_team.engine.gates import current_judgements
from cmux_team.engine.gates.gate import Policy
from cmux_team.engine.gates.test_guard import read_test_changes
from cmux_team.engine.ports import Repository
from cmux_team.errors import TeamError
from cmux_team.model.agent_output import demote_headings
from cmux_team.model.change import TestChanges
from cmux_team.model.events import Event, approval_of, last_report, undelivered_messages
from cmux_team.model.run import Judgement, Run
from cmux_team.model.settings import Settings
from cmux_team.model.text import list_some, one_line, valid_text
from cmux_team.store.live import LiveTeam
from cmux_team.store.runs import AgentFiles, agent_ids
from cmux_team.store.summaries import EVIDENCE_HEADING, read_output
from cmux_team.store.task_store import TaskStore
from cmux_team.store.usage import read_usage

LISTED_FILES = 200
LISTED_TESTS = 20


class Evidence(NamedTuple):
    settings: Settings
    judgements: dict[str, Judgement]  # by gate
    tests: TestChanges
    declined: list[str]  # commands


class Summary(NamedTuple):
    text: str
    flags: tuple[str, ...]  # why the task deserves a second look


async def collect_evidence(live: LiveTeam, repository: Repository, run: Run) -> Evidence:
    tests, policy = TestChanges(), Policy.of(live.settings, run)
    with suppress(TeamError):  # a summary without them is better than a task that cannot end
        tests = await read_test_changes(run.candidate, policy, repository) if run.candidate else tests
    declined = [
        command
        for agent_id in sorted(agent_ids(live.team, run.id))
        for command in read_output(AgentFiles(live.team, agent_id).declined, 20_000).splitlines()
    ]
    return Evidence(live.settings, current_judgements(run, policy), tests, declined)


def summarize(store: TaskStore, run: Run, evidence: Evidence, events: list[Event]) -> Summary:
    files = run.unmerged_files or (list(run.candidate.files) if run.candidate else [])
    raised = [f"{entry.id} ({entry.task.type}): {entry.task.title}" for entry in store.raised_in(run.id)]
    undelivered = [f"To {each.agent_id}: {one_line(each.text, 500)}" for each in undelivered_messages(events)]
    hand_overs = [line for agent in run.agents for line in agent.hand_overs]
    flags = _flags(run, evidence, has_undelivered_messages=bool(undelivered))
    is_approved = bool(run.candidate and approval_of(events, run.candidate.change_id))
    sections = {
        "## Result": "\n\n".join(_result_lines(run, evidence, flags)),
        EVIDENCE_HEADING: _bullets(_evidence_lines(store, run, evidence, is_approved) + hand_overs),
        "## Files changed": _bullets(files),
        "## Ignored by git, so left out": _bullets(run.ignored),
        "## Checks and reviews": _bullets(run.notes),
        "## Messages never delivered": _bullets(undelivered),
        "## Tasks raised": _bullets(raised),
    }
    last_output = next((agent.last_output for agent in run.agents if agent.id == run.lead_id), "")
    report = last_report(events, run.lead_id).strip() or last_output
    sections[f"## Report of the {run.lead}"] = demote_headings(report, sections)
    parts = [
        f"# {run.id}: {run.task.title}",
        *(f"{heading}\n\n{text}" for heading, text in sections.items() if text),
    ]
    return Summary(valid_text(hide_secrets(evidence.settings, "\n\n".join(parts))) + "\n", flags)


def _flags(run: Run, evidence: Evidence, *, has_undelivered_messages: bool) -> tuple[str, ...]:
    if not (run.result and run.result.deliverable):
        return ()
    flags = [judgement.flag for judgement in evidence.judgements.values() if judgement.flag]
    if any(not finding.is_unknown for finding in evidence.tests.findings):
        flags.append("it made tests weaker")
    if evidence.declined:
        flags.append("commands were declined")
    if has_undelivered_messages:
        flags.append("a message was never delivered")
    return tuple(dict.fromkeys(flags))


def _result_lines(run: Run, evidence: Evidence, flags: tuple[str, ...]) -> list[str]:
    assert run.result
    lines = [run.result.journal]
    if run.result.deliverable and run.result.deliverable.sha:
        command = evidence.settings.check_command
        lines.append(f"Commit: {run.result.deliverable.sha}")
        if "check" in evidence.judgements:
            lines.append(f"Check: `{command}` passed.")
        elif run.candidate and not command:
            lines.append("Unchecked: no `check` runs.")
    if flags:
        lines.append(f"Worth a second look: {'; '.join(flags)}.")
    return lines


def _evidence_lines(store: TaskStore, run: Run, evidence: Evidence, is_approved: bool) -> list[str]:
    assert run.result
    lines = [f"Outcome: {run.outcome or 'none stated'}", *_gate_lines(run, evidence, is_approved)]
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


def _gate_lines(run: Run, evidence: Evidence, is_approved: bool) -> list[str]:
    assert run.result
    notes = {name: each.text or "passed." for name, each in evidence.judgements.items() if name != "approval"}
    if is_approved:
        notes["approval"] = "Approved by a person."
    lines = [f"Gate {name}: {note}" for name, note in notes.items()]
    if run.result.failed:
        lines.append(f"Not passed: {run.result.journal.splitlines()[0]}")
    reasons = [f"{reason} ({count})" for reason, count in Counter(run.rework_reasons).items()]
    return [*lines, f"Sent back for: {', '.join(reasons)}"] if reasons else lines


def _bullets(items: list[str]) -> str:
    more = [f"and {len(items) - LISTED_FILES} more"] if len(items) > LISTED_FILES else []
    return "\n".join("- " + item.replace("\n", "\n  ") for item in items[:LISTED_FILES] + more)
