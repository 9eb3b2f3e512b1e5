"""Repairs the repository and the records before any task runs, after a crash or in a copied project.

A crash may leave our git commands half done. A copy has records that name the original's worktrees, so it
forgets them, and its tasks start again from their branches.
"""

import os
import shutil
import time
from collections.abc import Sequence
from pathlib import Path

from cmux_team.adapters.workspace.repository import branch_contains
from cmux_team.errors import TeamError
from cmux_team.model.agent import Copy
from cmux_team.model.run import Run
from cmux_team.model.task import RunResult, Status
from cmux_team.store.files import atomic_write
from cmux_team.store.log import log
from cmux_team.store.runs import read_runs, remove_run_folder, worktrees_folder
from cmux_team.store.settings import live_settings
from cmux_team.store.task_sync import edit_tasks
from cmux_team.store.team import OWNER_FILE, Team, common_git_folder, git_folder
from cmux_team.system import process_tree
from cmux_team.system.git import REFTABLE_LOCK, Git, literal


def repair_repository(team: Team, runs: Sequence[Run]) -> None:
    common = common_git_folder(team.repository)
    if runs:
        prefixes = {run.branch_prefix for run in runs}
        branch_locks = [lock for prefix in prefixes for lock in common.glob(f"refs/heads/{prefix}*.lock")]
        _remove_stale_locks(team, [common / "packed-refs.lock", common / REFTABLE_LOCK, *branch_locks])
    for run in runs:
        _forget_half_made_worktrees(common, run)
    for run in runs:
        if run.pending_merge_sha:
            _undo_half_a_landing(team, run)


def _remove_stale_locks(team: Team, locks: list[Path]) -> bool:
    """Remove these locks unless git runs in the repository, as a person's does while it edits."""
    if not any(map(Path.exists, locks)):
        return False
    time.sleep(0.5)
    if process_tree.is_running_in("git", team.repository):
        return False
    for lock in filter(Path.exists, locks):
        lock.unlink(missing_ok=True)
        log(team, "stale_lock_removed", path=lock)
    return True


def _forget_half_made_worktrees(common: Path, run: Run) -> None:
    """One half-written folder in `.git/worktrees/` makes every `git worktree` command fail."""
    places = [Path(run.in_copy(copy).worktree) for copy in (None, *Copy)]
    for folder in common.glob(f"worktrees/{run.id}*"):
        pointer = (folder / "gitdir").read_text() if (folder / "gitdir").exists() else ""
        if pointer:  # it is relative under `worktree.useRelativePaths`
            is_ours = (folder / pointer).resolve().parent in places
        else:
            is_ours = folder.name in (place.name for place in places)
        if is_ours and not (folder / OWNER_FILE).exists():
            shutil.rmtree(folder, ignore_errors=True)


def _undo_half_a_landing(team: Team, run: Run) -> None:
    git = Git(team.repository)
    locks = [common_git_folder(team.repository) / f"refs/heads/{run.base}.lock"]
    checkout = next((path for path, branch in git.checkouts() if branch == run.base), None)
    if checkout:
        locks += [git_folder(checkout) / name for name in ("index.lock", "HEAD.lock", "ORIG_HEAD.lock")]
    was_cut_short = _remove_stale_locks(team, locks)
    if not checkout or not run.candidate or branch_contains(git, run.base, run.pending_merge_sha):
        return
    if git.branch_sha(run.base) == run.candidate.base:
        for change in git.changes(run.candidate.base, run.candidate.head):
            _put_back(checkout, change.path, run.pending_merge_sha, was_cut_short=was_cut_short)


def _put_back(checkout: Path, name: str, landing: str, *, was_cut_short: bool) -> None:
    """Restore a file if it holds what we were writing, or nothing yet. A person's edit stays."""
    git, path = Git(checkout), checkout / name
    content = git("hash-object", "--", name) if path.is_file() else None
    was_being_written = was_cut_short and not (content and path.stat().st_size)
    if not was_being_written and content != git.resolve(f"{landing}:{name}"):
        return
    if git.resolve(f"HEAD:{name}"):
        git("checkout", "HEAD", "--", *literal([name]))
    elif not path.is_dir():
        git("update-index", "--force-remove", "--", name)
        path.unlink(missing_ok=True)


def forget_copied_runs(team: Team) -> None:
    """End the runs that belong to the project that this is a copy of. Hold the manager's lock."""
    for run in read_runs(team):
        if original := _original_of(team, run):
            run.has_unmerged_work = True
            with edit_tasks(team) as store:
                restart = RunResult(Status.READY, f"It was running in {original.root} when that was copied.")
                store.end_run(run, store[run.id].requested_result or restart)
            remove_run_folder(team, run.id)
            log(team, "copied_run_dropped", task=run.id, original=original.root)
    _forget_copied_worktrees(team)


def claim_worktrees_folder(team: Team) -> None:
    """A copy has the same `worktrees_dir` and the same task ids, so the two would take each other's."""
    folder = worktrees_folder(team, live_settings(team).settings)
    other = _other_team(team, folder / f".{OWNER_FILE}")
    if other and worktrees_folder(other, live_settings(other).settings) == folder:
        raise TeamError(
            f"The team in {other.root} keeps its worktrees in {folder} too. "
            'Give this one another "worktrees_dir" in .team/team.json.'
        )
    if folder.is_relative_to(team.repository):
        atomic_write(folder / ".gitignore", "*\n", durable=False)
    atomic_write(folder / f".{OWNER_FILE}", os.fsencode(team.root), durable=False)


def _original_of(team: Team, run: Run) -> Team | None:
    worktree = Path(run.worktree)
    if (worktree / ".git").is_file():
        return _other_team(team, git_folder(worktree) / OWNER_FILE)
    return _other_team(team, worktree.with_name(f".{OWNER_FILE}"))


def _forget_copied_worktrees(team: Team) -> None:
    """git would take the task's branch for checked out, and `git worktree repair` would take the worktree."""
    common = common_git_folder(team.repository)
    for owner_file in common.glob(f"worktrees/*/{OWNER_FILE}"):
        other = _other_team(team, owner_file)
        if other and common_git_folder(other.repository) != common:
            shutil.rmtree(owner_file.parent)


def _other_team(team: Team, owner_file: Path) -> Team | None:
    """The team that the file names, if it is another and still there. A moved project is not a copy."""
    if not owner_file.is_file():
        return None
    other = Team(Path(os.fsdecode(owner_file.read_bytes())))
    return other if other.folder.is_dir() and not other.root.samefile(team.root) else None
