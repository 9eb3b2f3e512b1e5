"""After a landing: do the task's new tests fail without its other changes? If not, they may test nothing.

The answer goes into the summary. It never holds anything up, so a kill may lose it.
"""

from functools import partial

from anyio import to_thread

from cmux_team.engine.gates.gate import Policy
from cmux_team.engine.gates.test_guard import read_test_changes
from cmux_team.engine.running_task import RunningTask
from cmux_team.model.candidate import TooLargeToRead
from cmux_team.model.events import Summarized
from cmux_team.model.text import list_some
from cmux_team.store.files import atomic_write
from cmux_team.store.runs import remove_run_folder
from cmux_team.store.summaries import read_summary, summary_file, with_evidence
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
        await task.live.edit_tasks(partial(_record, run.id, new, passing))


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


def _record(task_id: str, new: list[str], passing: list[str], store: TaskStore) -> None:
    line = f"New tests that fail without the task's other changes: {len(new) - len(passing)} of {len(new)}."
    line += f" These pass: {list_some(passing, 20)}" if passing else ""
    summary = with_evidence(read_summary(store.team, store[task_id]), line)
    store.record(Summarized(summary, task_id=task_id))
    atomic_write(summary_file(store.team, task_id), summary, durable=False)
    if passing == new:
        store[task_id].flags += (FLAG,)
