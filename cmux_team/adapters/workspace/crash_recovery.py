"""Repairs what our git commands left half done when the machine went down. It runs before any task does."""

import shutil
import time
from collections.abc import Sequence
from pathlib import Path

from cmux_team.adapters.workspace.repository import branch_contains
from cmux_team.model.run import Run
from cmux_team.store.log import log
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
    """Only if no git is running in the repository: a person's holds a lock while its editor is open."""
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
    places = (Path(run.worktree), Path(run.review_worktree))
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
    """Only a file that holds what we were writing, or nothing yet, so no edit of a person's is lost."""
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
