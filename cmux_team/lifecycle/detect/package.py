"""A folder that may hold a project, and the commands that are proposed for it."""

import shlex
import shutil
import tomllib
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from cmux_team.errors import TeamError
from cmux_team.store.files import read_regular_file
from cmux_team.system.git import Git

MAX_FILE_BYTES = 20_000_000
# A file that is missing, unreadable or of an unexpected shape raises one of these, and is no evidence.
UNREADABLE = (OSError, ValueError, TypeError, AttributeError, LookupError, RecursionError, TeamError)

_NOT_PACKAGES = {
    *("test", "tests", "__tests__", "e2e", "fixtures", "__fixtures__", "testdata", "fuzz"),
    *("doc", "docs", "example", "examples", "sample", "samples", "demo", "template", "templates"),
    *("bench", "benches", "benchmark", "benchmarks", "vendor", "third_party", "node_modules"),
}


class Commands(NamedTuple):
    setup: str | None = None
    check: str | None = None
    check_report: str | None = None
    allow: tuple[str, ...] = ()  # the project's everyday commands
    missing: tuple[str, ...] = ()  # programs that the project uses, and that are not installed
    left_out: tuple[str, ...] = ()  # a sentence on each set of tests that `check` does not run


class ProjectFiles:
    """A repository's files at one moment. What is read of them is cached for this object only."""

    def __init__(self, root: Path) -> None:
        self.root = root
        # An ignored file, such as a library's lock file, will not be in a worktree.
        self.files = frozenset(Git(root).paths("ls-files", "--cached", "--others", "--exclude-standard"))


class Package(NamedTuple):
    """A folder that may hold a project. Commands for it run from the top of the repository."""

    repository: ProjectFiles
    folder: PurePosixPath

    @property
    def files(self) -> frozenset[str]:
        return _files_in(self)

    def has(self, name: str) -> bool:
        return self.path(name) in self.repository.files

    def holds(self, name: str) -> bool:
        """Whether this is one of its files or folders."""
        return self.has(name) or any(file.startswith(f"{name}/") for file in self.files)

    def read(self, name: str) -> str:
        """Empty if the repository has no such file."""
        path = self.repository.root / self.folder / name
        return read_regular_file(path, MAX_FILE_BYTES) if self.has(name) else ""

    def toml(self, name: str, *table: str) -> dict[str, Any]:
        found = _read_toml(self, name)
        for key in table:
            found = found.get(key, {})
        return found

    def path(self, name: str) -> str:
        return str(self.folder / name)

    def inside(self, command: str) -> str:
        return f"cd {shlex.quote(f'./{self.folder}')} && {command}" if self.folder.name else command

    def and_parents(self) -> list["Package"]:
        """A workspace keeps one lock file for all its packages, in a folder above them."""
        return [self._replace(folder=folder) for folder in (self.folder, *self.folder.parents)]

    def below(self, manifests: Iterable[str]) -> list["Package"]:
        """The folders in it that have one of these files, without examples, fixtures and the like."""
        names = set(manifests)
        folders = {path.parent for path in map(PurePosixPath, self.files) if path.name in names}
        return [
            self._replace(folder=self.folder / folder)
            for folder in sorted(folders)
            if folder.name
            and all(map(may_be_package, folder.parts))
            and not self.has(f"{folder}/__init__.py")
        ]


@lru_cache
def _files_in(package: Package) -> frozenset[str]:
    prefix = f"{package.folder}/" if package.folder.name else ""
    return frozenset(
        name.removeprefix(prefix) for name in package.repository.files if name.startswith(prefix)
    )


@lru_cache
def _read_toml(package: Package, name: str) -> dict[str, Any]:
    return tomllib.loads(package.read(name))


def may_be_package(folder_name: str) -> bool:
    return folder_name.lower() not in _NOT_PACKAGES and not folder_name.startswith((".", "{{"))


def needing(program: str, commands: Commands) -> Commands:
    return commands if shutil.which(program) else Commands(missing=(program,))


def subcommands(program: str, *names: str) -> tuple[str, ...]:
    return tuple(f"{program} {name}" for name in names)
