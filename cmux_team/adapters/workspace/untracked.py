"""The files in a checkout that do not land: copies, what `setup` made, caches, and what git ignores.

The worktree has the only copy of an ignored file that an agent wrote, so such a file is kept.
"""

import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from cmux_team.adapters.environment import excludes_file
from cmux_team.adapters.workspace.commit_guards import replaces_ignored_folder
from cmux_team.adapters.workspace.status import read_status
from cmux_team.adapters.workspace.worktree import Worktree
from cmux_team.model.globs import from_root, matching
from cmux_team.model.settings import SETUP_INPUTS, Settings
from cmux_team.store.files import atomic_write
from cmux_team.store.runs import kept_folder
from cmux_team.store.team import Team
from cmux_team.system.git import Git, literal

_CACHE_TAG = "CACHEDIR.TAG"
# Only a package manager makes a folder with one of these names, or with one of these files in it.
_PACKAGE_FOLDERS = {"node_modules", "bower_components", "__pypackages__", "Pods", ".tox", ".nox", ".pixi"}
_PACKAGE_MARKERS = ("pyvenv.cfg", "conda-meta", "composer/installed.json")
# `setup` installs into folders with these names too, but a person might also write in one.
_LIKELY_PACKAGE_FOLDERS = {"vendor", "deps", "packages", ".venv", "venv", ".bundle", ".yarn", ".terraform"}
_SUBMODULE_MODE = "160000"
MANY_FILES = 100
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


def files_to_copy(team: Team, globs: tuple[str, ...]) -> list[str]:
    """The untracked files of the user's checkout that `copy` and `.worktreeinclude` name."""
    git = Git(team.repository)
    names = untracked_matching(git, globs) if globs else []
    if (team.repository / ".worktreeinclude").is_file():
        names += _list_untracked(git, "--ignored", "--exclude-from=.worktreeinclude")
    ours = (".team/", f"{team.folder.relative_to(team.repository)}/")
    return sorted({name for name in names if not name.startswith(ours) and not name.endswith("/")})


def untracked_matching(git: Git, globs: tuple[str, ...]) -> list[str]:
    """List the untracked files that these globs match, from the top of the checkout."""
    globs = from_root(globs)
    # This only saves git from listing every untracked file. The globs themselves decide.
    beginnings = [re.split(r"[*?\[\\]", glob)[0].strip("/") + "*" for glob in globs if glob[0] != "!"]
    return matching(_list_untracked(git, "--", *beginnings), globs)


def copy_files(team: Team, names: list[str], checkout: Path) -> None:
    for name in names:
        source, target = team.repository / name, checkout / name
        if not os.path.lexists(target) and target.parent.resolve().is_relative_to(checkout):
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(source, target, follow_symlinks=source.is_file())


def setup_inputs_differ(git: Git, old: str, new: str, settings: Settings) -> bool:
    """Whether the new commit may need other packages installed. A moved submodule counts as an input."""
    if not git.resolve(f"{old}^{{commit}}"):
        return True
    changes = git.changes(old, new)
    has_moved_submodule = any(change.mode == _SUBMODULE_MODE for change in changes)
    return has_moved_submodule or bool(matching([change.path for change in changes], settings.setup_inputs))


def write_excludes(worktree: Worktree) -> None:
    """Our excludes file replaces the user's global one, so it begins with a copy of theirs."""
    names = worktree.state.copied + worktree.state.excluded
    if not names or worktree.copy:
        return
    config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    theirs = Path(worktree.repository.query("config", "--path", "core.excludesFile") or config / "git/ignore")
    start = theirs.read_bytes() if theirs.is_file() else b""
    atomic_write(excludes_file(worktree.team, worktree.run.id), start + b"\n" + exclude_patterns(names))


def exclude_patterns(names: Iterable[str]) -> bytes:
    """The lines of an excludes file that match exactly these paths."""
    return os.fsencode("".join("/" + re.sub(r"[][*?\\ ]", r"\\\g<0>", name) + "\n" for name in names))


def exclude_caches(worktree: Worktree, untracked: list[str]) -> list[str]:
    """Have git ignore build output and dependencies, and links to such folders. Returns the other files."""
    folders = {str(folder) for name in untracked for folder in PurePosixPath(name).parents[:-1]}
    caches: list[str] = []
    for folder in sorted(folders):  # a folder comes before those inside it
        if is_cache(worktree.path / folder) and not folder.startswith(tuple(caches)):
            caches.append(f"{folder}/")
    caches = [name for name in caches if not worktree.git("ls-files", "--", *literal([name]))]
    rest = [name for name in untracked if not name.startswith(tuple(caches))]
    links = [name for name in rest if replaces_ignored_folder(worktree, name)]
    if caches or links:
        worktree.state.excluded += caches + links
        worktree.save_state()
        write_excludes(worktree)
    return [name for name in rest if name not in links]


def note_dirty_files(worktree: Worktree) -> None:
    """Note the work so far, so that what `setup` changes can be told from it, even after a kill."""
    if worktree.state.dirty_before_setup is None:
        worktree.state.dirty_before_setup = [*_new_files(worktree), *_edited_files(worktree)]
        worktree.save_state()


def exclude_setup_outputs(worktree: Worktree) -> list[str]:
    """Have git ignore what `setup` made, and undo its edits. Returns the files that it had edited."""
    state = worktree.state
    if state.dirty_before_setup is None:
        return []
    made = set(_new_files(worktree)).difference(state.dirty_before_setup)
    edited = set(_edited_files(worktree)).difference(state.dirty_before_setup)
    state.excluded = sorted({*state.excluded, *made})
    state.setup_outputs = [
        name
        for name in list_all_untracked(worktree.git)
        if name in state.setup_outputs or not overlaps(name, state.ignored_before_setup)
    ]
    state.setup_ended_ns = time.time_ns()
    if edited:
        worktree.git.for_paths("checkout", paths=edited)
    state.dirty_before_setup = None
    worktree.save_state()
    write_excludes(worktree)
    return sorted(edited)


def is_installed(folder: Path, *, for_certain: bool = False) -> bool:
    """Whether this untracked folder holds the project's dependencies."""
    names = _PACKAGE_FOLDERS if for_certain else _PACKAGE_FOLDERS | _LIKELY_PACKAGE_FOLDERS
    return folder.name in names or any(os.path.exists(folder / marker) for marker in _PACKAGE_MARKERS)


def is_build_cache(folder: Path) -> bool:
    """Whether a tool has tagged it as its cache, as Cargo does with `target`."""
    return os.path.exists(folder / _CACHE_TAG)


def is_cache(folder: Path) -> bool:
    """Whether a tool fills this folder, so that nothing in it is anybody's work."""
    is_named = folder.name in ("__pycache__", "node_modules")
    return is_named or is_build_cache(folder) or os.path.exists(folder / "pyvenv.cfg")


def list_all_untracked(git: Git) -> list[str]:
    """List untracked files, ignored or not. A wholly untracked folder is one name, with a slash."""
    return _list_untracked(git, "--directory")


def overlaps(name: str, others: Iterable[str]) -> bool:
    """Whether it is one of the others, is inside one, or holds one."""
    return any(
        name == other
        or (other.endswith("/") and name.startswith(other))
        or (name.endswith("/") and other.startswith(name))
        for other in others
    )


def group_new_files(files: list[str], by_folder: list[str]) -> list[str]:
    """Name new files singly, so that an agent can add one beside them. A new folder of many is one name."""
    for folder in (name for name in by_folder if name.endswith("/")):
        outside = [name for name in files if not name.startswith(folder)]
        if len(files) - len(outside) > MANY_FILES:
            files = [*outside, folder]
    return files


def _new_files(worktree: Worktree) -> list[str]:
    files = _list_untracked(worktree.git, "--exclude-standard")
    if len(files) <= MANY_FILES:
        return files
    return group_new_files(files, _list_untracked(worktree.git, "--exclude-standard", "--directory"))


def _edited_files(worktree: Worktree) -> list[str]:
    return read_status(worktree.git).unstaged


def _list_untracked(git: Git, *options: str) -> list[str]:
    return git.paths("ls-files", "--others", *options)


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
