"""Commits what the agents left.

Finished work becomes a candidate, which is one commit that has the base merged in. Unfinished work goes on a
branch, without hooks and without touching the worktree.
"""

import hashlib
import os
import shutil
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from cmux_team.adapters.sandbox import remove_placeholders
from cmux_team.adapters.workspace import commit_guards
from cmux_team.adapters.workspace.changelogs import resolve_changelogs
from cmux_team.adapters.workspace.checkout import Merged, automatic_merge
from cmux_team.adapters.workspace.commit_message import choose_message
from cmux_team.adapters.workspace.hooks import run_with_timeout
from cmux_team.adapters.workspace.stash import files_from_users_stash
from cmux_team.adapters.workspace.status import hide_false_edits, read_status
from cmux_team.adapters.workspace.untracked import exclude_caches, exclude_setup_outputs
from cmux_team.adapters.workspace.worktree import Worktree, is_on_branch, task_git
from cmux_team.errors import ToolError
from cmux_team.model.candidate import (
    BeforeConflict,
    Candidate,
    CannotMerge,
    Objection,
    ReworkReason,
    ReworkRequired,
    SavedWork,
)
from cmux_team.model.settings import Settings
from cmux_team.model.text import last_lines, list_some, valid_text
from cmux_team.store.holds import hold, hold_ref
from cmux_team.store.team import git_folder
from cmux_team.system.git import ChangedFile
from cmux_team.system.process import Result

_LINK_MODE = "120000"
_UNFINISHED = {"rebase-merge": "rebase", "rebase-apply": "rebase or `git am`", "BISECT_LOG": "bisect"}
_FALLBACK_IDENTITY = ("-c", "user.name=cmux-team", "-c", "user.email=cmux-team@localhost")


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
        status = read_status(worktree.git, untracked="normal")
        left = left or [*status.changed, *status.untracked]  # Otherwise this repeats for ever.
    if left:
        raise _rework("it has changes that cannot be committed here", "\n".join(left))


def merge_base_branch(worktree: Worktree, settings: Settings) -> Candidate:
    git, run, state, previous = worktree.git, worktree.run, worktree.state, worktree.run.candidate
    base = _base_to_merge(worktree, settings)
    is_same_work = previous is not None and worktree.head() == previous.head
    is_untouched = _is_premade_only(worktree)
    merge_base = git.query("merge-base", "HEAD", base)
    own_merge = (previous.before_merge if previous else None) or _own_merge(worktree, merge_base)
    if settings.delivery != "pr" and _is_rewritten(worktree, base, merge_base):
        _rebase_onto_rewritten_base(worktree, base, settings)
        merge_base, is_untouched = base, False
    if not merge_base:
        raise _rework(f"the work no longer shares any history with {run.base}")
    changes = [] if is_same_work and merge_base != base else git.changes(merge_base, "HEAD")
    may_squash = not (is_same_work or run.is_upstream_merge)
    was_stripped = may_squash and _strip_managed_files(worktree, merge_base, changes, settings)
    if was_stripped or merge_base != base:
        merge(worktree, base, run.base, settings)
        changes = git.changes(base, "HEAD")
    if state.merge_base_sha != base:
        state.merge_base_sha = base
        worktree.save_state()
    baseline, conflicts, premade, own = base, list[str](), None, changes
    if run.premade:
        premade = BeforeConflict(git("merge-base", base, run.premade.commit), run.premade.commit)
        baseline, conflicts = _baseline(worktree, base, premade.head, is_untouched, settings)
        changes, own = git.changes(base, "HEAD"), git.changes(baseline, "HEAD")
    head, tree = git("rev-parse", "HEAD", "HEAD^{tree}").split()
    candidate = Candidate(
        base,
        head,
        tree,
        change_id(changes),
        head,
        tuple(valid_text(change.path) for change in changes),
        own_merge,
        premade=premade,
        baseline=baseline,
        own_files=tuple(dict.fromkeys(map(valid_text, [*(change.path for change in own), *conflicts]))),
        upstream=premade.head if premade and run.is_upstream_merge else "",
        ignored_sources=tuple(map(valid_text, state.ignored_sources)),
    )
    if previous and is_same_work:  # only the base is new, and it merged cleanly
        return replace(
            candidate,
            change_id=previous.change_id,
            first_head=previous.first_head,
            from_stash=previous.from_stash,
        )
    new = [change.path for change in own if change.status == "A" or change.mode == _LINK_MODE]
    commit_guards.reject_forbidden_paths(worktree, new)
    if own:
        commit_guards.reject_conflict_markers(worktree, baseline, "HEAD")
    from_stash = files_from_users_stash(worktree.team, baseline, head, own)
    return replace(candidate, from_stash=tuple(map(valid_text, from_stash)))


def pick(worktree: Worktree, since: str, commit: str, name: str) -> str:
    """A commit on top of the base that has only the change from `since` to `commit`, and none before it."""
    git, run, base = worktree.repository, worktree.run, worktree.base_sha()
    ref = hold_ref(worktree.team, run.id, f"picked-{commit}")
    if (picked := git.resolve(ref)) and git.contains(base, f"{picked}^"):
        return picked
    # As a child of `since`, the base's tree merges with that as the only ancestor.
    ours = git("commit-tree", "--no-gpg-sign", "-p", since, f"{base}^{{tree}}", stdin=run.base)
    merged, conflicts = automatic_merge(worktree.team, run, ours, commit)
    if conflicts:
        files = list_some([valid_text(path) for path in conflicts])
        raise CannotMerge(f"is on another base, and by itself it conflicts with {run.base} in {files}")
    picked = git("commit-tree", "-p", base, f"{merged}^{{tree}}", stdin=f"Pick {name}")
    git("update-ref", ref, picked)
    return picked


def change_id(changes: list[ChangedFile]) -> str:
    """Each change names the content before and after it, so no two different diffs have the same id."""
    return hashlib.sha256(os.fsencode("\0".join(part for change in changes for part in change))).hexdigest()


def merge(worktree: Worktree, commit: str, name: str, settings: Settings) -> None:
    """Merge a commit. A conflict is left in the worktree, for the lead to resolve."""
    options = ("--quiet", "--ff", "--commit", "--no-squash", "--no-verify", "--no-verify-signatures")
    message = f"Merge {name} into {worktree.run.branch}"  # the form that commit linters let pass
    git = worktree.git
    run_merge = partial(run_with_timeout, git, settings, "merge", *options, "-m", message, commit)
    with worktree.without_symlinks():
        result = run_merge()
        if not result.ok and not worktree.is_merging and (false_edits := read_status(git).false_edits):
            hide_false_edits(git, false_edits)
            result = run_merge()
        if result.ok:
            return
        if conflicted := commit_guards.conflicted_files(worktree):
            if left := resolve_changelogs(git, conflicted, ours_first=False):
                raise commit_guards.describe_conflict(worktree, name, left)
            result = run_with_timeout(git, settings, "commit", "--quiet", "--no-verify", "-m", message)
            if result.ok:
                return
        worktree.git.run("merge", "--abort")
    raise ToolError(f"`git merge` failed in {worktree.path}: {result.output}")


def _commit_changes(worktree: Worktree, settings: Settings) -> bool:
    """Commit all changes. Return False if there were none."""
    remove_placeholders(worktree.path, worktree.git)
    status = read_status(worktree.git, untracked="all")
    hide_false_edits(worktree.git, status.false_edits)
    new = exclude_caches(worktree, status.untracked)
    if not (status.changed or new or worktree.is_merging):
        return False
    commit_guards.reject_forbidden_paths(worktree, [*new, *status.added])
    if worktree.is_merging:
        commit_guards.reject_untouched_conflicts(worktree)
    worktree.git("add", "--all")
    if worktree.is_merging:
        commit_guards.reject_conflict_markers(worktree, "MERGE_HEAD", "--cached")
    result = _commit_with_hooks(worktree, settings)
    if result.ok:
        return True
    if "No space left" in result.output or not worktree.git.run("var", "GIT_AUTHOR_IDENT").ok:
        raise ToolError(f"`git commit` failed: {result.output}")  # nothing that the lead could fix
    raise ReworkRequired(
        Objection(ReworkReason.COMMIT, "git refused the commit", last_lines(result.output, 60))
    )


def _commit_with_hooks(worktree: Worktree, settings: Settings) -> Result:
    """A formatter in a hook fixes files and then fails. As a person would, add its fixes and try again."""
    options = ("--quiet", "--allow-empty", "--cleanup=whitespace", "--file=-")
    message = choose_message(worktree, settings)
    commit = partial(run_with_timeout, worktree.git_with_hooks, settings, "commit", *options, stdin=message)
    result = commit()
    if not result.ok and (fixed := read_status(worktree.git).unstaged):
        worktree.git.for_paths("add", paths=fixed)
        result = commit()
    return result


def _return_to_branch(worktree: Worktree) -> None:
    git, branch, own = worktree.git, worktree.run.branch, git_folder(worktree.path)
    for marker, operation in _UNFINISHED.items():
        if (own / marker).exists():
            raise _rework(f"a {operation} is unfinished", "Finish it, or abort it.")
    if is_on_branch(worktree.path, branch):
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


def _is_premade_only(worktree: Worktree) -> bool:
    """Whether nobody but the manager has committed on top of the premade commit."""
    premade, previous, head = worktree.run.premade, worktree.run.candidate, worktree.head()
    return premade is not None and (
        head == premade.commit or bool(previous and head == previous.head == previous.baseline)
    )


def _baseline(worktree: Worktree, base: str, premade: str, is_untouched: bool, settings: Settings) -> Merged:
    """git's own merge of the two. A lead's commits are rewritten only as far back as this."""
    git, run = worktree.git, worktree.run
    if is_untouched:
        merged = Merged(worktree.head(), [])
    else:
        merged = automatic_merge(worktree.team, run, base, premade, keep_both=True)
    hold(worktree.team, run.id, merged.commit)
    if run.is_upstream_merge and not is_untouched:
        if not git.contains("HEAD", premade):  # a rebase or a reset has left the published commits behind
            message = choose_message(worktree, settings)
            git("update-ref", "HEAD", git("commit-tree", "-p", merged.commit, "HEAD^{tree}", stdin=message))
        _strip_managed_files(worktree, merged.commit, git.changes(merged.commit, "HEAD"), settings)
    return merged


def _own_merge(worktree: Worktree, merge_base: str | None) -> BeforeConflict | None:
    """The task's side, if the agents have merged a newer base themselves or rebased on it."""
    git, last_merged = worktree.git, worktree.state.merge_base_sha
    if not merge_base or last_merged in ("", merge_base) or not git.contains(merge_base, last_merged):
        return None
    merges = git("rev-list", "--merges", "--first-parent", f"{merge_base}..HEAD").split()
    own_side = git("rev-parse", f"{merges[0]}^") if merges else last_merged
    hold(worktree.team, worktree.run.id, last_merged, own_side)
    return BeforeConflict(last_merged, own_side)


def _is_rewritten(worktree: Worktree, base: str, merge_base: str | None) -> bool:
    """Whether the user has amended, rebased or reset the base since it was last merged in."""
    last_merged = worktree.state.merge_base_sha
    return last_merged not in ("", merge_base) and not worktree.git.contains(base, last_merged)


def _rebase_onto_rewritten_base(worktree: Worktree, base: str, settings: Settings) -> None:
    """A plain merge would bring back what the user dropped. So merge the rewrite as one new commit."""
    git, run, state = worktree.git, worktree.run, worktree.state
    message = choose_message(worktree, settings)
    rewrite = git(
        "commit-tree", "--no-gpg-sign", "-p", state.merge_base_sha, f"{base}^{{tree}}", stdin=run.base
    )
    hold(worktree.team, run.id, rewrite)
    state.merge_base_sha = rewrite
    worktree.save_state()
    merge(worktree, rewrite, run.base, settings)
    git("update-ref", "HEAD", git("commit-tree", "-p", base, "HEAD^{tree}", stdin=message))


def _strip_managed_files(
    worktree: Worktree, merge_base: str, changes: list[ChangedFile], settings: Settings
) -> bool:
    """Take `.team/` and the copied files out of the agents' commits. False if they were in none.

    A copied file may hold a secret, so it has to leave the history too.
    """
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
    message = choose_message(worktree, settings)
    git("reset", "--quiet", "--soft", merge_base)
    if managed:
        git.for_paths("reset", "--quiet", merge_base, paths=managed)
    git("commit", "--quiet", "--allow-empty", "--cleanup=whitespace", "--file=-", stdin=message)
    worktree.skip_team_files()
    return True


def _rework(cause: str, evidence: str = "") -> ReworkRequired:
    return ReworkRequired(Objection(ReworkReason.REPOSITORY, cause, evidence))


def stopped_branch(branch: str) -> str:
    """Where `stop` keeps a copy, since a commit on the task's own branch would surprise its agents."""
    return f"{branch}-stopped"


def save_work(worktree: Worktree) -> SavedWork:
    """Put everything on the task's branch. If git cannot take it all, name the folder as one to keep."""
    run, git = worktree.run, worktree.repository
    is_all_in_git = not worktree.path.exists()
    if worktree.is_valid:
        with suppress(ToolError):
            worktree.clear_stale_locks()
            remove_placeholders(worktree.path, worktree.git)
            exclude_setup_outputs(worktree)
            left_out = commit_unfinished(worktree, run.branch)
            is_all_in_git = not (left_out or commit_guards.work_in_submodules(worktree))
    tip, base = git.branch_sha(run.branch), git.branch_sha(run.base)
    is_on_branch = tip is not None and not (base and git.contains(base, tip))
    files = []
    if is_on_branch and base:
        files = git.run("diff", "-z", "--name-only", f"{base}...{tip}").out.split("\0")[:-1]
    if (
        is_on_branch
        and (merged_base := worktree.state.merge_base_sha)
        and git.resolve(f"{merged_base}^{{commit}}")
    ):
        hold(worktree.team, run.id, merged_base)
    folder = None if is_all_in_git else worktree.path
    return SavedWork(is_on_branch, files, folder, worktree.state.merge_base_sha)


def commit_unfinished(worktree: Worktree, branch: str) -> list[str]:
    """Commit the worktree's files as they are to this branch. Return the paths that git cannot take."""
    git, run = worktree.git, worktree.run
    tree, left_out = working_tree(worktree)
    heads = [git.resolve("HEAD"), git.branch_sha(run.branch)]
    if worktree.is_merging:
        heads.append(git.resolve("MERGE_HEAD"))
    parents = git("merge-base", "--independent", *filter(None, heads)).split()
    commit = parents[0]
    if len(parents) > 1 or tree != git("rev-parse", f"{commit}^{{tree}}"):
        identity = () if git.run("var", "GIT_COMMITTER_IDENT").ok else _FALLBACK_IDENTITY
        options = ["--no-gpg-sign", *(word for parent in parents for word in ("-p", parent))]
        commit = git(*identity, "commit-tree", *options, tree, stdin=f"Unfinished: {run.task.title}\n")
    git("update-ref", f"refs/heads/{branch}", commit)
    return left_out


def working_tree(worktree: Worktree) -> tuple[str, list[str]]:
    """The tree of everything that is in the worktree now, and the paths that it has to leave out."""
    with TemporaryDirectory() as scratch:
        index = Path(scratch, "index")
        shutil.copy2(git_folder(worktree.path) / "index", index)
        git = task_git(worktree.team, worktree.run, worktree.path, index=index)
        left_out = list(
            commit_guards.forbidden_paths(worktree, git.paths("ls-files", "--others", "--exclude-standard"))
        )
        not_added = [*left_out, *read_status(git).false_edits]
        git("add", "--all", "--", ".", *(f":(exclude,literal){name}" for name in not_added))
        # In the middle of a merge, HEAD's `.team/` would undo what the base has committed there since.
        source = "MERGE_HEAD" if worktree.is_merging else "HEAD"
        staged = git.paths("diff", "--cached", "--name-only", "--no-renames", source, "--")
        if team_files := [name for name in staged if worktree.is_team_path(name)]:
            git.for_paths("reset", "--quiet", source, paths=team_files)
        return git("write-tree"), left_out
