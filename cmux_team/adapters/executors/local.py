"""Runs jobs on this machine, in a small pool of checkouts that keep what `setup` made."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path

from cmux_team.adapters.environment import environment_folder, process_tag
from cmux_team.adapters.executors.steps import MAX_REPORT_BYTES, run_steps
from cmux_team.adapters.shell import run_command
from cmux_team.adapters.workspace import untracked
from cmux_team.adapters.workspace.checkout import PrivateCheckout
from cmux_team.adapters.workspace.status import read_status
from cmux_team.adapters.workspace.worktree import delete
from cmux_team.model.job import CommandResult, Job, JobResult, Step
from cmux_team.model.settings import Settings
from cmux_team.model.text import valid_text
from cmux_team.store.files import atomic_write, file_signature
from cmux_team.store.live import LiveTeam
from cmux_team.store.runs import worktrees_folder
from cmux_team.store.team import Team
from cmux_team.system import process_tree
from cmux_team.system.waiting import in_thread


def pool_folder(team: Team, settings: Settings) -> Path:
    return worktrees_folder(team, settings) / ".checks"


def stop_leftover_jobs(team: Team) -> None:
    """A killed manager's commands would go on writing to checkouts that the next manager uses."""
    process_tree.kill_tagged(process_tag(team, "(checks)"))


class LocalExecutor:
    def __init__(self, live: LiveTeam) -> None:
        self._live = live
        self._busy: set[int] = set()
        self._last_task: dict[int, str] = {}  # by checkout

    async def run(self, job: Job) -> JobResult:
        async with self._lease(job.run.id) as number:
            is_same_task = self._last_task.get(number) == job.run.id
            self._last_task[number] = job.run.id
            return await _JobInCheckout(self._live, job, number).run(keep_build_caches=is_same_task)

    @asynccontextmanager
    async def _lease(self, task_id: str) -> AsyncIterator[int]:
        """No more jobs run at once than there are slots, whoever asks for them."""
        await self._live.changes.wait_for(lambda: len(self._busy) < self._live.settings.max_conductors)
        used_before = [number for number, task in self._last_task.items() if task == task_id]
        number = next(
            free for numbers in (used_before, count(1)) for free in numbers if free not in self._busy
        )
        self._busy.add(number)
        try:
            yield number
        finally:
            self._busy.remove(number)
            self._live.changes.notify_all()


@dataclass
class _SetupRecord:
    """What `setup` last did in a checkout."""

    commit: str
    command: str | None
    copies: dict[str, str]  # each copied file's signature in the user's checkout
    outputs: list[str]


class _JobInCheckout:
    def __init__(self, live: LiveTeam, job: Job, number: int) -> None:
        self._live, self._job, self._settings = live, job, live.settings
        self._checkout = PrivateCheckout(live.team, pool_folder(live.team, live.settings) / str(number))
        self._record_file = self._checkout.git_folder.with_suffix(".json")
        self._tag = process_tag(live.team, "(checks)", str(number))

    async def run(self, *, keep_build_caches: bool) -> JobResult:
        record = await self._prepare(keep_build_caches)
        is_set_up = self._record_file.exists()
        if not is_set_up:
            if self._settings.setup:
                setup = await self._run_command(Step("setup", self._settings.setup))
                if setup.failure:
                    return JobResult((setup,))
            await self._record_setup(record)
        commands = await run_steps(self._run_command, self._job.steps, self._settings.check_retries)
        return await self._collect(JobResult(commands, is_set_up and bool(self._settings.setup)))

    @in_thread
    def _prepare(self, keep_build_caches: bool) -> _SetupRecord:
        """Check the commit out, and delete all else. If `setup`'s files may stay, so does its record."""
        team, checkout = self._live.team, self._checkout
        copies = untracked.files_to_copy(team, self._settings.copy)
        signatures = {name: file_signature(team.repository / name) for name in copies}
        wanted = _SetupRecord(self._job.commit, self._settings.setup, signatures, outputs=[])
        if self._job.repeat_setup:  # what made one checkout's setup out of date is true of the others too
            for path in checkout.path.parent.glob("*.json"):
                path.unlink(missing_ok=True)
        is_reused = checkout.switch(self._job.run, self._job.commit)
        if is_reused and (last := self._read_record()) and self._is_current(last, wanted):
            self._delete_untracked(keep=last.outputs, keep_build_caches=keep_build_caches)
        else:
            self._record_file.unlink(missing_ok=True)
            self._delete_untracked(keep=[], keep_build_caches=False)
            delete(environment_folder(checkout.path))
            untracked.copy_files(team, copies, checkout.path)
        return wanted

    def _read_record(self) -> _SetupRecord | None:
        try:
            return _SetupRecord(**json.loads(self._record_file.read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            return None  # it only saves time

    def _is_current(self, last: _SetupRecord, wanted: _SetupRecord) -> bool:
        if (last.command, last.copies) != (wanted.command, wanted.copies):
            return False
        git = self._checkout.git(self._job.run)
        return not (
            last.command and untracked.setup_inputs_differ(git, last.commit, wanted.commit, self._settings)
        )

    def _delete_untracked(self, *, keep: list[str], keep_build_caches: bool) -> None:
        for name in untracked.list_all_untracked(self._checkout.git(self._job.run)):
            path = self._checkout.path / name
            is_build_cache = (
                keep_build_caches and name.endswith("/") and (path / untracked.CACHE_TAG).exists()
            )
            if not is_build_cache and not untracked.overlaps(name, keep):
                delete(path)

    @in_thread
    def _record_setup(self, record: _SetupRecord) -> None:
        if record.command:
            self._checkout.switch(self._job.run, self._job.commit)  # undo its edits to tracked files
        made = untracked.list_all_untracked(self._checkout.git(self._job.run))
        # Python can take a stale compiled file for a source that changed within the same second.
        record.outputs = [name for name in made if not name.endswith("__pycache__/")]
        atomic_write(self._record_file, json.dumps(asdict(record)), durable=False)

    async def _run_command(self, step: Step) -> CommandResult:
        return await run_command(self._live, self._job.run, step, folder=self._checkout.path, tag=self._tag)

    @in_thread
    def _collect(self, result: JobResult) -> JobResult:
        """Add the test reports, and any changes to tracked files."""
        git, commit = self._checkout.git(self._job.run), self._job.commit
        result = self._add_reports(result)
        rewritten = [] if result.failed else git.paths("diff", "--name-only", commit)
        false_edits = read_status(git).false_edits if rewritten else []
        rewritten = [name for name in rewritten if name not in false_edits]
        if not rewritten:
            return result
        not_edited = [f":(exclude,literal){name}" for name in false_edits]
        patch = result.commands[-1].log.with_suffix(".patch")
        git("diff-index", "--patch", "--binary", f"--output={patch}", commit, "--", ".", *not_edited)
        return result._replace(rewritten=tuple(map(valid_text, rewritten)), patch=patch)

    def _add_reports(self, result: JobResult) -> JobResult:
        if not self._settings.check_report:
            return result
        git, globs = self._checkout.git(self._job.run), (self._settings.check_report,)
        paths = [self._checkout.path / name for name in untracked.untracked_matching(git, globs)]
        files = [path for path in paths if path.is_file()]
        oversized = next(
            (valid_text(path.name) for path in files if path.stat().st_size > MAX_REPORT_BYTES), ""
        )
        reports = () if oversized else tuple(path.read_bytes() for path in files)
        for path in files:  # in a folder that `setup` made, it could be taken for the next check's
            path.unlink()
        return result._replace(reports=reports, oversized_report=oversized)
