"""What may not be committed or land, whatever the check says."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from cmux_team.engine.repository.worktree import Worktree, literal
from cmux_team.engine.setback import Setback
from cmux_team.model.run import Run
from cmux_team.model.text import last_lines

MAX_NEW_FILE = 50 * 1024 * 1024
MARKERS = r"^(<{7}|>{7})( |$)"
MEANT_MARKERS = "If a file is meant to hold such lines, give it `conflict-marker-size=32` in .gitattributes."
RESOLVE = "Edit each, or keep it as it is with `git add`."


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


def refuse_markers(worktree: Worktree, base: str, work: str) -> None:
    git = worktree.git
    sides = (work, base) if work == "--cached" else (base, work)
    suspects = git.paths("diff", "--name-only", "--no-renames", "--no-textconv", f"-G{MARKERS}", *sides)
    sizes = git.paths("check-attr", "conflict-marker-size", "--", *suspects) if suspects else []
    suspects = [
        name for name, size in zip(sizes[::3], sizes[2::3], strict=True) if size in ("unspecified", "7")
    ]
    if suspects and (found := git.query("grep", "-nE", "-e", MARKERS, work, "--", *literal(suspects))):
        raise Setback("markers", "conflict markers are left", f"{last_lines(found, 40)}\n{MEANT_MARKERS}")


def refuse_unresolved(worktree: Worktree, merge_head: Path) -> None:
    """A binary or deleted file's conflict has no markers, and `add` would silently pick one side."""
    run, began = worktree.run, merge_head.stat().st_mtime_ns
    conflicted = [
        worktree.path / name for name in worktree.git.paths("diff", "--name-only", "--diff-filter=U")
    ]
    if untouched := [path for path in conflicted if path.is_file() and path.stat().st_mtime_ns <= began]:
        names = "\n".join(str(path.relative_to(worktree.path)) for path in untouched)
        if (commit := merge_head.read_text().strip()) != run.conflicted_with:  # a kill kept it from the lead
            raise conflict(run, commit, run.base, names)
        raise Setback("markers", "conflicts are left unresolved", f"{names}\n{RESOLVE}")


def conflict(run: Run, commit: str, name: str, files: str) -> Setback:
    is_repeat, run.conflicted_with = run.conflicted_with == commit, commit
    run.revision += 1  # however it is resolved, that is a choice which nobody has judged
    return Setback("conflict", f"it conflicts with {name}", files, costs_attempt=is_repeat)


def work_in_submodules(worktree: Worktree) -> list[str]:
    """Edits and commits that exist only in this worktree's submodules, and would go with it."""
    if not (worktree.path / ".gitmodules").exists():
        return []
    unshared = "git status --porcelain; git rev-list -1 HEAD --not --remotes --tags"
    at_fork = f'$(git -C "$toplevel" rev-parse -q --verify "{worktree.run.fork}:$sm_path")'
    script = f'test -z "$({unshared} {at_fork})" || echo "$displaypath"'
    names = worktree.git("submodule", "--quiet", "foreach", "--recursive", script).splitlines()
    return [f"{name} is a submodule, with edits or commits that are nowhere else" for name in names]


def _is_submodule(worktree: Worktree, name: str) -> bool:
    declared = worktree.git.run("config", "--file=.gitmodules", "--get-regexp", r"\.path$").out
    return name.rstrip("/") in [line.partition(".path ")[2] for line in declared.splitlines()]


def _is_in_lfs(worktree: Worktree, name: str) -> bool:
    return worktree.git("check-attr", "filter", "--", name).endswith(": lfs")
