"""Puts a worktree's unfinished work on a branch, without hooks and without touching the worktree."""

import shutil
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from cmux_team.adapters.sandbox import remove_placeholders
from cmux_team.adapters.workspace.commit_guards import forbidden_paths, work_in_submodules
from cmux_team.adapters.workspace.status import read_status
from cmux_team.adapters.workspace.untracked import exclude_setup_outputs
from cmux_team.adapters.workspace.worktree import Worktree, task_git
from cmux_team.errors import ToolError
from cmux_team.model.candidate import SavedWork
from cmux_team.store.holds import hold
from cmux_team.store.team import git_folder

_FALLBACK_IDENTITY = ("-c", "user.name=cmux-team", "-c", "user.email=cmux-team@localhost")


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
            left_out = commit_wip(worktree, run.branch)
            is_all_in_git = not (left_out or work_in_submodules(worktree))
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


def commit_wip(worktree: Worktree, branch: str) -> list[str]:
    """Returns the paths that could not go on the branch."""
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
        left_out = list(forbidden_paths(worktree, git.paths("ls-files", "--others", "--exclude-standard")))
        not_added = [*left_out, *read_status(git).false_edits]
        git("add", "--all", "--", ".", *(f":(exclude,literal){name}" for name in not_added))
        staged = git.paths("diff", "--cached", "--name-only")
        if team_files := [name for name in staged if worktree.is_team_path(name)]:
            git.for_paths("reset", "--quiet", paths=team_files)
        return git("write-tree"), left_out
