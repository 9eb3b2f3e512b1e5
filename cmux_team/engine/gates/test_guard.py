"""`guard_tests`: work that makes the tests weaker goes back once. If the lead keeps it so, a person decides.

One gate reads the diff, before the check. The other compares the tests that really ran with the base's.
"""

from collections.abc import Sequence

from anyio import to_thread

from cmux_team.engine.gates.gate import Facts, Gate, Policy
from cmux_team.engine.ports import Commits
from cmux_team.errors import TeamError
from cmux_team.model.agent_output import read_section
from cmux_team.model.candidate import Candidate, GateResult, Objection, Pass, ReworkReason, Unknown
from cmux_team.model.change import FileChange, Finding, TestChanges
from cmux_team.model.run import Phase
from cmux_team.model.text import one_line

LISTED = 20
NOT_COMPARED = "its tests could not be compared"


def _diff_key(candidate: Candidate, policy: Policy) -> str | None:
    applies = policy.guard_tests and candidate.own_files
    return f"{candidate.change_id} {policy.check} {policy.accept}" if applies else None


async def _judge_diff(candidate: Candidate, policy: Policy, facts: Facts) -> GateResult:
    return _judge((await read_test_changes(candidate, policy, facts.commits)).findings, facts)


def _report_key(candidate: Candidate, policy: Policy) -> str | None:
    key = _diff_key(candidate, policy)
    return f"{key} {policy.check_report}" if key and policy.check and policy.check_report else None


async def _judge_reports(candidate: Candidate, policy: Policy, facts: Facts) -> GateResult:
    if not (before := await facts.test_reports(candidate.baseline, "base-check")):
        cause = f'on {policy.base}, the check fails or writes no file that matches "check_report"'
        return Unknown(f"It is not known whether every test still runs: {cause}.", NOT_COMPARED)
    after = await facts.test_reports(candidate.head, "check")
    changes = await read_test_changes(candidate, policy, facts.commits)
    try:
        return _judge(await to_thread.run_sync(_compare_reports, before, after, changes), facts)
    except TeamError as error:
        return Unknown(f"The test report cannot be compared with the base's. {error}", NOT_COMPARED)


async def read_test_changes(candidate: Candidate, policy: Policy, commits: Commits) -> TestChanges:
    """What the task's own lines do to the tests."""
    check = "\n".join(filter(None, (policy.check, policy.accept)))
    paths = await to_thread.run_sync(_test_paths, candidate.own_files, check)
    if not paths:
        return TestChanges()
    old = await commits.read_files(candidate.baseline, paths)
    new = await commits.read_files(candidate.head, paths)
    changes = [FileChange(path, old.get(path), new.get(path)) for path in paths]
    return await to_thread.run_sync(_compare_tests, changes, check)


def _judge(findings: Sequence[Finding], facts: Facts) -> GateResult:
    if not findings:
        return Pass()
    lines = [f"- {_place(finding)}{finding.message}" for finding in findings[:LISTED]]
    if len(findings) > LISTED:
        lines.append(f"- and {len(findings) - LISTED} more")
    evidence = "\n".join(lines)
    reason = one_line(read_section(facts.lead_report(), "Test changes"), 1000)
    why = f"Its lead's reason: {reason}" if reason else "Its lead gave no reason."
    return Objection(
        ReworkReason.WEAKER_TESTS,
        "it makes the tests weaker",
        evidence,
        concern=f"It makes the tests weaker.\n{evidence}\n{why}",
        flag="it made tests weaker",
    )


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


def _compare_reports(before: list[bytes], after: list[bytes], changes: TestChanges) -> list[Finding]:
    from cmux_team.analysis.junit import compare_reports, read_report

    return compare_reports(read_report(before), read_report(after), changes)


TEST_GUARD = Gate("test guard", Phase.COMMITTING, _diff_key, _judge_diff)
TEST_REPORT = Gate("test report", Phase.CHECKING, _report_key, _judge_reports)
