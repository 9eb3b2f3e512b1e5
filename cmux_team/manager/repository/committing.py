"""Turns whatever the agents left into a commit that has the base merged in, or refuses it."""

import os
from collections.abc import Iterable
from contextlib import suppress

from cmux_team.errors import TeamError, ToolError, ToolTimeout
from cmux_team.manager.repository.litter import caches_among
from cmux_team.manager.repository.worktree import Worktree, literal
from cmux_team.manager.setback import Setback
from cmux_team.model.run import Snapshot
from cmux_team.model.settings import Settings
from cmux_team.model.text import last_lines
from cmux_team.store.team import git_folder

MAX_NEW_FILE = 50 * 1024 * 1024
HOOK_TIMEOUT = 120.0
MARKERS = r"^(<{7}|>{7})( |$)"
MEANT_MARKERS = "If a file is meant to hold such lines, give it `conflict-marker-size=32` in .gitattributes."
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
            _refuse_unresolved(worktree, since=merging.stat().st_mtime_ns)
        if lines or is_merging:
            git("add", "--all")
            if is_merging:
                _refuse_markers(worktree, "MERGE_HEAD", "--cached")
            _commit(worktree, timeout)
    tree, snapshot = git("rev-parse", "HEAD^{tree}"), worktree.run.snapshot
    was_in_vain = lines and snapshot and snapshot.tree == tree
    if left := work_in_submodules(worktree) or (git.paths("status", "--porcelain") if was_in_vain else []):
        raise Setback("repository", "it has changes that cannot be committed here", "\n".join(left))
    return tree


def work_in_submodules(worktree: Worktree) -> list[str]:
    """Edits and commits that exist only in this worktree's submodules, and would go with it."""
    if not (worktree.path / ".gitmodules").exists():
        return []
    unshared = "git status --porcelain; git rev-list -1 HEAD --not --remotes --tags"
    at_fork = f'$(git -C "$toplevel" rev-parse -q --verify "{worktree.run.fork}:$sm_path")'
    script = f'test -z "$({unshared} {at_fork})" || echo "$displaypath"'
    names = worktree.git("submodule", "--quiet", "foreach", "--recursive", script).splitlines()
    return [f"{name} is a submodule, with edits or commits that are nowhere else" for name in names]


def catch_up(worktree: Worktree, settings: Settings) -> tuple[Snapshot, list[str]]:
    """Merge the base in. Returns the result, and the files in which it differs from the base."""
    git, run, base = worktree.git, worktree.run, worktree.base_tip()
    if settings.delivery == "pr":  # what it has taken in from the remote's base is not its own change
        ahead = (f"--contains={base}", "--merged=HEAD", f"refs/remotes/*/{worktree.run.base}")
        base = git("for-each-ref", "--count=1", "--format=%(objectname)", *ahead) or base
    fork = git.ask("merge-base", "HEAD", base)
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
        _refuse_markers(worktree, base, "HEAD")
    return Snapshot(base, *git("rev-parse", "HEAD", "HEAD^{tree}").split()), list(changes)


def merge(worktree: Worktree, commit: str, name: str, timeout: float) -> None:
    """A conflict is left in the worktree, for the lead to resolve."""
    git, run = worktree.git, worktree.run
    options = ("--quiet", "--ff", "--commit", "--no-squash", "--no-verify", "--no-verify-signatures")
    with worktree.without_links():
        try:
            result = git.attempt("merge", *options, "-m", f"Merge {name}", commit, timeout=_limit(timeout))
        except ToolTimeout as error:
            raise explain_timeout(error) from None
        if result.ok:
            return
        conflicted = git.paths("diff", "--name-only", "--diff-filter=U")
        if not conflicted:
            git.attempt("merge", "--abort")
            raise ToolError(f"`git merge` failed in {worktree.path}: {result.said}")
    is_repeat, run.conflicted_with = run.conflicted_with == commit, commit
    run.revision += 1  # however it is resolved, that is a choice which nobody has judged
    raise Setback("conflict", f"it conflicts with {name}", "\n".join(conflicted), costs_attempt=is_repeat)


def explain_timeout(error: ToolTimeout) -> TeamError:
    return TeamError(
        f"{error} It timed out: a git hook may hang, or a signer may be waiting for a passphrase."
    )


def unfit(worktree: Worktree, new: Iterable[str]) -> dict[str, str]:
    """New paths that git would not really keep, or that no history should have to carry."""
    found = {}
    for name in new:
        path = worktree.path / name
        with suppress(OSError):
            if path.is_dir() and not path.is_symlink():
                if not _is_submodule(worktree, name):
                    found[name] = "is a git repository of its own"
            elif os.lstat(path).st_size > MAX_NEW_FILE and not _is_in_lfs(worktree, name):
                found[name] = f"is a new file of over {MAX_NEW_FILE // 2**20} MB"
    return found


def refuse_unfit(worktree: Worktree, new: Iterable[str]) -> None:
    if found := unfit(worktree, new):
        evidence = "\n".join(f"{name} {why}" for name, why in found.items())
        raise Setback("repository", "it adds a nested repository or a huge file", evidence)


def _transplant(worktree: Worktree, base: str, timeout: float) -> str:
    """The base was amended, rebased or reset. A plain merge would bring back what the user dropped."""
    git, run = worktree.git, worktree.run
    run.fork = git("commit-tree", "--no-gpg-sign", "-p", run.fork, f"{base}^{{tree}}", stdin=run.base)
    merge(worktree, run.fork, run.base, timeout)
    git("update-ref", "HEAD", git("commit-tree", "-p", base, "HEAD^{tree}", stdin=run.task.title))
    return base


def _refuse_unresolved(worktree: Worktree, since: int) -> None:
    """A binary or deleted file's conflict has no markers, and `add` would silently pick one side."""
    paths = {
        name: worktree.path / name for name in worktree.git.paths("diff", "--name-only", "--diff-filter=U")
    }
    if idle := [name for name, path in paths.items() if path.is_file() and path.stat().st_mtime_ns <= since]:
        evidence = "\n".join([*idle, "Edit each, or keep it as it is with `git add`."])
        raise Setback("markers", "conflicts are left unresolved", evidence)


def _return_to_branch(worktree: Worktree) -> None:
    git, branch, own = worktree.git, worktree.run.branch, git_folder(worktree.path)
    for marker, operation in _UNFINISHED.items():
        if (own / marker).exists():
            raise Setback("repository", f"a {operation} is unfinished", "Finish it, or abort it.")
    if (own / "HEAD").read_text().strip() == f"ref: refs/heads/{branch}" or git.current_branch() == branch:
        return
    tip = git.tip(branch)
    if not git.resolve("HEAD") or (tip and not git.contains("HEAD", tip)):
        raise Setback("repository", f"the worktree has left {branch}", f"Bring the work back to {branch}.")
    git("update-ref", f"refs/heads/{branch}", "HEAD")
    git("symbolic-ref", "HEAD", f"refs/heads/{branch}")


def _commit(worktree: Worktree, timeout: float) -> None:
    """With the user's hooks and signing."""
    options = ("--quiet", "--allow-empty", "--cleanup=whitespace", "--file=-")
    try:
        result = worktree.git.attempt(
            "commit", *options, stdin=worktree.run.task.title, timeout=_limit(timeout)
        )
    except ToolTimeout as error:
        raise explain_timeout(error) from None
    if result.ok:
        return
    if "No space left" in result.said or not worktree.git.attempt("var", "GIT_AUTHOR_IDENT").ok:
        raise ToolError(f"`git commit` failed: {result.said}")  # nothing that the lead could mend
    raise Setback("commit", "git refused the commit", last_lines(result.said, 60))


def _drop_ours(worktree: Worktree, fork: str, changes: dict[str, str]) -> bool:
    """Take `.team/` and the copied files out of the agents' commits. A secret must leave the history too."""
    git, copied = worktree.git, worktree.run.copied
    tracked = set(git.paths("ls-tree", "-r", "--name-only", fork)) if copied else set()
    secrets = set(copied) - tracked
    touched = set(git.paths("log", "--format=", "--name-only", f"{fork}..HEAD")) if secrets else set()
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


def _refuse_markers(worktree: Worktree, base: str, work: str) -> None:
    git = worktree.git
    sides = (work, base) if work == "--cached" else (base, work)
    suspects = git.paths("diff", "--name-only", "--no-renames", "--no-textconv", f"-G{MARKERS}", *sides)
    sizes = git.paths("check-attr", "conflict-marker-size", "--", *suspects) if suspects else []
    suspects = [
        name for name, size in zip(sizes[::3], sizes[2::3], strict=True) if size in ("unspecified", "7")
    ]
    if suspects and (found := git.ask("grep", "-nE", "-e", MARKERS, work, "--", *literal(suspects))):
        raise Setback("markers", "conflict markers are left", f"{last_lines(found, 40)}\n{MEANT_MARKERS}")


def _is_submodule(worktree: Worktree, name: str) -> bool:
    declared = worktree.git.attempt("config", "--file=.gitmodules", "--get-regexp", r"\.path$").out
    return name.rstrip("/") in [line.partition(".path ")[2] for line in declared.splitlines()]


def _is_in_lfs(worktree: Worktree, name: str) -> bool:
    return worktree.git("check-attr", "filter", "--", name).endswith(": lfs")


def _limit(timeout: float) -> float:
    return min(max(timeout, 10), HOOK_TIMEOUT)
