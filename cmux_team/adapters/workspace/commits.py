"""Turns whatever the agents left into a candidate: one commit that has the base merged in."""

import hashlib
import os

from cmux_team.adapters.workspace import commit_guards
from cmux_team.adapters.workspace.untracked import exclude_caches
from cmux_team.adapters.workspace.worktree import Worktree
from cmux_team.errors import ToolError, ToolTimeout
from cmux_team.model.candidate import Candidate, Rework, ReworkReason, ReworkRequired
from cmux_team.model.settings import Settings
from cmux_team.model.text import last_lines, valid_text
from cmux_team.store.team import git_folder
from cmux_team.system.git import Change
from cmux_team.system.process import Result

SHORTEST_HOOK_TIMEOUT = 10.0
LONGEST_HOOK_TIMEOUT = 120.0
TIMEOUT_HINT = "It timed out: a git hook may hang, or a signer may be waiting for a passphrase."
_UNFINISHED = {"rebase-merge": "rebase", "rebase-apply": "rebase or `git am`", "BISECT_LOG": "bisect"}


def commit_work(worktree: Worktree, settings: Settings) -> None:
    """Commit what is uncommitted, without our own files."""
    worktree.clear_stale_locks()
    _return_to_branch(worktree)
    worktree.skip_team_files()
    with worktree.without_symlinks():
        has_committed = _commit_changes(worktree, settings)
    left = commit_guards.work_in_submodules(worktree)
    previous = worktree.run.candidate
    if has_committed and previous and previous.tree == worktree.git("rev-parse", "HEAD^{tree}"):
        left = left or worktree.git.paths("status", "--porcelain")  # or we would commit nothing for ever
    if left:
        raise _rework("it has changes that cannot be committed here", "\n".join(left))


def merge_base_branch(worktree: Worktree, settings: Settings) -> Candidate:
    git, state, previous = worktree.git, worktree.state, worktree.run.candidate
    base = _base_to_merge(worktree, settings)
    is_same_work = previous is not None and git("rev-parse", "HEAD") == previous.head
    merge_base = git.query("merge-base", "HEAD", base)
    if settings.delivery != "pr" and _is_rewritten(worktree, base, merge_base):
        _rebase_onto_rewritten_base(worktree, base, settings)
        merge_base = base
    if not merge_base:
        raise _rework(f"the work no longer shares any history with {worktree.run.base}")
    changes = git.changes(merge_base, "HEAD")
    if _strip_managed_files(worktree, merge_base, changes) or merge_base != base:
        merge(worktree, base, worktree.run.base, settings)
        changes = git.changes(base, "HEAD")
    if state.merge_base_sha != base:
        state.merge_base_sha = base
        worktree.save_state()
    head, tree = git("rev-parse", "HEAD", "HEAD^{tree}").split()
    files = tuple(valid_text(change.path) for change in changes)
    if previous and is_same_work:  # only the base is new, and it merged cleanly
        return Candidate(base, head, tree, previous.change_id, previous.first_head, files)
    commit_guards.reject_forbidden_paths(
        worktree, [change.path for change in changes if change.status == "A"]
    )
    if changes:
        commit_guards.reject_conflict_markers(worktree, base, "HEAD")
    return Candidate(base, head, tree, change_id(changes), head, files)


def change_id(changes: list[Change]) -> str:
    """Each change names the content before and after it, so no two different diffs have the same id."""
    return hashlib.sha256(os.fsencode("\0".join(part for change in changes for part in change))).hexdigest()


def merge(worktree: Worktree, commit: str, name: str, settings: Settings) -> None:
    """A conflict is left in the worktree, for the lead to resolve."""
    options = ("--quiet", "--ff", "--commit", "--no-squash", "--no-verify", "--no-verify-signatures")
    with worktree.without_symlinks():
        result = _run_with_hooks(worktree, settings, "merge", *options, "-m", f"Merge {name}", commit)
        if result.ok:
            return
        if conflicted := commit_guards.conflicted_files(worktree):
            raise commit_guards.describe_conflict(worktree, name, conflicted)
        worktree.git.run("merge", "--abort")
    raise ToolError(f"`git merge` failed in {worktree.path}: {result.output}")


def _commit_changes(worktree: Worktree, settings: Settings) -> bool:
    """False if there was nothing to commit."""
    status = worktree.git.paths("status", "--porcelain", "--no-renames", "--untracked-files=all")
    if not status and not worktree.is_merging:
        return False
    caches = exclude_caches(worktree, [line[3:] for line in status if line[0] == "?"])
    new = [line[3:] for line in status if line[0] in "?A" and not line[3:].startswith(caches)]
    commit_guards.reject_forbidden_paths(worktree, new)
    if worktree.is_merging:
        commit_guards.reject_untouched_conflicts(worktree)
    worktree.git("add", "--all")
    if worktree.is_merging:
        commit_guards.reject_conflict_markers(worktree, "MERGE_HEAD", "--cached")
    options = ("--quiet", "--allow-empty", "--cleanup=whitespace", "--file=-")
    result = _run_with_hooks(worktree, settings, "commit", *options, stdin=worktree.run.task.title)
    if result.ok:
        return True
    if "No space left" in result.output or not worktree.git.run("var", "GIT_AUTHOR_IDENT").ok:
        raise ToolError(f"`git commit` failed: {result.output}")  # nothing that the lead could fix
    raise ReworkRequired(Rework(ReworkReason.COMMIT, "git refused the commit", last_lines(result.output, 60)))


def _run_with_hooks(worktree: Worktree, settings: Settings, *args: str, stdin: str = "") -> Result:
    timeout = min(max(settings.check_timeout, SHORTEST_HOOK_TIMEOUT), LONGEST_HOOK_TIMEOUT)
    try:
        return worktree.git.run(*args, stdin=stdin, timeout=timeout)
    except ToolTimeout as error:
        raise ToolTimeout(f"{error} {TIMEOUT_HINT}") from None


def _return_to_branch(worktree: Worktree) -> None:
    git, branch, own = worktree.git, worktree.run.branch, git_folder(worktree.path)
    for marker, operation in _UNFINISHED.items():
        if (own / marker).exists():
            raise _rework(f"a {operation} is unfinished", "Finish it, or abort it.")
    if (own / "HEAD").read_text().strip() == f"ref: refs/heads/{branch}" or git.current_branch() == branch:
        return
    tip = git.branch_sha(branch)
    if not git.resolve("HEAD") or (tip and not git.contains("HEAD", tip)):
        raise _rework(f"the worktree has left {branch}", f"Bring the work back to {branch}.")
    git("update-ref", f"refs/heads/{branch}", "HEAD")
    git("symbolic-ref", "HEAD", f"refs/heads/{branch}")


def _base_to_merge(worktree: Worktree, settings: Settings) -> str:
    base = worktree.base_sha()
    if settings.delivery != "pr":
        return base
    # The branch may hold newer commits of the remote's base. They are not the task's own change.
    merged_remote = (f"--contains={base}", "--merged=HEAD", f"refs/remotes/*/{worktree.run.base}")
    return worktree.git("for-each-ref", "--count=1", "--format=%(objectname)", *merged_remote) or base


def _is_rewritten(worktree: Worktree, base: str, merge_base: str | None) -> bool:
    """Whether the user has amended, rebased or reset the base since it was last merged in."""
    last_merged = worktree.state.merge_base_sha
    return last_merged not in ("", merge_base) and not worktree.git.contains(base, last_merged)


def _rebase_onto_rewritten_base(worktree: Worktree, base: str, settings: Settings) -> None:
    """A plain merge would bring back what the user dropped. So merge the rewrite as one new commit."""
    git, run, state = worktree.git, worktree.run, worktree.state
    rewrite = git(
        "commit-tree", "--no-gpg-sign", "-p", state.merge_base_sha, f"{base}^{{tree}}", stdin=run.base
    )
    state.merge_base_sha = rewrite
    worktree.save_state()
    merge(worktree, rewrite, run.base, settings)
    git("update-ref", "HEAD", git("commit-tree", "-p", base, "HEAD^{tree}", stdin=run.task.title))


def _strip_managed_files(worktree: Worktree, merge_base: str, changes: list[Change]) -> bool:
    """Take `.team/` and the copied files out of the agents' commits. False if they were in none.

    A copied file may hold a secret, so it has to leave the history too.
    """
    if worktree.run.is_upstream_merge:  # its commits are published, so they are never rewritten
        return False
    git, copied, is_in_history = worktree.git, set(worktree.state.copied), False
    if copied:
        copied -= set(git.paths("ls-tree", "-r", "--name-only", merge_base))
        committed = git.paths("log", "-m", "--format=", "--name-only", f"{merge_base}..HEAD")
        is_in_history = not copied.isdisjoint(committed)
    managed = [
        change.path for change in changes if worktree.is_team_path(change.path) or change.path in copied
    ]
    if not (managed or is_in_history):
        return False
    git("reset", "--quiet", "--soft", merge_base)
    if managed:
        git.for_paths("reset", "--quiet", merge_base, paths=managed)
    git("commit", "--quiet", "--no-verify", "--allow-empty", "--file=-", stdin=worktree.run.task.title)
    worktree.skip_team_files()
    return True


def _rework(cause: str, evidence: str = "") -> ReworkRequired:
    return ReworkRequired(Rework(ReworkReason.REPOSITORY, cause, evidence))
