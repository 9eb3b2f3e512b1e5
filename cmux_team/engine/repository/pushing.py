"""Keeps a task's branch and its base in step with the remote, losing nobody's commits on either side."""

from contextlib import suppress

from cmux_team.adapters.github.remote import Remote
from cmux_team.engine.repository.base_branch import Obstructed, move_base
from cmux_team.engine.repository.worktree import Worktree
from cmux_team.errors import TeamError
from cmux_team.store.github import edit_sync_state, read_sync_state


def push(remote: Remote, worktree: Worktree, head: str, base: str) -> str | None:
    """Put `head` on the remote. If others have pushed there, returns their commit, to be merged first."""
    run, git = worktree.run, worktree.repository
    tip, ours = remote.fetch(run.branch), read_sync_state(remote.team).pushed.get(run.branch, [])
    if tip and tip not in ours and not git.contains(head, tip):
        if ours or run.pull_request:
            return tip
        raise TeamError(f"{remote.name} has a branch {run.branch} that is not this task's. Rename it there.")
    if tip != head and not remote.has(remote.fetch(run.base), base):
        raise TeamError(
            f"{run.base} has commits that {remote.name} lacks, and the pull request would publish them. "
            f"Run `git push {remote.name} {run.base}`, or take them off it and run "
            f"`cmux-team restart-task {run.id} --fresh`."
        )
    if head not in ours:
        with edit_sync_state(remote.team) as ledger:
            ledger.pushed[run.branch] = [*ours, head]
    if tip != head:
        # A pre-push hook would run the agents' files, and the push cannot be confined.
        folder = remote.team.repository if worktree.is_sandboxed else worktree.path
        remote.push(folder, head, run.branch, replacing=tip)
    return None


def follow(worktree: Worktree, tip: str) -> bool:
    """Fast-forward the local base to the remote's, as a landing would. False if it still lacks that."""
    git, ours = worktree.repository, worktree.base_tip()
    if git.contains(ours, tip):
        return True
    with suppress(Obstructed):
        return git.contains(tip, ours) and move_base(worktree, ours, tip)
    return False


def keep_unmerged(worktree: Worktree, head: str, merged: str) -> str:
    """A pull request can be merged while its lead is mending it. Returns the branch that has the rest."""
    git = worktree.repository
    if git.resolve(f"{merged}^{{commit}}"):
        is_merged = git.contains(merged, head)
    else:  # somebody added to it, and it was merged before we saw that
        is_merged = head in read_sync_state(worktree.team).pushed.get(worktree.run.branch, [])
    if is_merged:
        return ""
    git("update-ref", f"refs/heads/{(branch := f'{worktree.run.branch}-unmerged')}", head)
    return branch
