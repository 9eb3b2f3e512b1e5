"""Collects the evidence of a run that has ended."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from cmux_team.analysis.scope import find_marks
from cmux_team.analysis.secrets import hide_secrets
from cmux_team.analysis.sources import is_test
from cmux_team.engine.gates import current_judgements
from cmux_team.engine.gates.gate import Policy
from cmux_team.engine.gates.test_guard import read_test_changes
from cmux_team.engine.ports import Repository
from cmux_team.errors import TeamError
from cmux_team.model.attempts import attempt_limit, contributions
from cmux_team.model.change import TestChanges
from cmux_team.model.events import (
    Event,
    Looped,
    Started,
    Summarized,
    after_last,
    approval_of,
    last_report,
    of_kind,
    undelivered_messages,
)
from cmux_team.model.evidence import Evidence, RaisedTask, UndeliveredMessage
from cmux_team.model.marks import Mark, Size
from cmux_team.model.run import Run
from cmux_team.model.settings import Settings
from cmux_team.model.text import valid_text
from cmux_team.store.runs import AgentFiles
from cmux_team.store.summaries import read_output, write_summary
from cmux_team.store.task_store import TaskStore
from cmux_team.store.usage import read_usage

MAX_DECLINED = 20_000  # characters, for each agent


class FinalChange(NamedTuple):
    """What git says about a run's last candidate."""

    size: Size | None = None
    marks: tuple[Mark, ...] = ()
    tests: TestChanges = TestChanges()


async def read_final_change(run: Run, settings: Settings, repository: Repository) -> FinalChange:
    if not (candidate := run.candidate):
        return FinalChange()
    tests = TestChanges()
    with suppress(TeamError):  # a summary without them is better than a task that cannot end
        tests = await read_test_changes(candidate, Policy.of(settings, run), repository)
    try:
        stats = await repository.file_stats(candidate.base, candidate.head)
    except TeamError:
        return FinalChange(tests=tests)
    # A file of tests needs no mark if they have moved, or if their loss has a flag of its own.
    moved = {old.partition("::")[0] for old, _ in tests.renamed}
    accounted_for = moved | {each.path for each in tests.findings if not each.is_unknown}
    own = set(candidate.own_files) - {path for path in accounted_for if is_test(path)}
    return FinalChange(
        Size.of(stats), find_marks([each for each in stats if each.path in own], run.task.files), tests
    )


def collect_evidence(
    store: TaskStore, run: Run, settings: Settings, change: FinalChange, events: list[Event]
) -> Evidence:
    assert run.result
    candidate, tests = run.candidate, change.tests
    last_output = next((agent.last_output for agent in run.agents if agent.id == run.lead_id), "")
    declined = [read_output(AgentFiles(store.team, agent.id).declined, MAX_DECLINED) for agent in run.agents]
    spend = read_usage(store.team).task(run.id)
    evidence = Evidence(
        task_id=run.id,
        title=run.task.title,
        result=run.result,
        lead=run.lead,
        outcome=run.outcome,
        report=last_report(events, run.lead_id).strip() or last_output,
        judgements=current_judgements(run, Policy.of(settings, run)),
        check_command=(settings.check_command or "") if candidate else None,
        is_approved=bool(candidate and approval_of(events, candidate.change_id)),
        files=tuple(run.unmerged_files) or (candidate.files if candidate else ()),
        size=change.size,
        marks=change.marks,
        ignored_files=tuple(run.ignored),
        tests_added=tests.added,
        tests_changed=tests.changed,
        tests_removed=tests.removed,
        attempts=run.attempts if run.result.failed and run.attempts else run.attempts + 1,
        max_attempts=attempt_limit(settings, run),
        sent_back_for=tuple(run.rework_reasons),
        declined_commands=tuple(dict.fromkeys(line for text in declined for line in text.splitlines())),
        hand_overs=tuple(line for agent in run.agents for line in agent.hand_overs),
        contributions=tuple(contributions(events, spend)),
        loops=tuple(event.detail for event in of_kind(after_last(events, Started), Looped)),
        notes=tuple(run.notes),
        undelivered=tuple(
            UndeliveredMessage(each.agent_id, each.text) for each in undelivered_messages(events)
        ),
        raised=tuple(
            RaisedTask(each.id, each.task.type, each.task.title) for each in store.raised_in(run.id)
        ),
        spend=spend,
    )
    return replace(evidence, flags=tuple(dict.fromkeys(_flags(evidence, tests))))


def record_evidence(store: TaskStore, settings: Settings, evidence: Evidence) -> None:
    """Add it to the history, write `summary.md`, and give the task what a list of tasks shows of it."""
    evidence = msgspec.convert(_without_secrets(settings, msgspec.to_builtins(evidence)), Evidence)
    store.record(Summarized(evidence, task_id=evidence.task_id))
    entry = store[evidence.task_id]
    entry.flags, entry.size = evidence.flags, evidence.size
    entry.is_read = evidence.is_approved and not evidence.flags  # an approval may not have shown a flag
    write_summary(store.team, evidence)


def _flags(evidence: Evidence, tests: TestChanges) -> Iterator[str]:
    if not evidence.result.deliverable:
        return
    yield from (judgement.flag for judgement in evidence.judgements.values() if judgement.flag)
    if any(not finding.is_unknown for finding in tests.findings):
        yield "it made tests weaker"
    yield from (mark.flag for mark in evidence.marks)
    if evidence.files and not evidence.size and evidence.check_command is not None:
        yield "its files could not be listed"
    if evidence.declined_commands:
        yield "commands were declined"
    if evidence.loops:
        yield "an agent was stopped in a loop"
    if evidence.undelivered:
        yield "a message was never delivered"


def _without_secrets(settings: Settings, value: Any) -> Any:
    """Hide credentials in every string of the value, so that a new field cannot leak one."""
    if isinstance(value, dict):
        return {key: _without_secrets(settings, each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_without_secrets(settings, each) for each in value]
    return hide_secrets(settings, valid_text(value)) if isinstance(value, str) else value
