"""Turns whatever the agents left into a commit that has the base merged in, or refuses it."""

from cmux_team.engine.repository.litter import caches_among
from cmux_team.engine.repository.refusals import (
    conflict,
    refuse_markers,
    refuse_unfit,
    refuse_unresolved,
    work_in_submodules,
)
from cmux_team.engine.repository.worktree import Worktree, literal
from cmux_team.engine.setback import Setback
from cmux_team.errors import TeamError, ToolError, ToolTimeout
from cmux_team.model.run import Snapshot
from cmux_team.model.settings import Settings
from cmux_team.model.text import last_lines
from cmux_team.store.team import git_folder

HOOK_TIMEOUT = 120.0
_UNFINISHED = {"rebase-merge": "rebase", "rebase-apply": "rebase or `git am`", "BISECT_LOG": "bisect"}


def commit_work(worktree: Worktree, timeout: float) -> str:
    """Commit what is uncommitted, without our own files. Returns the tree."""
    worktree.clear_stale_locks()
    _return_to_branch(worktree)
    worktree.hide_team()
    git = worktree.git
    with worktree.without_links():
        lines = git.paths("status", "--porcelain", "--no-renames", "--untracked-files=all")
        new = [line[3:] for line in lines if line[0] in "?A"]
        if caches := caches_among(worktree, [line[3:] for line in lines if line[0] == "?"]):
            worktree.run.set_up += caches
            worktree.exclude_ours()
            git, new = worktree.git, [name for name in new if not name.startswith(tuple(caches))]
        refuse_unfit(worktree, new)
        merging = git_folder(worktree.path) / "MERGE_HEAD"
        if is_merging := merging.exists():
            refuse_unresolved(worktree, merging)
        if lines or is_merging:
            git("add", "--all")
            if is_merging:
                refuse_markers(worktree, "MERGE_HEAD", "--cached")
            _commit(worktree, timeout)
    tree, snapshot = git("rev-parse", "HEAD^{tree}"), worktree.run.snapshot
    was_in_vain = lines and snapshot and snapshot.tree == tree
    if left := work_in_submodules(worktree) or (git.paths("status", "--porcelain") if was_in_vain else []):
        raise Setback("repository", "it has changes that cannot be committed here", "\n".join(left))
    return tree


def catch_up(worktree: Worktree, settings: Settings) -> tuple[Snapshot, list[str]]:
    """Merge the base in. Returns the result, and the files in which it differs from the base."""
    git, run, base = worktree.git, worktree.run, worktree.base_tip()
    if settings.delivery == "pr":  # what it has taken in from the remote's base is not its own change
        ahead = (f"--contains={base}", "--merged=HEAD", f"refs/remotes/*/{worktree.run.base}")
        base = git("for-each-ref", "--count=1", "--format=%(objectname)", *ahead) or base
    fork = git.query("merge-base", "HEAD", base)
    if settings.delivery != "pr" and run.fork not in ("", fork) and not git.contains(base, run.fork):
        fork = _transplant(worktree, base, settings.check_timeout)
    if not fork:
        raise Setback("repository", f"the work no longer shares any history with {worktree.run.base}")
    changes = _changes(worktree, fork)
    if _drop_ours(worktree, fork, changes) or fork != base:
        merge(worktree, base, worktree.run.base, settings.check_timeout)
        changes = _changes(worktree, base)
    run.fork = base
    refuse_unfit(worktree, [name for name, status in changes.items() if status == "A"])
    if changes:
        refuse_markers(worktree, base, "HEAD")
    return Snapshot(base, *git("rev-parse", "HEAD", "HEAD^{tree}").split()), list(changes)


def merge(worktree: Worktree, commit: str, name: str, timeout: float) -> None:
    """A conflict is left in the worktree, for the lead to resolve."""
    git, run = worktree.git, worktree.run
    options = ("--quiet", "--ff", "--commit", "--no-squash", "--no-verify", "--no-verify-signatures")
    with worktree.without_links():
        try:
            result = git.run("merge", *options, "-m", f"Merge {name}", commit, timeout=_limit(timeout))
        except ToolTimeout as error:
            raise explain_timeout(error) from None
        if result.ok:
            return
        conflicted = git.paths("diff", "--name-only", "--diff-filter=U")
        if not conflicted:
            git.run("merge", "--abort")
            raise ToolError(f"`git merge` failed in {worktree.path}: {result.output}")
    raise conflict(run, commit, name, "\n".join(conflicted))


def explain_timeout(error: ToolTimeout) -> TeamError:
    return TeamError(
        f"{error} It timed out: a git hook may hang, or a signer may be waiting for a passphrase."
    )


def _transplant(worktree: Worktree, base: str, timeout: float) -> str:
    """The base was amended, rebased or reset. A plain merge would bring back what the user dropped."""
    git, run = worktree.git, worktree.run
    run.fork = git("commit-tree", "--no-gpg-sign", "-p", run.fork, f"{base}^{{tree}}", stdin=run.base)
    merge(worktree, run.fork, run.base, timeout)
    git("update-ref", "HEAD", git("commit-tree", "-p", base, "HEAD^{tree}", stdin=run.task.title))
    return base


def _return_to_branch(worktree: Worktree) -> None:
    git, branch, own = worktree.git, worktree.run.branch, git_folder(worktree.path)
    for marker, operation in _UNFINISHED.items():
        if (own / marker).exists():
            raise Setback("repository", f"a {operation} is unfinished", "Finish it, or abort it.")
    if (own / "HEAD").read_text().strip() == f"ref: refs/heads/{branch}" or git.current_branch() == branch:
        return
    tip = git.branch_sha(branch)
    if not git.resolve("HEAD") or (tip and not git.contains("HEAD", tip)):
        raise Setback("repository", f"the worktree has left {branch}", f"Bring the work back to {branch}.")
    git("update-ref", f"refs/heads/{branch}", "HEAD")
    git("symbolic-ref", "HEAD", f"refs/heads/{branch}")


def _commit(worktree: Worktree, timeout: float) -> None:
    """With the user's hooks and signing."""
    options = ("--quiet", "--allow-empty", "--cleanup=whitespace", "--file=-")
    try:
        result = worktree.git.run("commit", *options, stdin=worktree.run.task.title, timeout=_limit(timeout))
    except ToolTimeout as error:
        raise explain_timeout(error) from None
    if result.ok:
        return
    if "No space left" in result.output or not worktree.git.run("var", "GIT_AUTHOR_IDENT").ok:
        raise ToolError(f"`git commit` failed: {result.output}")  # nothing that the lead could mend
    raise Setback("commit", "git refused the commit", last_lines(result.output, 60))


def _drop_ours(worktree: Worktree, fork: str, changes: dict[str, str]) -> bool:
    """Take `.team/` and the copied files out of the agents' commits. A secret must leave the history too."""
    git, copied = worktree.git, worktree.run.copied
    tracked = set(git.paths("ls-tree", "-r", "--name-only", fork)) if copied else set()
    secrets = set(copied) - tracked
    touched = set(git.paths("log", "-m", "--format=", "--name-only", f"{fork}..HEAD")) if secrets else set()
    ours = [name for name in changes if worktree.is_team_path(name) or name in secrets]
    if not (ours or touched & secrets):
        return False
    git("reset", "--quiet", "--soft", fork)
    if ours:
        git("reset", "--quiet", fork, "--pathspec-from-file=-", stdin="\n".join(literal(ours)))
    git("commit", "--quiet", "--no-verify", "--allow-empty", "--file=-", stdin=worktree.run.task.title)
    worktree.hide_team()
    return True


def _changes(worktree: Worktree, since: str) -> dict[str, str]:
    words = worktree.git.paths("diff-tree", "-r", "--name-status", "--no-renames", since, "HEAD")
    return dict(zip(words[1::2], words[::2], strict=True))


def _limit(timeout: float) -> float:
    return min(max(timeout, 10), HOOK_TIMEOUT)
