"""The symbolic links that must never land."""

import os
import shutil
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from cmux_team.adapters.workspace.worktree import Worktree, task_git


def link_problem(worktree: Worktree, name: str) -> str:
    """Why this link must not land; empty if it may."""
    path = worktree.path / name
    target = os.readlink(path)
    # By its text as well: a link that goes out and comes back in works in this one folder only.
    goes_out = os.path.normpath(os.path.join(os.path.dirname(name), target)).split("/")[0] in ("", "..")
    if goes_out or not Path(os.path.realpath(path)).is_relative_to(worktree.path):
        return f"is a link to {target}, which is outside the repository"
    return (
        "is a link in place of a folder that git ignores" if replaces_ignored_folder(worktree, name) else ""
    )


def replaces_ignored_folder(worktree: Worktree, name: str) -> bool:
    """`node_modules/` ignores no link of that name. Checking the link out would delete the real folder."""
    path = worktree.path / name
    if not path.is_symlink() or os.path.isfile(path):
        return False
    # git has to see a real folder there, so it is asked in a scratch tree with the same ignore files.
    with TemporaryDirectory() as scratch:
        Path(scratch, name).mkdir(parents=True)
        git = task_git(worktree.team, worktree.run, worktree.path, index=Path(scratch, "index"))
        for checkout in (worktree.path, worktree.team.repository):  # the task may have edited them
            for folder in PurePosixPath(name).parents:
                if (rules := checkout / folder / ".gitignore").is_file():
                    shutil.copyfile(rules, Path(scratch, folder, ".gitignore"))
            ask = (f"--work-tree={scratch}", "check-ignore", "--quiet", "--no-index", "--", f"./{name}")
            if git.query(*ask) is not None:
                return True
    return False
