"""After a landing: do the task's new tests fail without its other changes? If not, they may test nothing.

The answer is added to the evidence. It never holds anything up, so a kill may lose it.
"""

from functools import partial

from anyio import to_thread
from msgspec.structs import replace

from cmux_team.engine.evidence import record_evidence
from cmux_team.engine.gates.gate import Policy
from cmux_team.engine.gates.test_guard import read_test_changes
from cmux_team.engine.running_task import RunningTask
from cmux_team.model.candidate import TooLargeToRead
from cmux_team.model.evidence import Evidence
from cmux_team.model.settings import Settings
from cmux_team.store.runs import remove_run_folder
from cmux_team.store.summaries import read_evidence
from cmux_team.store.task_store import TaskStore

FLAG = "its new tests pass without its change"


async def try_new_tests_without_change(task: RunningTask) -> None:
    run, settings = task.run, task.live.settings
    is_delivered = run.result and run.result.deliverable and run.result.deliverable.sha
    if run.premade or not (
        is_delivered and run.candidate and settings.check_command and settings.check_report
    ):
        return
    candidate = run.candidate
    changes = await read_test_changes(candidate, Policy.of(settings, run), task.repository)
    test_files = {name.partition("::")[0] for name in (*changes.added, *changes.changed)}
    has_inline_tests = any(name.endswith(".rs") and "tests/" not in name for name in test_files)
    if not changes.added or has_inline_tests or test_files.issuperset(candidate.files):
        return  # no new test, or no change that can be taken away from it
    try:
        tests_only = await task.repository.commit_part(run, candidate, test_files)
        reports = [
            await task.checks.reports(run, candidate.base, "base-check"),
            await task.checks.reports(run, candidate.head, "check"),
            await task.checks.reports_even_if_failing(run, tests_only, "new-tests"),
        ]
    except TooLargeToRead:
        return
    finally:
        await task.live.write(remove_run_folder, task.live.team, run.id)  # a running command is shown there
    new, passing = await to_thread.run_sync(partial(_compare, *reports))
    if new:
        await task.live.edit_tasks(partial(_record, run.id, settings, new, passing))


def _compare(base: list[bytes], whole: list[bytes], tests_only: list[bytes]) -> tuple[list[str], list[str]]:
    """The new tests, and those of them that pass without the change. One that cannot load does not pass."""
    from cmux_team.analysis.junit import TestStatus, read_report

    before, without_change = read_report(base), read_report(tests_only)
    new = [
        name
        for name, status in read_report(whole).items()
        if name not in before and status is TestStatus.PASSED
    ]
    return new, [name for name in new if without_change.get(name) is TestStatus.PASSED]


def _record(task_id: str, settings: Settings, new: list[str], passing: list[str], store: TaskStore) -> None:
    if isinstance(evidence := read_evidence(store.team, task_id), Evidence):
        flags = (*evidence.flags, FLAG) if passing == new else evidence.flags
        tried = replace(evidence, new_tests_tried=tuple(new), new_tests_passing=tuple(passing), flags=flags)
        record_evidence(store, settings, tried)
