"""Moves a Verifier's test files from its copy into a commit, and from there into the lead's worktree."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from cmux_team.adapters.sandbox import remove_placeholders
from cmux_team.adapters.workspace.blobs import blobs_in
from cmux_team.adapters.workspace.commit_guards import forbidden_paths
from cmux_team.adapters.workspace.untracked import is_cache, overlaps
from cmux_team.adapters.workspace.worktree import Worktree, task_git
from cmux_team.analysis.sources import is_test
from cmux_team.model.text import valid_text
from cmux_team.store.holds import hold
from cmux_team.system.git import Git, literal


def new_tests(copy: Worktree, base: str) -> list[str]:
    """The test files that the base lacks, whether or not the Verifier has staged or committed them."""
    with _index_of(copy, base) as git:
        remove_placeholders(copy.path, git)
        new = git.paths("ls-files", "--others", "--exclude-standard")
    left_out = (*copy.state.copied, *copy.state.excluded, *forbidden_paths(copy, new))
    return [
        name
        for name in filter(is_test, new)
        if name == valid_text(name)
        and _is_regular_file(copy.path / name)
        and not (copy.is_team_path(name) or overlaps(name, left_out))
        and not any(is_cache(copy.path / folder) for folder in Path(name).parents[:-1])
    ]


def commit_files(worktree: Worktree, base: str, paths: Collection[str]) -> str:
    """A commit on no branch: the base, with these files as the worktree has them."""
    with _index_of(worktree, base) as git:
        if present := [path for path in paths if os.path.lexists(worktree.path / path)]:
            git.for_paths("add", "--force", paths=present)
        commit = git("commit-tree", "--no-gpg-sign", "-p", base, git("write-tree"), stdin="Add tests")
    hold(worktree.team, worktree.run.id, commit)
    return commit


def taken_names(worktree: Worktree, commit: str, paths: Collection[str]) -> list[str]:
    """The commit's files whose place holds something else, in the worktree or on the latest base."""
    git = worktree.git
    on_base = {blob.path: blob.sha for blob in blobs_in(worktree.repository, worktree.base_sha(), paths)}

    def is_taken(name: str, sha: str) -> bool:
        path = worktree.path / name
        is_same = _is_regular_file(path) and git("hash-object", "--", name) == sha
        return on_base.get(name, sha) != sha or (os.path.lexists(path) and not is_same)

    return [name for name, sha, _ in blobs_in(worktree.repository, commit, paths) if is_taken(name, sha)]


def restore_files(worktree: Worktree, commit: str, paths: Collection[str]) -> None:
    """Make these files what they are in the commit. One that it lacks is deleted."""
    git = worktree.git
    worktree.clear_stale_locks()
    worktree.skip_team_files()  # git would pass over a file that an agent has hidden from it
    present = {blob.path for blob in blobs_in(worktree.repository, commit, paths)}
    if absent := set(paths) - present:
        git.for_paths("rm", "--quiet", "--force", "--ignore-unmatch", paths=absent)
        git("clean", "--quiet", "--force", "--", *literal(absent))
    if present:
        git.for_paths("checkout", "--quiet", commit, paths=present)


def _is_regular_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


@contextmanager
def _index_of(worktree: Worktree, commit: str) -> Iterator[Git]:
    with TemporaryDirectory(prefix="cmux-team-") as scratch:
        git = task_git(worktree.team, worktree.run, worktree.path, index=Path(scratch, "index"))
        git("read-tree", commit)
        yield git
