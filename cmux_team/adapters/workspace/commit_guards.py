"""What the manager refuses to commit, whatever the check would say: conflicts, huge files, unsafe links."""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from cmux_team.adapters.workspace.worktree import Worktree, task_git
from cmux_team.model.candidate import (
    BeforeConflict,
    MergeConflict,
    Objection,
    ReworkReason,
    ReworkRequired,
    size_problem,
)
from cmux_team.model.text import last_lines
from cmux_team.store.holds import hold
from cmux_team.store.team import git_folder
from cmux_team.system.git import literal

_MARKERS = r"^(<{7}|>{7})( |$)"


def forbidden_paths(worktree: Worktree, new: Iterable[str]) -> dict[str, str]:
    """The new paths that git would not really store, or that must be in no history, and why."""
    found = {}
    for name in new:
        path = worktree.path / name
        with suppress(OSError):
            if path.is_symlink():
                if problem := link_problem(worktree, name):
                    found[name] = problem
            elif path.is_dir():
                if not _is_submodule(worktree, name):
                    found[name] = "is a git repository of its own"
            elif (problem := size_problem(name, os.lstat(path).st_size)) and not _is_in_lfs(worktree, name):
                found[name] = problem
    return found


def reject_forbidden_paths(worktree: Worktree, new: Iterable[str]) -> None:
    if found := forbidden_paths(worktree, new):
        evidence = "\n".join(f"{name} {why}" for name, why in found.items())
        cause = "it adds a nested repository, a huge file or an unsafe link"
        raise ReworkRequired(Objection(ReworkReason.REPOSITORY, cause, evidence))


def reject_conflict_markers(worktree: Worktree, base: str, work: str) -> None:
    """`work` is a commit, or `--cached` for the index."""
    git = worktree.git
    sides = (work, base) if work == "--cached" else (base, work)
    suspects = git.paths("diff", "--name-only", "--no-renames", "--no-textconv", f"-G{_MARKERS}", *sides)
    if not suspects:
        return
    attributes = git.paths("check-attr", "conflict-marker-size", "--", *suspects)  # name, key, value
    marker_sizes = dict(zip(attributes[::3], attributes[2::3], strict=True))
    suspects = [name for name in suspects if marker_sizes[name] in ("unspecified", "7")]
    if suspects and (found := git.query("grep", "-nE", "-e", _MARKERS, work, "--", *literal(suspects))):
        evidence = last_lines(found, 40)
        raise ReworkRequired(Objection(ReworkReason.MARKERS, "conflict markers are left", evidence))


def reject_untouched_conflicts(worktree: Worktree) -> None:
    """The conflict of a binary or deleted file has no markers, and `git add` would pick a side in silence."""
    merge_head = git_folder(worktree.path) / "MERGE_HEAD"
    merge_began = merge_head.stat().st_mtime_ns
    untouched = [
        name
        for name in conflicted_files(worktree)
        if (path := worktree.path / name).is_file() and path.stat().st_mtime_ns <= merge_began
    ]
    if not untouched:
        return
    commit = merge_head.read_text().strip()
    if commit != worktree.run.conflicted_with:  # the manager was killed before it told the lead
        raise describe_conflict(worktree, worktree.run.base, untouched)
    evidence = "\n".join(untouched)
    raise ReworkRequired(Objection(ReworkReason.MARKERS, "conflicts are left unresolved", evidence))


def describe_conflict(worktree: Worktree, name: str, files: list[str]) -> MergeConflict:
    """Describe the conflict of the merge that is in progress."""
    head, theirs = worktree.git("rev-parse", "HEAD", "MERGE_HEAD").split()
    merge_base = worktree.git.query("merge-base", head, theirs)
    hold(worktree.team, worktree.run.id, head, merge_base or "")  # the resolution is compared with them
    return MergeConflict(theirs, name, files, BeforeConflict(merge_base, head) if merge_base else None)


def conflicted_files(worktree: Worktree) -> list[str]:
    return worktree.git.paths("diff", "--name-only", "--diff-filter=U")


def work_in_submodules(worktree: Worktree) -> list[str]:
    """Edits and commits that exist only in this worktree's submodules, and would be deleted with it."""
    if not (worktree.path / ".gitmodules").exists():
        return []
    unshared = "git status --porcelain; git rev-list -1 HEAD --not --remotes --tags"
    on_base = f'$(git -C "$toplevel" rev-parse -q --verify "{worktree.state.merge_base_sha}:$sm_path")'
    script = f'test -z "$({unshared} {on_base})" || echo "$displaypath"'
    names = worktree.git("submodule", "--quiet", "foreach", "--recursive", script).splitlines()
    return [f"{name} is a submodule, with edits or commits that are nowhere else" for name in names]


def _is_submodule(worktree: Worktree, name: str) -> bool:
    declared = worktree.git.run("config", "--file=.gitmodules", "--get-regexp", r"\.path$").out
    return name.rstrip("/") in [line.partition(".path ")[2] for line in declared.splitlines()]


def _is_in_lfs(worktree: Worktree, name: str) -> bool:
    return worktree.git("check-attr", "filter", "--", name).endswith(": lfs")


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
