"""What lies in a worktree without being part of its commit: tools' caches, and files that git ignores."""

import os
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from urllib.parse import quote, unquote

from cmux_team.engine.repository.worktree import Worktree, delete, literal

_CACHE_NAMES = {"__pycache__", "node_modules"}
_CACHE_MARKERS = ("CACHEDIR.TAG", "pyvenv.cfg")
MANY_FILES = 100


def caches_among(worktree: Worktree, untracked: Iterable[str]) -> list[str]:
    """The folders of build output or dependencies that hold any of these files."""
    folders = {str(folder) for name in untracked for folder in PurePosixPath(name).parents[:-1]}
    caches = [f"{folder}/" for folder in sorted(folders) if _is_cache(worktree.path / folder)]
    outermost = [name for name in caches if not any(name.startswith(up) and name != up for up in caches)]
    return [name for name in outermost if not worktree.git("ls-files", "--", *literal([name]))]


def survey(worktree: Worktree) -> tuple[set[str], set[str]]:
    """The untracked files, and the edited ones."""
    return set(_untracked(worktree)), set(worktree.git.paths("diff", "--name-only"))


def disown_setup(worktree: Worktree) -> None:
    """What `setup` made or rewrote is not the task's work, even if it was cut short."""
    run = worktree.run
    if not run.before_setup:
        return
    made, rewritten = map(set.difference, survey(worktree), run.before_setup)
    run.set_up, run.furnished = sorted({*run.set_up, *made}), _everything_else(worktree)
    worktree.exclude_ours()
    if rewritten:
        worktree.git("checkout", "--pathspec-from-file=-", stdin="\n".join(literal(rewritten)))
        run.notes.append(
            f"`setup` changed tracked files, which were put back: {', '.join(sorted(rewritten))}."
        )
    run.before_setup = None


def put_ignored_away(worktree: Worktree) -> list[str]:
    """An ignored file that an agent made would help the check to pass, and then not land."""
    run, away = worktree.run, worktree.ignored_files
    given = [*run.furnished, *run.copied]
    names = [
        name
        for name in _everything_else(worktree)
        if not any(map(name.startswith, given)) and not any(other.startswith(name) for other in given)
        if not _is_cache(worktree.path / name)
    ]
    for name in names:
        away.mkdir(exist_ok=True)
        if not os.path.lexists(target := away / quote(name.rstrip("/"), safe="")):
            (worktree.path / name).rename(target)
    return names


def bring_ignored_back(worktree: Worktree) -> None:
    away = worktree.ignored_files
    for path in away.glob("*"):
        target = worktree.path / unquote(path.name)
        if target.parent.is_dir() and target.parent.resolve().is_relative_to(worktree.path):
            delete(target)  # what a check has made there since
            path.rename(target)
    delete(away)


def _untracked(worktree: Worktree) -> list[str]:
    """File by file, so that an agent can still add one beside them. A crowded folder counts as one."""
    files = _others(worktree, "--exclude-standard")
    for folder in _others(worktree, "--exclude-standard", "--directory") if len(files) > MANY_FILES else ():
        rest = [name for name in files if not name.startswith(folder)]
        if len(files) - len(rest) > MANY_FILES:
            files = [*rest, folder]
    return files


def _everything_else(worktree: Worktree) -> list[str]:
    """All that is not tracked, ignored or not, by its topmost name."""
    return [name for name in _others(worktree, "--directory") if not worktree.is_team_path(name)]


def _is_cache(folder: Path) -> bool:
    return folder.name in _CACHE_NAMES or any(os.path.exists(folder / marker) for marker in _CACHE_MARKERS)


def _others(worktree: Worktree, *options: str) -> list[str]:
    return worktree.git.paths("ls-files", "--others", *options)
