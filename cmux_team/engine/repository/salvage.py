"""Puts a worktree's unfinished work on a branch, without hooks and without touching the worktree."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from cmux_team.engine.repository.refusals import unfit
from cmux_team.engine.repository.worktree import Worktree, literal
from cmux_team.store.team import git_folder

_FALLBACK_IDENTITY = ("-c", "user.name=cmux-team", "-c", "user.email=cmux-team@localhost")


def stopped_branch(branch: str) -> str:
    """Where `stop` keeps a copy, since a commit on the task's own branch would surprise its agents."""
    return f"{branch}-stopped"


def working_tree(worktree: Worktree) -> tuple[str, list[str]]:
    """The tree of everything in the worktree now, and the paths that no tree should hold."""
    with TemporaryDirectory() as scratch:
        index = Path(scratch, "index")
        shutil.copy2(git_folder(worktree.path) / "index", index)
        git = worktree.git_with(index)
        left_out = list(unfit(worktree, git.paths("ls-files", "--others", "--exclude-standard")))
        git("add", "--all", "--", ".", *(f":(exclude,literal){name}" for name in left_out))
        if ours := [
            name for name in git.paths("diff", "--cached", "--name-only") if worktree.is_team_path(name)
        ]:
            git("reset", "--quiet", "--pathspec-from-file=-", stdin="\n".join(literal(ours)))
        return git("write-tree"), left_out


def salvage(worktree: Worktree, branch: str) -> list[str]:
    """Returns the paths that could not go on the branch."""
    git, run = worktree.git, worktree.run
    tree, left_out = working_tree(worktree)
    own = git_folder(worktree.path)
    heads = [
        git.resolve("HEAD"),
        git.branch_sha(run.branch),
        *([git.resolve("MERGE_HEAD")] * (own / "MERGE_HEAD").exists()),
    ]
    parents = git("merge-base", "--independent", *filter(None, heads)).split()
    commit = parents[0]
    if len(parents) > 1 or tree != git("rev-parse", f"{commit}^{{tree}}"):
        identity = () if git.run("var", "GIT_COMMITTER_IDENT").ok else _FALLBACK_IDENTITY
        options = ["--no-gpg-sign", *(word for parent in parents for word in ("-p", parent))]
        commit = git(*identity, "commit-tree", *options, tree, stdin=f"Unfinished: {run.task.title}\n")
    git("update-ref", f"refs/heads/{branch}", commit)
    return left_out
