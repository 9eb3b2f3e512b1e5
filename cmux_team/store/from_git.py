"""Tells what git has done to the files of `.team/` from what a person has done."""

import os
from pathlib import Path

from cmux_team.store.team import Team, common_git_folder, git_folder
from cmux_team.system.git import Git


def is_git_busy(team: Team) -> bool:
    return (git_folder(team.repository) / "index.lock").exists()


def was_written_by_git(team: Team, path: Path) -> bool:
    """True if git had this content before the file was written, and was at work when it was or later.

    So a person's save counts as their own even if it repeats an old version, or is committed at once.
    Where the times cannot tell, the answer is git.
    """
    own = git_folder(team.repository)
    if not own.exists():
        return False
    git, written = Git(path.parent), _modified(path)
    blob = git("hash-object", "--", str(path.resolve()))
    if not git.run("cat-file", "-e", blob).ok:
        return False
    if _modified(common_git_folder(team.repository) / "objects" / blob[:2] / blob[2:]) > written:
        return False  # `git add` has stored it since
    # A checkout writes the index last. `git restore --source` only takes the index's lock.
    is_in_index = blob == git.resolve(f":./{path.name}")
    return is_git_busy(team) or _modified(own / "index" if is_in_index else own) >= written


def files_kept_elsewhere(team: Team) -> set[str]:
    """The files of `.team/` that another branch or the stash has, and that git does not track here.

    git would refuse to switch back, or to pop the stash, if we wrote them again.
    """
    if not git_folder(team.repository).exists():
        return set()
    git, prefix = Git(team.repository), f"{team.folder.relative_to(team.repository)}/"
    others = ("--ignore-missing", "--branches", "--remotes", "refs/stash", "--not", "HEAD")
    folder = ("--", f":(literal){prefix}")
    touched = git.paths("log", "--format=", "--name-only", "--root", "--full-history", *others, *folder)
    return {name.removeprefix(prefix) for name in set(touched) - set(git.paths("ls-files", *folder))}


def _modified(path: Path) -> int:
    """In nanoseconds, or 0 if there is no such file."""
    try:
        return os.stat(path).st_mtime_ns
    except FileNotFoundError:
        return 0
