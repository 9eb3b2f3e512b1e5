"""Finds out what the check can notice, by running it on commits on which it ought to fail.

It does so once for each part of the base. The proof gate has it do the same for each change.
"""

import socket
from collections.abc import Collection, Mapping

import anyio
from anyio import to_thread

from cmux_team.analysis.sources import ROOT, find_parts, part_of
from cmux_team.engine.check_runner import CheckRunner
from cmux_team.engine.gates.gate import Trial
from cmux_team.engine.ports import Executor, Repository
from cmux_team.errors import RETRYABLE_ERRORS
from cmux_team.model.candidate import Candidate
from cmux_team.model.job import Step
from cmux_team.model.run import Run
from cmux_team.model.task import Task
from cmux_team.model.text import list_some
from cmux_team.model.wait import AttentionKind, Wait
from cmux_team.store.check_cache import TriedParts, read_tried_parts, save_tried_parts
from cmux_team.store.live import LiveTeam
from cmux_team.store.runs import remove_run_folder, worktrees_folder
from cmux_team.store.services import base_branch

NO_TASK = "000"  # the id under which the base is tried, which names the folder of its logs
MAX_PARTS = 12  # each costs a run of the check. In a smaller part, each change still needs its own proof
MAX_FAILING_FILES = 500
# After this long, a task that waits for the trial of the base takes it over. `status` shows a task's
# commands, so a check that hangs is then seen.
TAKE_OVER_AFTER_SECONDS = 30.0


class Prover:
    def __init__(self, live: LiveTeam, checks: CheckRunner, repository: Repository) -> None:
        self._live, self._checks, self._repository = live, checks, repository
        self._tried = read_tried_parts(live.team)
        # Whatever kept the check from a part may have been cured since the last start.
        self._tried.is_tested = {part: tested or None for part, tested in self._tried.is_tested.items()}
        self._lock, self._background = anyio.Lock(), anyio.CancelScope()
        self._has_reopened = False

    # One change.

    async def try_failing(self, run: Run, candidate: Candidate, paths: Collection[str]) -> Trial:
        commit = await self._commit_failing(candidate.head, paths)
        return await self.try_check(run, commit)

    async def try_tests_alone(
        self, run: Run, candidate: Candidate, paths: Collection[str], texts: Mapping[str, str]
    ) -> Trial:
        commit = await self._repository.commit_part(candidate.baseline, candidate.head, paths, texts)
        return await self.try_check(run, commit)

    async def try_check(self, run: Run, commit: str) -> Trial:
        return await self._try(run, commit, self._live.settings.check_command)

    async def try_accept_on_base(self, run: Run, candidate: Candidate) -> Trial:
        return await self._try(run, candidate.baseline, run.task.accept)

    async def _try(self, run: Run, commit: str, command: str) -> Trial:
        if await self._checks.has_passed(commit, command):
            return Trial(has_failed=False)
        result = await self._checks.try_commit(run, commit, _step(command))
        return Trial(bool(result.failed), result.reports)

    async def _commit_failing(self, commit: str, paths: Collection[str]) -> str:
        nearest_the_top = sorted(paths, key=lambda path: path.count("/"))[:MAX_FAILING_FILES]
        return await self._repository.commit_failing(commit, nearest_the_top)

    # The parts of the base.

    async def try_base_forever(self, executor: Executor) -> None:
        """At the start, and whenever `setup` or `check` changes. What it leaves open, the next task does."""
        live = self._live
        while True:
            key, self._has_reopened = self._key(), False
            try:
                with anyio.CancelScope() as self._background:
                    base = await to_thread.run_sync(base_branch, live.team, live.settings) if key else ""
                    await self._try_green_base(run_without_task(live, base))
            except RETRYABLE_ERRORS as error:
                live.log("base_not_tried", reason=error)
            if key:
                await executor.delete_jobs(NO_TASK)  # Nobody will come back for a Job that is still pending.
            await to_thread.run_sync(remove_run_folder, live.team, NO_TASK)
            while key == self._key() and not self._has_reopened:
                await live.changes.next_change().wait()

    async def tested_parts(self, run: Run) -> dict[str, bool]:
        """By part: whether the check notices when it fails. It is empty while the base is red."""
        with anyio.move_on_after(TAKE_OVER_AFTER_SECONDS):
            async with self._lock:
                pass
        self._background.cancel()
        await self._try_green_base(run)
        return {part: tested for part, tested in self._tried.is_tested.items() if tested is not None}

    def reopen_parts(self, paths: Collection[str]) -> None:
        """These files have landed. A part among them that had no tests may have some now."""
        is_tested = self._tried.is_tested
        for part in {part_of(path, is_tested) for path in paths}:
            if is_tested.get(part) is False:
                is_tested[part], self._has_reopened = None, True

    async def try_parts(self, run: Run, commit: str) -> dict[str, bool | None]:
        """Try each part that is still open. The check has to pass on the commit as it is."""
        settings, parts = self._live.settings, await self._parts_of(commit)
        known = self._tried.is_tested if self._tried.key == self._key() else {}
        tried = self._tried = TriedParts(self._key(), {part: known.get(part) for part in parts})
        for part in [part for part in parts if tried.is_tested[part] is None]:
            failing = await self._commit_failing(commit, parts[part])
            result = await self._checks.try_commit(run, failing, _step(settings.check_command))
            tried.is_tested[part] = bool(result.failed)
        self._save()
        return tried.is_tested

    def describe_untested(self) -> str:
        """Which parts the check does not test, the likely cause and the remedy. Empty if it tests all."""
        settings, is_tested = self._live.settings, self._tried.is_tested
        if not (parts := [part for part, tested in is_tested.items() if tested is False]):
            return ""
        places = list_some([describe_part(part) for part in parts])
        if str(self._live.team.repository) in f"{settings.setup} {settings.check}":
            cause = '"setup" or "check" names your own checkout, so it tests that. Use a relative path.'
        elif any(is_tested.values()):
            cause = 'It runs no test that loads those files. Make "check" run their tests too.'
        else:
            cause = (
                "Either it runs no test that loads them, or it loads another copy, such as an installed "
                'one or a committed build. Fix "check" or "setup".'
            )
        return (
            f"The check does not test {places}, so changes there do not land by themselves.\n"
            f"`{settings.check_command}` passes even when the source files there fail on load. {cause}\n"
            'The next start tries again. To do without proof, set `"min_proof": "none"` in .team/team.json.'
        )

    async def _try_green_base(self, run: Run) -> None:
        """On a red base every trial would fail, so none is made."""
        async with self._lock:
            if self._tried.key != (key := self._key()):
                self._tried = TriedParts()
                self._show()
            if not key or (self._tried.key and None not in self._tried.is_tested.values()):
                return
            commit = await self._repository.base_sha(run)
            if await self._parts_of(commit):
                on_base = await self._checks.check_base(run, commit, green_since=None)
                if on_base and on_base.failed:
                    return
            if key == self._key():  # the settings may have changed while the base was checked
                await self.try_parts(run, commit)

    async def _parts_of(self, commit: str) -> dict[str, list[str]]:
        """The largest first. A script that the check names is left out, since it is the check itself."""
        words = {word.removeprefix("./") for word in self._live.settings.check_command.split()}
        paths = [path for path in await self._repository.list_files(commit) if path not in words]
        parts = await to_thread.run_sync(find_parts, paths)
        return dict(sorted(parts.items(), key=lambda part: -len(part[1]))[:MAX_PARTS])

    def _key(self) -> str:
        """What the result for a part depends on. It is empty if no proof applies."""
        settings = self._live.settings
        return self._checks.key("", settings.check_command) if settings.needs_proof else ""

    def _save(self) -> None:
        save_tried_parts(self._live.team, self._tried)
        self._show()

    def _show(self) -> None:
        reason = self.describe_untested()
        self._live.set_alert("untested", Wait(reason, AttentionKind.UNTESTED) if reason else None)


def describe_part(part: str) -> str:
    return "the project's own source" if part == ROOT else f"{part}/"


def _step(command: str) -> Step:
    return Step("proof", command, is_meant_to_fail=True)


def run_without_task(live: LiveTeam, base: str) -> Run:
    """A job needs a run, for its logs and its ports."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    return Run(
        task=Task(id=NO_TASK, title="Try the check"),
        key=f"{NO_TASK}-{live.team.key}",
        number=1,
        lead="implementer",
        base=base,
        branch="",
        worktree=str(worktrees_folder(live.team, live.settings) / NO_TASK),
        port=port,
    )
