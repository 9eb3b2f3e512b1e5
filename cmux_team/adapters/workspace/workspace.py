"""The `Workspace` of one task, as a git worktree."""

from collections.abc import Collection
from pathlib import Path

from anyio import to_thread

from cmux_team.adapters.concurrency import concurrency
from cmux_team.adapters.environment import process_tag
from cmux_team.adapters.shell import run_command, run_teardown
from cmux_team.adapters.workspace import commits, stash, untracked, verifier_tests
from cmux_team.adapters.workspace.checkout import link_siblings
from cmux_team.adapters.workspace.commit_message import landing_message
from cmux_team.adapters.workspace.hooks import find_hook
from cmux_team.adapters.workspace.shared_git_folder import shared_git_folder
from cmux_team.adapters.workspace.worktree import WORKTREE_ADMIN_LOCK, Worktree, empty_trash
from cmux_team.model.agent import Copy
from cmux_team.model.candidate import Candidate, CannotMerge, SavedWork
from cmux_team.model.job import CommandResult, JobResult, Step
from cmux_team.model.proof import VerifierTests
from cmux_team.model.run import Run
from cmux_team.model.text import list_some, valid_text
from cmux_team.store.live import LiveTeam
from cmux_team.system import process_tree
from cmux_team.system.waiting import in_thread

MAX_IGNORED_LISTED = 100


class GitWorkspace:
    def __init__(self, live: LiveTeam, run: Run) -> None:
        self._live, self._run = live, run
        self._worktree = Worktree(live.team, run)
        self._copies = {copy: Worktree(live.team, run, copy) for copy in Copy}

    @property
    def is_valid(self) -> bool:
        return self._worktree.is_valid

    @in_thread
    def create(self, *, repair: bool) -> None:
        worktree = self._worktree
        worktree.create(repair=repair)
        stash.install_git(self._live.team)
        stash.remember_users_stash(self._live.team)
        if not worktree.state.merge_base_sha:
            head, base = worktree.head(), worktree.base_sha()
            merge_base = base if head == base else worktree.git.query("merge-base", head, base)
            # A resumed run must notice what its earlier lead merged, and what the user has dropped since.
            earlier = self._run.merged_base and worktree.git.resolve(f"{self._run.merged_base}^{{commit}}")
            worktree.state.merge_base_sha = earlier or merge_base or ""
            worktree.save_state()

    async def set_up(self) -> CommandResult | None:
        return await self._set_up(self._worktree)

    @in_thread
    def merge(self, commit: str, name: str, since: str = "") -> None:
        git = self._worktree.git
        if self._worktree.is_merging:  # it is tried again once that conflict is resolved
            return
        if not git.resolve(f"{commit}^{{commit}}"):
            raise CannotMerge(f"is no longer in this repository (commit {commit[:9]})")
        if since and not git.contains(self._worktree.base_sha(), since):
            commit = commits.pick(self._worktree, since, commit, name)
        if not git.contains("HEAD", commit):
            commits.merge(self._worktree, commit, name, self._live.settings)

    @in_thread
    def commit(self) -> None:
        shared_git_folder(self._live.team).put_back()
        commits.commit_work(self._worktree, self._live.settings)

    @in_thread
    def landing_message(self, summary: str) -> str:
        return landing_message(self._worktree, self._live.settings, summary)

    @in_thread
    def merge_base_branch(self) -> Candidate:
        return commits.merge_base_branch(self._worktree, self._live.settings)

    @in_thread
    def abort_merge(self) -> None:
        with self._worktree.without_symlinks():
            self._worktree.git("merge", "--abort")

    @in_thread
    def differs_from(self, candidate: Candidate) -> bool:
        return self._worktree.differs_from(candidate.head)

    @in_thread
    def ignored_files(self) -> list[str]:
        names = untracked.ignored_files(worktree := self._worktree)
        if (sources := untracked.likely_sources(worktree, names)) != worktree.state.ignored_sources:
            worktree.state.ignored_sources = sources
            worktree.save_state()
        return [valid_text(name) for name in names[:MAX_IGNORED_LISTED]]

    @in_thread
    def apply_patch(self, patch: Path) -> None:
        self._worktree.git.run("apply", str(patch))  # if it no longer applies, the lead runs the check itself

    @in_thread
    def undo_commits(self, candidate: Candidate) -> None:
        with self._worktree.without_symlinks():
            self._worktree.git("reset", "--quiet", "--mixed", candidate.baseline)

    @in_thread
    def head(self) -> str:
        return self._worktree.head()

    async def prepare_copy(self, copy: Copy, commit: str) -> CommandResult | None:
        await self._check_out(self._copies[copy], commit)
        return await self._set_up(self._copies[copy])

    @in_thread
    def verifier_tests(self, base: str) -> VerifierTests | None:
        if not (copy := self._copies[Copy.VERIFY]).is_valid:
            return None
        files = verifier_tests.new_tests(copy, base)
        return VerifierTests(verifier_tests.commit_files(copy, base, files), tuple(files))

    @in_thread
    def taken_names(self, commit: str, paths: Collection[str]) -> list[str]:
        return verifier_tests.taken_names(self._worktree, commit, paths)

    @in_thread
    def restore_files(self, commit: str, paths: Collection[str]) -> None:
        verifier_tests.restore_files(self._worktree, commit, paths)

    @in_thread
    def commit_files(self, base: str, paths: Collection[str]) -> str:
        return verifier_tests.commit_files(self._worktree, base, paths)

    async def save(self) -> SavedWork:
        saved = await to_thread.run_sync(commits.save_work, self._worktree)
        if not saved.folder:
            return saved
        await self._tear_down(self._worktree)
        return saved._replace(folder=await to_thread.run_sync(self._worktree.set_aside, "kept"))

    @in_thread
    def keep_uncommitted(self) -> tuple[Path | None, list[str]]:
        worktree = self._worktree
        branches = (
            stash.keep_agents_stash(worktree.team, worktree.path, self._run.branch)
            if worktree.is_valid
            else []
        )
        return untracked.keep_ignored_files(worktree), branches

    async def remove(self, *, keep_branch: bool) -> None:
        for worktree in (self._worktree, *self._copies.values()):
            await self._tear_down(worktree)
        await self._remove(keep_branch=keep_branch)

    def _tag(self, worktree: Worktree) -> str:
        """The tag of the project's commands there. Two worktrees of one task may be set up at once."""
        return process_tag(self._live.team, self._run.id, f"({worktree.copy or 'shell'})")

    async def _tear_down(self, worktree: Worktree) -> None:
        if worktree.is_valid and not self._live.settings.executor.runs_agents:
            run = self._run.in_copy(worktree.copy)
            result = await run_teardown(self._live, run, folder=worktree.path, tag=self._tag(worktree))
            if result and result.failure:
                self._run.notes.append(valid_text(f"`teardown` may have left something: {result.describe()}"))

    @in_thread
    def _remove(self, *, keep_branch: bool) -> None:
        shared_git_folder(self._live.team).put_back()
        self._worktree.remove()
        for copy in self._copies.values():
            if copy.path.exists():
                copy.remove()
        branches = [commits.stopped_branch(self._run.branch), *([] if keep_branch else [self._run.branch])]
        deletions = "".join(f"delete refs/heads/{branch}\n" for branch in branches)
        with WORKTREE_ADMIN_LOCK:
            self._worktree.repository.run("update-ref", "--stdin", stdin=deletions)

    @in_thread
    def free_disk_space(self) -> None:
        empty_trash(self._run, max_spares=self._live.settings.max_conductors)

    @in_thread
    def _check_out(self, worktree: Worktree, commit: str) -> None:
        if worktree.is_valid:
            worktree.reset(commit)
            return
        if worktree.path.exists():  # unlike the task's own worktree, it holds nothing to keep
            worktree.remove()
        worktree.create(at=commit)

    async def _set_up(self, worktree: Worktree) -> CommandResult | None:
        """Copy files in, and run `setup` unless it has passed on the same inputs."""
        if self._live.settings.executor.runs_agents:
            return None  # it runs in their pod
        await self._copy_files(worktree)
        command = self._live.settings.setup
        if not command:
            await self._run_post_checkout_alone(worktree)
            return None
        if not await self._begin_setup(worktree):
            return None
        run, step, tag = self._run.in_copy(worktree.copy), Step("setup", command), self._tag(worktree)

        async def set_up() -> JobResult:
            return JobResult((await run_command(self._live, run, step, folder=worktree.path, tag=tag),))

        result = await concurrency(self._live).run(run, tag, set_up, is_check=False)
        return await self._end_setup(worktree, result.commands[0])

    @in_thread
    def _copy_files(self, worktree: Worktree) -> None:
        link_siblings(self._live.team, self._live.settings, worktree.git)
        if names := untracked.files_to_copy(self._live.team, self._live.settings.copy):
            worktree.state.copied = sorted({*worktree.state.copied, *names})
            worktree.save_state()
            untracked.write_excludes(worktree)
            untracked.copy_files(self._live.team, names, worktree.path)

    @in_thread
    def _begin_setup(self, worktree: Worktree) -> bool:
        """Get ready for `setup`. Return False if it need not run."""
        last = worktree.state.setup_sha
        if last and not untracked.setup_inputs_differ(worktree.git, last, "HEAD", self._live.settings):
            return False
        process_tree.kill_tagged(self._tag(worktree))  # a killed manager's `setup` may still be running
        self._note_agents_files(worktree)
        return True

    @in_thread
    def _end_setup(self, worktree: Worktree, result: CommandResult) -> CommandResult:
        if not result.failure:
            self._run_post_checkout(worktree)
        worktree.state.setup_sha = "" if result.failure else worktree.head()
        edited = untracked.exclude_setup_outputs(worktree)
        note = f"`setup` changed tracked files, which were put back: {list_some(edited, 20)}"
        return result._replace(notes=(note,)) if edited else result

    @in_thread
    def _run_post_checkout_alone(self, worktree: Worktree) -> None:
        if find_hook(worktree, "post-checkout"):
            self._note_agents_files(worktree)
            self._run_post_checkout(worktree)
            untracked.exclude_setup_outputs(worktree)

    def _note_agents_files(self, worktree: Worktree) -> None:
        """Call it before `setup` or a hook, so that what they make can be told from the work."""
        if worktree.state.dirty_before_setup is None:
            worktree.state.ignored_before_setup = untracked.ignored_files(worktree)
        untracked.note_dirty_files(worktree)

    def _run_post_checkout(self, worktree: Worktree) -> None:
        """As `git worktree add` would, but after `setup`. As in git, its failure undoes nothing."""
        if hook := find_hook(worktree, "post-checkout"):
            head = worktree.head()
            result = hook(self._live.settings, ["0" * len(head), head, "1"])
            if not result.ok:
                self._live.log("hook_failed", task=self._run.id, hook="post-checkout", output=result.output)
