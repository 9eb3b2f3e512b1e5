"""Runs git. Callers read exit codes and porcelain, never messages."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, ClassVar, NamedTuple

from cmux_team.errors import ToolError, ToolTimeout
from cmux_team.system import process
from cmux_team.system.process import Result

TIMEOUT = 120.0
CHUNK_BYTES = 1024 * 1024
REFTABLE_LOCK = "reftable/tables.list.lock"  # in a git folder. It stands for the locks of all refs
# A diff that somebody judges: no setting may hide a part of it, or hand it to another program.
WHOLE_DIFF = ("diff", "--no-ext-diff", "--no-textconv", "--ignore-submodules=none")

# Set inside a git hook, these would send every command to another repository.
LOCATION_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")
_UNATTENDED = {"GIT_TERMINAL_PROMPT": "0", "GIT_EDITOR": "true", "GIT_OPTIONAL_LOCKS": "0"}
# git's own clean-up would go on in the background, at the same time as our next command.
_NO_AUTO_GC = ("gc.auto=0", "maintenance.auto=false")
# How a person likes git's output must not change what we read in it.
_PLAIN_OUTPUT = (
    "color.ui=false",
    "color.diff=false",
    "color.grep=false",
    "core.quotePath=false",
    "diff.noprefix=false",
    "log.showSignature=false",
    "status.showUntrackedFiles=normal",
)
# These run no hook, so they need no look at the configuration first.
_READING = {
    *("cat-file", "config", "diff", "diff-index", "diff-tree", "grep", "log", "ls-files", "ls-tree"),
    *("merge-base", "rev-list", "rev-parse", "show", "status", "var"),
}


def literal(paths: Iterable[str]) -> list[str]:
    return [f":(literal){path}" for path in paths]


def git_config_variables(env: Mapping[str, str], *entries: tuple[str, str]) -> dict[str, str]:
    """The variables that add these keys and values to the git settings in `env`."""
    count = int(env.get("GIT_CONFIG_COUNT") or 0)
    variables = {"GIT_CONFIG_COUNT": str(count + len(entries))}
    for index, (key, value) in enumerate(entries, start=count):
        variables |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
    return variables


class ChangedFile(NamedTuple):
    path: str
    status: str  # A, D, M or T, as in `git diff --raw`
    mode: str
    old_sha: str
    new_sha: str


class Checkout(NamedTuple):
    path: Path
    branch: str | None


class Git:
    """git, in one folder."""

    # Locks that every git we start inherits, so that they are held until the last one ends.
    held_locks: ClassVar[list[int]] = []

    def __init__(
        self,
        folder: Path,
        *config: str,
        hooks: bool = True,
        index: Path | None = None,
        sandbox_argv: Sequence[str] = (),
        env: Mapping[str, str] = os.environ,
    ) -> None:
        self.folder, self._sandbox_argv, self._runs_hooks = folder, sandbox_argv, hooks
        self._inherited = env
        self._env = _UNATTENDED | ({"GIT_INDEX_FILE": str(index)} if index else {})
        settings = (
            *_NO_AUTO_GC,
            *_PLAIN_OUTPUT,
            *config,
            *([] if hooks else [f"core.hooksPath={os.devnull}"]),
        )
        self._options = [word for setting in settings for word in ("-c", setting)]

    def run(
        self,
        *args: str,
        stdin: str = "",
        timeout: float = TIMEOUT,
        raw: bool = False,
        output: IO[bytes] | None = None,
    ) -> Result:
        """Run git, whatever its exit code.

        `raw` output keeps bytes that are not UTF-8, as `os.fsdecode` does.
        """
        env = {name: value for name, value in self._inherited.items() if name not in LOCATION_VARIABLES}
        if not self._runs_hooks and args[0] not in _READING:
            env |= git_config_variables(
                env, *((f"{hook}.enabled", "false") for hook in self.configured_hooks())
            )
        try:
            return process.run(
                [*self._sandbox_argv, "git", *self._options, *args],
                cwd=self.folder,
                env=env | self._env,
                stdin=stdin,
                timeout=timeout,
                keep_open=self.held_locks,
                errors="surrogateescape" if raw else "replace",
                output=output,
            )
        except ToolTimeout:
            raise ToolTimeout(f"`git {args[0]}` did not finish within {timeout:g} s.") from None

    def __call__(
        self,
        *args: str,
        stdin: str = "",
        timeout: float = TIMEOUT,
        raw: bool = False,
        output: IO[bytes] | None = None,
    ) -> str:
        """The output of a command that has to work."""
        result = self.run(*args, stdin=stdin, timeout=timeout, raw=raw, output=output)
        if not result.ok:
            raise ToolError(f"`git {args[0]}` failed in {self.folder}: {result.output[-2000:]}")
        return result.out.removesuffix("\n")

    def query(self, *args: str) -> str | None:
        """The output of a query, or None where git says no by exiting 1."""
        result = self.run(*args)
        if result.code not in (0, 1):
            raise ToolError(f"`git {args[0]}` failed in {self.folder}: {result.output[-2000:]}")
        return result.out.removesuffix("\n") if result.ok else None

    def configured_hooks(self) -> list[str]:
        """Each `hook.<name>` of the configuration. git 2.54 and newer run them, despite `core.hooksPath`."""
        query = ("config", "--null", "--name-only", "--get-regexp", r"^hook\..+\.event$")
        keys = Git(self.folder).run(*query, raw=True).out.split("\0")[:-1]
        return sorted({key.removesuffix(".event") for key in keys})

    def paths(self, command: str, *args: str) -> list[str]:
        return self(command, "-z", *args, raw=True).split("\0")[:-1]

    def changes(self, old: str, new: str) -> list[ChangedFile]:
        """The files that differ between two commits. A rename is a deletion and an addition."""
        words, changes = self.paths("diff-tree", "-r", "--no-renames", "--no-abbrev", old, new), []
        for facts, path in zip(words[::2], words[1::2], strict=True):
            _, mode, old_sha, new_sha, status = facts.split()
            changes.append(ChangedFile(path, status, mode, old_sha, new_sha))
        return changes

    def read_chunks(self, *args: str) -> Iterator[bytes]:
        """The output of a command, which may be larger than memory."""
        with TemporaryFile() as output:
            self(*args, output=output)
            size = output.seek(0, os.SEEK_END)
            output.seek(0)
            yield from _chunks(output, size)

    def read_objects(self, shas: Sequence[str]) -> Iterator[Iterator[bytes]]:
        """The chunks of each object, with one process. Read an object before you ask for the next."""
        with TemporaryFile() as output:
            self("cat-file", "--batch", stdin="\n".join(shas), output=output)
            start = 0
            for _ in shas:
                output.seek(start)
                size = int(output.readline().split()[2])
                start = output.tell() + size + 1
                yield _chunks(output, size)

    def for_paths(self, *args: str, paths: Iterable[str]) -> None:
        """Run a command on any number of files, whose names are taken literally."""
        self(*args, "--pathspec-from-file=-", "--pathspec-file-nul", stdin="\0".join(literal(paths)))

    def resolve(self, revision: str) -> str | None:
        return self.query("rev-parse", "--quiet", "--verify", "--end-of-options", revision)

    def branch_sha(self, branch: str) -> str | None:
        return self.resolve(f"refs/heads/{branch}")

    def current_branch(self) -> str | None:
        ref = self.query("symbolic-ref", "--quiet", "HEAD")
        return ref.removeprefix("refs/heads/") if ref else None

    def contains(self, descendant: str, commit: str) -> bool:
        return self.query("merge-base", "--is-ancestor", commit, descendant) is not None

    def checkouts(self) -> list[Checkout]:
        """The main checkout and every worktree."""
        found = []
        for block in self("worktree", "list", "--porcelain").strip().split("\n\n"):
            facts = dict(line.partition(" ")[::2] for line in block.split("\n"))
            branch = facts["branch"].removeprefix("refs/heads/") if "branch" in facts else None
            found.append(Checkout(Path(facts["worktree"]), branch))
        main = found[0]
        if main.branch and not (main.path / ".git").exists():
            found[0] = main._replace(path=self._checkout_of(main.path))
        return found

    def _checkout_of(self, git_folder: Path) -> Path:
        """The checkout that a listed path stands for. For a submodule, git lists its git folder instead."""
        if Path(self("rev-parse", "--absolute-git-dir")) == git_folder:
            return self.folder
        return (git_folder / (self.query("config", "core.worktree") or "")).resolve()


def _chunks(file: IO[bytes], size: int) -> Iterator[bytes]:
    for done in range(0, size, CHUNK_BYTES):
        yield file.read(min(CHUNK_BYTES, size - done))
