"""`guard_tests`: work that makes the tests weaker goes back once. If the lead keeps it so, a person decides.

One gate reads the diff, before the check. The other compares the tests that really ran with the base's.
"""

from collections.abc import Sequence

from anyio import to_thread

from cmux_team.engine.gates.gate import Facts, Gate, Policy
from cmux_team.engine.ports import Commits
from cmux_team.errors import TeamError
from cmux_team.model.agent_output import read_section
from cmux_team.model.candidate import (
    Candidate,
    GateResult,
    Objection,
    Pass,
    ReworkReason,
    TooLargeToRead,
    Unknown,
)
from cmux_team.model.change import FileChange, Finding, TestChanges, TestStatus
from cmux_team.model.run import Phase
from cmux_team.model.text import one_line

LISTED = 20
NOT_COMPARED = "its tests could not be compared"


def _diff_key(candidate: Candidate, policy: Policy) -> str | None:
    applies = policy.guard_tests and candidate.own_files
    return f"{candidate.change_id} {policy.check} {policy.accept}" if applies else None


async def _judge_diff(candidate: Candidate, policy: Policy, facts: Facts) -> GateResult:
    try:
        return _judge((await read_test_changes(candidate, policy, facts.commits)).findings, facts)
    except TooLargeToRead as error:
        return _unknown(str(error))


def _report_key(candidate: Candidate, policy: Policy) -> str | None:
    key = _diff_key(candidate, policy)
    return f"{key} {policy.check_report}" if key and policy.check and policy.check_report else None


async def _judge_reports(candidate: Candidate, policy: Policy, facts: Facts) -> GateResult:
    # The baseline of premade work may be what its lead had to mend, so each of its sides is asked.
    premade, before = candidate.premade, []
    try:
        for commit in (premade.base, candidate.base, premade.head) if premade else (candidate.base,):
            before.append(await facts.test_reports(commit, "base-check"))
            if not before[-1]:
                place = policy.base if commit == candidate.base else f"commit {commit[:9]}"
                return _unknown(f'On {place}, the check fails or writes no file that matches "check_report".')
        after = await facts.test_reports(candidate.head, "check")
        changes = await read_test_changes(candidate, policy, facts.commits)
    except TooLargeToRead as error:
        return _unknown(str(error))
    try:
        return _judge(await to_thread.run_sync(_compare_reports, before, after, changes), facts)
    except TeamError as error:
        return _unknown(str(error))


async def read_test_changes(candidate: Candidate, policy: Policy, commits: Commits) -> TestChanges:
    """What the task's own lines do to the tests. Raises `TooLargeToRead`."""
    check = "\n".join(filter(None, (policy.check, policy.accept)))
    paths = await to_thread.run_sync(_test_paths, candidate.own_files, check)
    if not paths:
        return TestChanges()
    old = await commits.read_files(candidate.baseline, paths)
    new = await commits.read_files(candidate.head, paths)
    changes = [FileChange(path, old.get(path), new.get(path)) for path in paths]
    return await to_thread.run_sync(_compare_tests, changes, check)


async def read_statuses(names: Sequence[str], reports: Sequence[bytes]) -> dict[str, TestStatus]:
    """How each of these tests fared, as far as the reports say."""

    def read() -> dict[str, TestStatus]:
        from cmux_team.analysis.junit import read_report, statuses_of  # it takes time and memory

        try:
            return statuses_of(names, read_report(reports))
        except TeamError:  # a check that fails may leave half a report. The exit code still counts
            return {}

    return await to_thread.run_sync(read) if names and reports else {}


def _judge(findings: Sequence[Finding], facts: Facts) -> GateResult:
    if not findings:
        return Pass()
    lines = [f"- {_place(finding)}{finding.message}" for finding in findings[:LISTED]]
    if len(findings) > LISTED:
        lines.append(f"- and {len(findings) - LISTED} more")
    evidence = "\n".join(lines)
    if all(finding.is_unknown for finding in findings):
        return _unknown(evidence)
    reason = one_line(read_section(facts.lead_report(), "Test changes"), 1000)
    why = f"Its lead's reason: {reason}" if reason else "Its lead gave no reason."
    return Objection(
        ReworkReason.WEAKER_TESTS,
        "it makes the tests weaker",
        evidence,
        concern=f"It makes the tests weaker.\n{evidence}\n{why}",
        flag="it made tests weaker",
    )


def _unknown(cause: str) -> Unknown:
    return Unknown(f"It is not known whether every test still runs.\n{cause}", NOT_COMPARED)


def _place(finding: Finding) -> str:
    if not finding.path:
        return ""
    return f"{finding.path}:{finding.line}: " if finding.line else f"{finding.path}: "


# These run in a worker thread, and import the parsers there: that takes time and memory.


def _test_paths(paths: Sequence[str], check: str) -> list[str]:
    from cmux_team.analysis.tests.compare import concerns_tests

    return [path for path in paths if concerns_tests(path, check=check)]


def _compare_tests(changes: list[FileChange], check: str) -> TestChanges:
    from cmux_team.analysis.tests.compare import compare_tests

    return compare_tests(changes, check=check)


def _compare_reports(before: list[list[bytes]], after: list[bytes], changes: TestChanges) -> list[Finding]:
    """`before` has the reports of the base, or those of an ancestor and of the two sides that merge."""
    from cmux_team.analysis.junit import compare_reports, merge_reports, read_report

    sides = [read_report(each) for each in before]
    return compare_reports(merge_reports(*sides) if len(sides) > 1 else sides[0], read_report(after), changes)


TEST_GUARD = Gate("test guard", Phase.COMMITTING, _diff_key, _judge_diff)
TEST_REPORT = Gate("test report", Phase.CHECKING, _report_key, _judge_reports)
