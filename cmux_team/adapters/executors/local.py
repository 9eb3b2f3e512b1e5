"""Runs jobs on this machine, in a small pool of checkouts.

`setup` runs for every job. A checkout keeps what `setup` installed, so that it is quick the next time, and
loses what it built, which belongs to another tree.
"""

import json
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import asdict, dataclass, field
from itertools import count
from pathlib import Path
from tempfile import mkdtemp

import anyio
from anyio import to_thread

from cmux_team.adapters.concurrency import concurrency
from cmux_team.adapters.environment import BUILD_FOLDER, environment_folder, process_tag
from cmux_team.adapters.shell import MAX_REPORT_BYTES, run_command, run_steps, run_teardown
from cmux_team.adapters.workspace import untracked
from cmux_team.adapters.workspace.checkout import (
    PrivateCheckout,
    link_siblings,
    mirror_surroundings,
    pool_folder,
)
from cmux_team.adapters.workspace.status import read_status
from cmux_team.adapters.workspace.worktree import delete
from cmux_team.model.job import CheckoutFault, CommandResult, Job, JobResult, Step
from cmux_team.model.run import Run
from cmux_team.model.text import valid_text
from cmux_team.store.files import atomic_write, file_signature, read_or_none, write_record
from cmux_team.store.live import LiveTeam
from cmux_team.store.team import Team
from cmux_team.system import process_tree
from cmux_team.system.waiting import in_thread

TEARDOWN_GRACE_SECONDS = 30.0  # how long a cancelled job waits for its `teardown`


def stop_leftover_jobs(team: Team) -> None:
    """A killed manager's commands would go on writing to checkouts that the next manager uses."""
    process_tree.kill_tagged(process_tag(team, "(checks)"))


async def tear_down_pool(live: LiveTeam) -> None:
    """Run each `teardown` that a killed manager still owed. Call it before the pool is deleted."""
    for path in pool_folder(live.team, live.settings).glob("*.teardown"):
        await _Checkout(live, path.with_suffix("")).tear_down()


class LocalExecutor:
    def __init__(self, live: LiveTeam) -> None:
        self._live = live
        # A checkout is known by its number.
        self._busy: set[int] = set()
        self._preparing: set[str] = set()  # These are tasks' ids.
        self._last_task: dict[int, str] = {}  # The checkout that was used longest ago comes first.

    async def prepare(self, run: Run, commit: str) -> None:
        live = self._live
        needed = min(live.settings.max_conductors, max(live.index.assigned_count, 1))
        unused = [number for number in range(1, needed + 1) if number not in self._last_task]
        free = [number for number in (*unused, *self._last_task) if number <= needed]
        free = [number for number in free if number not in self._busy]
        if not free or run.id in self._last_task.values():
            return
        self._preparing.add(run.id)
        with self._use(free[0], run) as checkout:
            try:
                if not await checkout.is_set_up_for(job := Job(run, commit, ())):
                    await checkout.run_in_turn(job)
            finally:
                self._preparing.remove(run.id)

    async def run(self, job: Job) -> JobResult:
        async with self._lease(job.run) as checkout:
            result = await checkout.run_in_turn(job)
            if result.failed and job.find_cause:
                return await self._find_cause(job, checkout, result)
            return result

    async def _find_cause(self, job: Job, checkout: "_Checkout", result: JobResult) -> JobResult:
        """Find out whether the job failed because of what the checkout kept, or because of where it is."""
        if checkout.has_kept_files:
            checkout.forget_setup()
            if not (result := await checkout.run_in_turn(job)).failed:
                for number in self._last_task.keys() - self._busy:  # They are likely to have kept the same.
                    _Checkout(self._live, checkout.path.with_name(str(number))).forget_setup()
                return result._replace(checkout_fault=CheckoutFault.KEPT_FILES)
        if not await self._passes_in_users_surroundings(job):
            return result
        result = await checkout.run_in_turn(job)  # It may only be flaky.
        return result._replace(checkout_fault=CheckoutFault.PLACE) if result.failed else result

    async def _passes_in_users_surroundings(self, job: Job) -> bool:
        steps = tuple(step._replace(name="elsewhere") for step in job.steps)
        scratch = await to_thread.run_sync(lambda: Path(mkdtemp(prefix="cmux-team-")).resolve())
        try:
            path = await to_thread.run_sync(mirror_surroundings, self._live.team, scratch)
            return not (await _Checkout(self._live, path).run_in_turn(job._replace(steps=steps))).failed
        finally:
            with anyio.CancelScope(shield=True):
                await to_thread.run_sync(delete, scratch)

    @asynccontextmanager
    async def _lease(self, run: Run) -> AsyncIterator["_Checkout"]:
        """No more jobs run at once than there are slots. A task waits for a checkout that it is preparing."""
        live = self._live
        await live.changes.wait_for(
            lambda: len(self._busy) < live.settings.max_conductors and run.id not in self._preparing
        )
        own = [number for number, task in self._last_task.items() if task == run.id]
        number = next(free for numbers in (own, count(1)) for free in numbers if free not in self._busy)
        with self._use(number, run) as checkout:
            yield checkout

    @contextmanager
    def _use(self, number: int, run: Run) -> Iterator["_Checkout"]:
        path = pool_folder(self._live.team, self._live.settings) / str(number)
        is_same_task = self._last_task.pop(number, None) == run.id
        self._last_task[number] = run.id
        self._busy.add(number)
        try:
            yield _Checkout(self._live, path, keep_build_caches=is_same_task)
        finally:
            self._busy.remove(number)
            self._live.changes.notify_all()


@dataclass
class _SetupRecord:
    """What `setup` last did in a checkout."""

    commit: str
    command: str | None
    copies: dict[str, str]  # each copied file's signature in the user's checkout
    installed: list[str] = field(default_factory=list)  # These are kept for the next job.
    built: list[str] = field(default_factory=list)  # These are deleted, and `setup` has to make them again.


class _Checkout:
    def __init__(self, live: LiveTeam, path: Path, *, keep_build_caches: bool = False) -> None:
        self._live, self._settings, self.path = live, live.settings, path
        self._keep_build_caches = keep_build_caches
        self._checkout = PrivateCheckout(live.team, path)
        self._record_file = path.with_name(f"{path.name}.json")
        self._teardown_file = path.with_name(f"{path.name}.teardown")  # It holds the run that owes one.
        self._tag = process_tag(live.team, "(checks)", path.name)
        self.has_kept_files = False  # whether the latest job ran with files from an earlier one

    async def run_in_turn(self, job: Job) -> JobResult:
        may_fail = any(step.is_meant_to_fail for step in job.steps)
        return await concurrency(self._live).run(
            job.run, self._tag, lambda: self._run(job), is_check=bool(job.steps), may_fail=may_fail
        )

    @in_thread
    def is_set_up_for(self, job: Job) -> bool:
        return self._checkout.is_valid and self._current_record(job, self._wanted_record(job)) is not None

    def forget_setup(self) -> None:
        """Have the next job empty the checkout first."""
        self._record_file.unlink(missing_ok=True)

    async def tear_down(self) -> None:
        if run := read_or_none(self._teardown_file, Run):
            await run_teardown(self._live, run, folder=self.path, tag=self._tag)
            self._teardown_file.unlink()

    async def _run(self, job: Job) -> JobResult:
        try:
            setup = await self._set_up(job)
            if setup and setup.failure:
                return JobResult((setup,))
            commands = await run_steps(
                lambda step: self._run_command(job, step), job.steps, self._settings.check_retries
            )
            result = JobResult(commands, setup.seconds if setup else 0)
            if job.steps:
                result = await self._collect(job, result)
            await self.tear_down()
            return result
        finally:
            with anyio.move_on_after(TEARDOWN_GRACE_SECONDS, shield=True):
                await self.tear_down()

    async def _set_up(self, job: Job) -> CommandResult | None:
        await self.tear_down()
        record, last = await self._check_out(job)
        command = self._settings.setup
        setup = await self._run_command(job, Step("setup", command)) if command else None
        has_failed = bool(setup and setup.failure)
        # An installer that finds its folder in place may refuse to run, or skip its build.
        if last and self.has_kept_files and (has_failed or not await self._has_all(last.built)):
            return await self._set_up(job)  # There is no record now, so the checkout is emptied.
        if not has_failed:
            await self._record_setup(job, record)
        return setup

    @in_thread
    def _check_out(self, job: Job) -> tuple[_SetupRecord, _SetupRecord | None]:
        """Check the commit out, and delete what may not stay. Return the new record, and any that holds."""
        team, wanted = self._live.team, self._wanted_record(job)
        last = self._current_record(job, wanted) if self._checkout.switch(job.run, job.commit) else None
        git = self._checkout.git(job.run)  # Its sandbox names the git folder, which may be new.
        self.forget_setup()  # A `setup` that fails or is ended may leave half an installation.
        self.has_kept_files = False
        for name in untracked.list_all_untracked(git):
            if last and (name in last.installed or self._keeps_cache(name)):
                self.has_kept_files = True
            else:
                delete(self.path / name)
        if not last:
            delete(environment_folder(self.path))
            link_siblings(team, self._settings, git)
        elif self.has_kept_files:  # uv builds a project again only when this file is newer.
            for name in git.paths("ls-files", "--", "*pyproject.toml"):
                os.utime(self.path / name, follow_symlinks=False)
        untracked.copy_files(team, list(wanted.copies), self.path)
        if self._settings.teardown:
            write_record(self._teardown_file, job.run, durable=False)
        return wanted, last

    def _keeps_cache(self, name: str) -> bool:
        """A compiler's cache stays for one task. In our own build folder, only such caches do."""
        path = self.path / name
        if not (self._keep_build_caches and untracked.is_build_cache(path)):
            return False
        for output in path.glob("*/") if path.name == BUILD_FOLDER else ():
            if output.is_dir() and not untracked.is_build_cache(output):
                delete(output)
        return True

    def _wanted_record(self, job: Job) -> _SetupRecord:
        team = self._live.team
        copies = untracked.files_to_copy(team, self._settings.copy)
        signatures = {name: file_signature(team.repository / name) for name in copies}
        return _SetupRecord(job.commit, self._settings.setup, signatures)

    def _current_record(self, job: Job, wanted: _SetupRecord) -> _SetupRecord | None:
        """The checkout's record, unless something has changed that decides what is installed."""
        try:
            last = _SetupRecord(**json.loads(self._record_file.read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            return None  # The record only saves time.
        if (last.command, last.copies) != (wanted.command, wanted.copies):
            return None
        git = self._checkout.git(job.run)
        return None if untracked.setup_inputs_differ(git, last.commit, job.commit, self._settings) else last

    @in_thread
    def _has_all(self, names: list[str]) -> bool:
        return all(os.path.lexists(self.path / name) for name in names)

    @in_thread
    def _record_setup(self, job: Job, record: _SetupRecord) -> None:
        if record.command:
            self._checkout.switch(job.run, job.commit)  # This undoes its edits to tracked files.
        has_files = record.command or record.copies
        for name in untracked.list_all_untracked(self._checkout.git(job.run)) if has_files else ():
            if untracked.is_installed(self.path / name):
                record.installed.append(name)
            elif not untracked.is_cache(self.path / name):
                record.built.append(name)
        atomic_write(self._record_file, json.dumps(asdict(record)), durable=False)

    async def _run_command(self, job: Job, step: Step) -> CommandResult:
        return await run_command(self._live, job.run, step, folder=self.path, tag=self._tag)

    @in_thread
    def _collect(self, job: Job, result: JobResult) -> JobResult:
        """Add the test reports, and any changes to tracked files."""
        git = self._checkout.git(job.run)
        result = self._add_reports(job, result)
        rewritten = [] if result.failed else git.paths("diff", "--name-only", job.commit)
        false_edits = read_status(git).false_edits if rewritten else []
        rewritten = [name for name in rewritten if name not in false_edits]
        if not rewritten:
            return result
        not_edited = [f":(exclude,literal){name}" for name in false_edits]
        patch = result.commands[-1].log.with_suffix(".patch")
        git("diff-index", "--patch", "--binary", f"--output={patch}", job.commit, "--", ".", *not_edited)
        return result._replace(rewritten=tuple(map(valid_text, rewritten)), patch=patch)

    def _add_reports(self, job: Job, result: JobResult) -> JobResult:
        if not self._settings.check_report:
            return result
        git, globs = self._checkout.git(job.run), (self._settings.check_report,)
        paths = [self.path / name for name in untracked.untracked_matching(git, globs)]
        files = [path for path in paths if path.is_file()]
        oversized = next(
            (valid_text(path.name) for path in files if path.stat().st_size > MAX_REPORT_BYTES), ""
        )
        reports = () if oversized else tuple(path.read_bytes() for path in files)
        for path in files:  # In a folder that is kept, it could be taken for the next check's.
            path.unlink()
        return result._replace(reports=reports, oversized_report=oversized)
