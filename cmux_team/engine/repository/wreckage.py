"""Clears what a git of ours left half done when it died with the machine. It runs before any task does."""

import shutil
import time
from collections.abc import Sequence
from pathlib import Path

from cmux_team.engine.repository.base_branch import has_landed
from cmux_team.engine.repository.worktree import Worktree, literal
from cmux_team.model.run import BRANCH_PREFIX, Phase, Run
from cmux_team.store.log import log
from cmux_team.store.team import OWNER_FILE, Team, common_git_folder, git_folder
from cmux_team.system import process_tree
from cmux_team.system.git import Git


def clear_wreckage(team: Team, runs: Sequence[Run]) -> None:
    common = common_git_folder(team.repository)
    if runs:
        _remove_dead_locks(
            team, [common / "packed-refs.lock", *common.glob(f"refs/heads/{BRANCH_PREFIX}*.lock")]
        )
    for run in runs:
        if run.phase in (Phase.PREPARING, Phase.CHECKING, Phase.LANDING, Phase.CLEANING):
            _forget_half_made_worktrees(common, run)
    for run in runs:
        if run.landing:
            _undo_half_a_landing(Worktree(team, run))


def _remove_dead_locks(team: Team, locks: list[Path]) -> bool:
    """Only if no git is at work in the repository: a person's holds one while its editor is open."""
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
    """One such record makes every `git worktree` command fail."""
    places = (Path(run.worktree), Path(run.bare_worktree))
    for record in common.glob(f"worktrees/{run.id}*"):
        pointer = (record / "gitdir").read_text() if (record / "gitdir").exists() else ""
        if pointer:  # relative, under `worktree.useRelativePaths`
            is_ours = (record / pointer).resolve().parent in places
        else:
            is_ours = record.name in (place.name for place in places)
        if is_ours and not (record / OWNER_FILE).exists():
            shutil.rmtree(record, ignore_errors=True)


def _undo_half_a_landing(worktree: Worktree) -> None:
    """Only files that hold exactly what we were writing are put back, so nothing of a person's is touched."""
    team, run = worktree.team, worktree.run
    locks = [common_git_folder(team.repository) / f"refs/heads/{run.base}.lock"]
    checkout = next((path for path, branch in worktree.repository.checkouts() if branch == run.base), None)
    if checkout:
        locks += [git_folder(checkout) / name for name in ("index.lock", "HEAD.lock", "ORIG_HEAD.lock")]
    was_cut_short = _remove_dead_locks(team, locks)
    if not checkout or has_landed(worktree) or not run.snapshot or worktree.base_tip() != run.snapshot.base:
        return
    git = Git(checkout)
    for name in run.files:
        path = checkout / name
        holds = git("hash-object", "--", name) if path.is_file() else None
        was_begun = was_cut_short and not (holds and path.stat().st_size)
        if was_begun or holds == git.resolve(f"{run.landing}:{name}"):
            if git.resolve(f"HEAD:{name}"):
                git("checkout", "HEAD", "--", *literal([name]))
            elif not path.is_dir():
                git("update-index", "--force-remove", "--", name)
                path.unlink(missing_ok=True)
