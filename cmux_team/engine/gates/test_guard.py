"""`guard_tests`: work that makes the tests weaker goes back once. If the lead keeps it so, a person decides.

One gate reads the diff, before the check. The other compares the tests that really ran with the base's.
"""

from collections.abc import Sequence

from anyio import to_thread

from cmux_team.engine.gates.gate import Gate, TaskView
from cmux_team.engine.ports import Repository
from cmux_team.errors import TeamError
from cmux_team.model.agent_output import read_section
from cmux_team.model.candidate import Candidate, GateResult, Pass, Rework, ReworkReason
from cmux_team.model.change import FileChange, Finding, TestChanges
from cmux_team.model.run import Phase, Run
from cmux_team.model.settings import Settings
from cmux_team.model.text import one_line

LISTED = 20


class TestGuardGate(Gate):
    name = "test guard"
    phase = Phase.COMMITTING

    def key(self, candidate: Candidate) -> str | None:
        return candidate.change_id if self.task.live.settings.guard_tests and candidate.files else None

    async def evaluate(self, candidate: Candidate) -> GateResult:
        changes = await read_test_changes(self.task.live.settings, self.task.repository, self.task.run)
        return _judge(self.task, changes.findings)


class TestReportGate(Gate):
    name = "test report"
    phase = Phase.CHECKING

    def key(self, candidate: Candidate) -> str | None:
        settings = self.task.live.settings
        applies = settings.guard_tests and settings.check and settings.check_report and candidate.files
        return candidate.change_id if applies else None

    async def evaluate(self, candidate: Candidate) -> GateResult:
        task = self.task
        before = await task.checks.reports(task.run, candidate.base, "base-check")
        if not before:
            return Pass(f'The check writes no file that matches "check_report" on {task.run.base}.')
        after = await task.checks.reports(task.run, candidate.head, "check")
        changes = await read_test_changes(task.live.settings, task.repository, task.run)
        try:
            findings = await to_thread.run_sync(_compare_reports, before, after, changes)
        except TeamError as error:
            findings = [Finding("", 0, "", f"The test report cannot be compared with the base's. {error}")]
        return _judge(task, findings)


async def read_test_changes(settings: Settings, repository: Repository, run: Run) -> TestChanges:
    """Of the run's latest candidate."""
    if not (candidate := run.candidate):
        return TestChanges()
    check = "\n".join(filter(None, (settings.check, run.task.accept)))
    paths = await to_thread.run_sync(_test_paths, candidate.files, check)
    if not paths:
        return TestChanges()
    old = await repository.read_files(candidate.base, paths)
    new = await repository.read_files(candidate.head, paths)
    changes = [FileChange(path, old.get(path), new.get(path)) for path in paths]
    return await to_thread.run_sync(_compare_tests, changes, check)


def _judge(task: TaskView, findings: Sequence[Finding]) -> GateResult:
    if not findings:
        return Pass()
    lines = [f"- {_place(finding)}{finding.message}" for finding in findings[:LISTED]]
    if len(findings) > LISTED:
        lines.append(f"- and {len(findings) - LISTED} more")
    evidence = "\n".join(lines)
    if ReworkReason.WEAKER_TESTS not in task.run.rework_reasons:
        return Rework(ReworkReason.WEAKER_TESTS, "it makes the tests weaker", evidence, costs_attempt=False)
    reason = one_line(read_section(task.agents.output_of(task.run.lead_id), "Test changes"), 1000)
    why = f"Its lead's reason: {reason}" if reason else "Its lead gave no reason."
    concern = f"It makes the tests weaker.\n{evidence}\n{why}"
    return Pass(concern, flag="it made tests weaker", concern=concern)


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
