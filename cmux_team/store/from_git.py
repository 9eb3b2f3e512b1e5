"""Tells what git has done to the files of `.team/` from what a person has done."""

import os
from pathlib import Path

from cmux_team.store.team import Team, common_git_folder, git_folder
from cmux_team.system.git import Git, literal

SEARCHED_MOVES = 1000  # of HEAD's reflog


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
    stored = _modified(common_git_folder(team.repository) / "objects" / blob[:2] / blob[2:])
    if blob != git.resolve(f"HEAD:./{path.name}"):
        if stored > written:
            return False  # `git add` has stored it since
    elif stored >= written and _was_committed_since(git, path.name, written):
        return False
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
    folder = ("--", f":(literal){prefix}")
    # A switch writes the index before it moves HEAD. In between, only this finds the files that it removed.
    removed = git.paths("diff", "--cached", "--name-only", "--no-renames", "--diff-filter=D", *folder)
    stashes = git.run("log", "--walk-reflogs", "--format=%H", "refs/stash", "--").out.split()
    others = ("--ignore-missing", "--branches", "--remotes", *stashes, "--not", "HEAD")
    touched = git.paths("log", "--format=", "--name-only", "--root", "--full-history", *others, *folder)
    return {name.removeprefix(prefix) for name in {*removed, *touched} - set(git.paths("ls-files", *folder))}


def _was_committed_since(git: Git, name: str, written: int) -> bool:
    """Whether `git commit` has put this content into HEAD since it was written, and HEAD has kept it.

    The time of its blob is not enough: `git add -A` also touches that of a file which a switch just wrote.
    """
    commit, committed_at = git("log", "-1", "--format=%H %ct", "--", *literal([name])).split()
    moves = git.run("log", "--walk-reflogs", f"-{SEARCHED_MOVES}", "--format=%H %gs", "HEAD", "--").out
    later, is_made_here, _ = moves.partition(f"{commit} commit")
    if not is_made_here or int(committed_at) < written // 10**9:
        return False
    heads = {commit, *(line.split()[0] for line in later.split("\n") if line)}
    blobs = git.run("rev-parse", *(f"{head}:./{name}" for head in heads))
    return blobs.ok and len(set(blobs.out.split())) == 1


def _modified(path: Path) -> int:
    """The file's modification time in nanoseconds, or 0 if there is no such file."""
    try:
        return os.stat(path).st_mtime_ns
    except FileNotFoundError:
        return 0
