"""Keeps a task's branch and its base in step with the remote, losing nobody's commits on either side."""

from contextlib import suppress
from pathlib import Path

from cmux_team.adapters.github.remote import Remote
from cmux_team.adapters.workspace.repository import move_base
from cmux_team.errors import TeamError
from cmux_team.model.candidate import Candidate, CheckoutBlocked
from cmux_team.model.run import Run
from cmux_team.model.settings import Settings
from cmux_team.store.github import edit_sync_state, read_sync_state
from cmux_team.system.git import Git


def push(remote: Remote, run: Run, candidate: Candidate, settings: Settings) -> str | None:
    """Put the candidate on the remote. If others have pushed there, returns their commit to merge first."""
    head, tip = candidate.head, remote.fetch(run.branch)
    pushed_by_us = read_sync_state(remote.team).pushed.get(run.branch, [])
    if tip and tip not in pushed_by_us and not remote.git.contains(head, tip):
        if pushed_by_us or run.pull_request:
            return tip
        raise TeamError(f"{remote.name} has a branch {run.branch} that is not this task's. Rename it there.")
    if tip != head and not remote.has(remote.fetch(run.base), candidate.base):
        raise TeamError(
            f"{run.base} has commits that {remote.name} lacks, and the pull request would publish them. "
            f"Run `git push {remote.name} {run.base}`, or take them off it and run "
            f"`cmux-team restart-task {run.id} --fresh`."
        )
    if head not in pushed_by_us:
        with edit_sync_state(remote.team) as state:
            state.pushed[run.branch] = [*pushed_by_us, head]
    if tip != head:
        # In the worktree a pre-push hook would run the agents' files, and a push cannot be sandboxed.
        folder = remote.team.repository if settings.sandbox else Path(run.worktree)
        remote.push(folder, head, run.branch, replacing=tip)
    return None


def fast_forward_base(git: Git, run: Run, tip: str) -> bool:
    """Move the local base to the remote's, as a landing would. False if it still lacks that commit."""
    local = git("rev-parse", f"refs/heads/{run.base}")
    if git.contains(local, tip):
        return True
    with suppress(CheckoutBlocked):
        return git.contains(tip, local) and move_base(git, run, local, tip)
    return False


def keep_unmerged(remote: Remote, run: Run, head: str, merged: str) -> str:
    """A pull request can be merged while its lead is still changing it. Returns the branch with the rest."""
    git = remote.git
    if git.resolve(f"{merged}^{{commit}}"):
        is_merged = git.contains(merged, head)
    else:  # somebody added to it, and it was merged before we saw that
        is_merged = head in read_sync_state(remote.team).pushed.get(run.branch, [])
    if is_merged:
        return ""
    branch = f"{run.branch}-unmerged"
    git("update-ref", f"refs/heads/{branch}", head)
    return branch
