"""What agents wrote and git ignores. It does not land, and the worktree has its only copy."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from cmux_team.adapters.workspace.untracked import is_cache, is_installed, overlaps
from cmux_team.adapters.workspace.worktree import Worktree
from cmux_team.model.globs import matching
from cmux_team.model.settings import SETUP_INPUTS
from cmux_team.store.runs import kept_folder

# No agent writes these itself. Whatever is not listed is kept, in case one did.
_MADE_BY_TOOLS = (
    *("*.pyc", "*.o", "*.a", "*.so", "*.dylib", "*.dll", "*.exe", "*.class", "*.jar", "*.rlib", "*.beam"),
    *(".coverage", ".coverage.*", "*.tsbuildinfo", ".eslintcache", ".DS_Store", "*junit*.xml", "TEST-*.xml"),
    *("*.egg-info/", "htmlcov/", "lcov-report/", "CMakeFiles/", "surefire-reports/", ".nyc_output/"),
    *(".hypothesis/", ".next/", ".nuxt/", ".svelte-kit/", ".turbo/", ".parcel-cache/", ".dart_tool/"),
)
# At the top of a package, these folders are there for output.
_OUTPUT_FOLDERS = {"dist", "build", "_build", "out", "target", "obj", "bin", "coverage", "tmp", "log", "logs"}
_SOURCE_SUFFIXES = {
    *(
        ".py",
        ".pyi",
        ".js",
        ".jsx",
        ".mjs",
        ".cjs",
        ".ts",
        ".tsx",
        ".mts",
        ".cts",
        ".vue",
        ".svelte",
        ".astro",
    ),
    *(".go", ".rs", ".java", ".kt", ".scala", ".clj", ".cs", ".fs", ".swift", ".m", ".dart", ".zig", ".hs"),
    *(".c", ".h", ".cc", ".cpp", ".hpp", ".rb", ".php", ".pl", ".lua", ".ex", ".exs", ".erl", ".r", ".jl"),
    *(
        ".sh",
        ".sql",
        ".css",
        ".scss",
        ".html",
        ".proto",
        ".graphql",
        ".tf",
        ".json",
        ".yaml",
        ".yml",
        ".toml",
    ),
}


def ignored_files(worktree: Worktree) -> list[str]:
    """Every ignored file that an agent may have written."""
    state, found = worktree.state, set[str]()
    earlier, given = set(state.ignored_before_setup), (*state.copied, *state.setup_outputs)
    for entry in worktree.git.paths("ls-files", "--others", "--ignored", "--exclude-standard", "--directory"):
        if not worktree.is_team_path(entry):
            is_given = overlaps(entry, given)
            files = _files_in(worktree.path, entry.rstrip("/"))
            found.update(
                name for name in files if not is_given or name in earlier or _is_newer(worktree, name)
            )
    return sorted(found.difference(matching(found, _MADE_BY_TOOLS)))


def likely_sources(worktree: Worktree, names: list[str]) -> list[str]:
    """Those that look like work. One that the user's checkout has too is generated, or is private."""
    return [
        name
        for name in names
        if PurePosixPath(name).suffix.lower() in _SOURCE_SUFFIXES
        and not os.path.lexists(worktree.team.repository / name)
        and not _is_output(worktree, name)
    ]


def keep_ignored_files(worktree: Worktree) -> Path | None:
    """Copy them to a folder that outlives the worktree, and return it if it holds any."""
    folder = kept_folder(worktree.run)
    for name in ignored_files(worktree) if worktree.is_valid else ():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(worktree.path / name, folder / name)
    return folder if folder.exists() else None


def _files_in(checkout: Path, name: str) -> Iterator[str]:
    path = checkout / name
    if path.is_symlink() or not os.access(path, os.R_OK):
        return
    if path.is_file():
        yield name
    elif path.is_dir() and not (is_cache(path) or is_installed(path, for_certain=True)):
        for child in os.listdir(path):
            yield from _files_in(checkout, f"{name}/{child}")


def _is_newer(worktree: Worktree, name: str) -> bool:
    """Whether it was written after `setup` ended, and after the user's file if it is a copy."""
    since, original = worktree.state.setup_ended_ns, worktree.team.repository / name
    if name in worktree.state.copied and original.exists():
        since = max(since, original.stat().st_mtime_ns)
    return (worktree.path / name).stat().st_mtime_ns > since


def _is_output(worktree: Worktree, name: str) -> bool:
    """Whether it is in a folder that `setup` made, that has a tool's name, or that is there for output."""
    for folder in PurePosixPath(name).parents[:-1]:
        if f"{folder}/" in worktree.state.setup_outputs or folder.name.startswith("."):
            return True
        is_at_top = len(folder.parts) == 1 or matching(
            os.listdir(worktree.path / folder.parent), SETUP_INPUTS
        )
        if is_at_top and folder.name in _OUTPUT_FOLDERS and not worktree.git("ls-files", "--", f"./{folder}"):
            return True
    return False
