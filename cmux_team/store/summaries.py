"""Each task's summary, which is made from its evidence, and the output files that agents write."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from cmux_team.model.agent_output import AgentReport, demote_headings, read_report, read_short_summary
from cmux_team.model.events import Started, Summarized
from cmux_team.model.evidence import Contribution, Evidence, ImportedSummary
from cmux_team.model.task import IN_PARTS, TaskEntry
from cmux_team.model.text import list_some, one_line
from cmux_team.store.files import atomic_write
from cmux_team.store.history import History
from cmux_team.store.team import Team

LISTED_FILES = 200
LISTED_TESTS = 20
MAX_SHOWN_OUTPUT = 1024 * 1024  # characters
MAX_OUTPUT = 32 * 1024 * 1024  # the outcome of a longer one is unknown


class Summary(NamedTuple):
    """What became of a task, as text. Every field is empty if nothing has yet."""

    heading: str = ""
    body: str = ""  # in Markdown
    lead_summary: str = ""  # what its lead says that it did, in a few lines
    evidence_lines: Sequence[str] = ()  # without the cost, and without those that say "none"

    @property
    def text(self) -> str:
        """All of `summary.md`."""
        return f"# {self.heading}\n\n{self.body}" if self.heading else self.body


def summary_file(team: Team, task_id: str) -> Path:
    return team.output(task_id) / "summary.md"


def read_evidence(team: Team, task_id: str) -> Evidence | ImportedSummary | None:
    """The evidence of the task's last run. None if the task has not run, or is running again."""
    events = History(team).events(task_id, kinds=(Started, Summarized))
    return events[-1].evidence if events and isinstance(events[-1], Summarized) else None


def read_summary(team: Team, entry: TaskEntry) -> Summary:
    """The summary of the task's last run. A task that has not run, or runs again, has only its journal."""
    if evidence := read_evidence(team, entry.id):
        return summarize(evidence)
    return Summary(f"{entry.id}: {entry.task.title}", f"{entry.journal}\n") if entry.journal else Summary()


def write_summary(team: Team, evidence: Evidence) -> None:
    atomic_write(summary_file(team, evidence.task_id), summarize(evidence).text, durable=False)


def summarize(evidence: Evidence | ImportedSummary) -> Summary:
    """Make a run's summary from its evidence. The lead's own words stand apart, in the last section."""
    if isinstance(evidence, ImportedSummary):
        return Summary("", evidence.text, evidence.lead_summary, evidence.evidence_lines)
    proofs = {each.text for each in evidence.judgements.values() if each.proof}  # They are under Evidence.
    sections = {
        "Result": "\n\n".join(_result_lines(evidence)),
        "Evidence": _bullets(list(_evidence_lines(evidence, is_short=False))),
        "Files changed": _bullets(evidence.files),
        "Ignored by git, so left out": _bullets(evidence.ignored_files),
        "Checks and reviews": _bullets([note for note in evidence.notes if note not in proofs]),
        "Messages never delivered": _bullets(
            [f"To {each.agent_id}: {one_line(each.text, 500)}" for each in evidence.undelivered]
        ),
        "Tasks raised": _bullets([f"{each.id} ({each.type}): {each.title}" for each in evidence.raised]),
    }
    sections[f"Report of the {evidence.lead}"] = demote_headings(evidence.report, sections)
    return Summary(
        f"{evidence.task_id}: {evidence.title}",
        "\n\n".join(f"## {heading}\n\n{text}" for heading, text in sections.items() if text) + "\n",
        read_short_summary(evidence.report),
        list(_evidence_lines(evidence, is_short=True)),
    )


def _result_lines(evidence: Evidence) -> Iterator[str]:
    yield evidence.result.journal
    if (work := evidence.result.deliverable) and work.sha:
        yield f"Commit: {work.sha}"
        if "check" in evidence.judgements:
            yield f"Check: `{evidence.check_command}` passed."
        elif evidence.check_command == "":
            yield "Unchecked: no `check` runs."
    if evidence.flags:
        yield f"Worth a second look: {'; '.join(evidence.flags)}."


def _evidence_lines(evidence: Evidence, *, is_short: bool) -> Iterator[str]:
    if evidence.result.deliverable == IN_PARTS:
        yield "Each part has passed the gates by itself, and has a summary of its own."
        return
    if evidence.outcome or evidence.contributions:  # A revert or a merge may have had no lead.
        yield f"Outcome: {evidence.outcome or 'none stated'}"
    yield from _gate_lines(evidence)
    tests = {
        "added": evidence.tests_added,
        "changed": evidence.tests_changed,
        "removed": evidence.tests_removed,
    }
    for what, names in tests.items():
        if names:
            yield f"Tests {what}: {len(names)} ({list_some(names, LISTED_TESTS)})"
        elif not is_short:
            yield f"Tests {what}: none"
    declined = [f"`{one_line(command, 200)}`" for command in evidence.declined_commands]
    if declined or not is_short:
        yield f"Commands declined: {list_some(declined, LISTED_TESTS) or 'none'}"
    yield f"Attempts: {evidence.attempts} of {evidence.max_attempts}"
    if not is_short:
        spend = evidence.spend
        yield (
            f"Cost: {spend.describe()}, at list prices." if spend.requests else "Cost: no request was traced."
        )
    yield from evidence.hand_overs
    if len(evidence.contributions) > 1:
        yield from map(_describe_contribution, evidence.contributions)
    yield from evidence.loops


def _describe_contribution(each: Contribution) -> str:
    first, last = each.first_attempt, each.last_attempt
    attempts = f"Attempt {first}" if first == last else f"Attempts {first} to {last}"
    cost = each.spend.describe() if each.spend.requests else "no request was traced"
    return f"{attempts}, by `{each.profile}`{f' ({each.model})' if each.model else ''}: {cost}."


def _gate_lines(evidence: Evidence) -> Iterator[str]:
    """What the gates found. One that passed the work and has nothing to tell gets no line."""
    for name, judgement in evidence.judgements.items():
        if name != "approval" and judgement.text:
            # A line about proof begins with its level, so it needs no other label.
            yield judgement.text if judgement.proof else f"Gate {name}: {judgement.text}"
    if evidence.is_approved:
        yield "Gate approval: Approved by a person."
    if evidence.result.failed:
        yield f"Not passed: {evidence.result.journal.splitlines()[0]}"
    if reasons := [f"{reason} ({count})" for reason, count in Counter(evidence.sent_back_for).items()]:
        yield f"Sent back for: {', '.join(reasons)}"


def _bullets(items: Sequence[str]) -> str:
    more = [f"and {len(items) - LISTED_FILES} more"] if len(items) > LISTED_FILES else []
    return "\n".join("- " + item.replace("\n", "\n  ") for item in [*items[:LISTED_FILES], *more])


def read_output(path: Path, limit: int = MAX_SHOWN_OUTPUT) -> str:
    """What an agent wrote, to be shown. It is empty if there is no such file."""
    return _cut(_read(path, limit + 1), limit, path)


def read_agent_report(path: Path) -> AgentReport:
    """Read an agent's output.

    The outcome and verdict come from the whole file, but only its start is kept.
    """
    whole = _read(path, MAX_OUTPUT + 1)
    shown = _cut(whole, MAX_SHOWN_OUTPUT, path)
    if len(whole) > MAX_OUTPUT:
        return AgentReport(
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
