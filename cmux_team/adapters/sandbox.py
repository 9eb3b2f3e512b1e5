"""Enforces an `Environment` with bubblewrap, and clears up after Claude Code's own sandbox."""

import os
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from cmux_team.adapters.environment import RUNTIME_VARIABLE, Environment, has_reftable
from cmux_team.errors import TeamError
from cmux_team.store.team import Team, common_git_folder
from cmux_team.system import bubblewrap
from cmux_team.system.git import Git, git_config_variables

# While a command runs, Claude Code's sandbox on Linux puts an empty file at each of these that is missing.
PLACEHOLDERS = (
    *(".bash_profile", ".bashrc", ".profile", ".zprofile", ".zshrc", ".gitconfig", ".gitmodules"),
    *(".ripgreprc", ".idea", ".vscode", ".mcp.json", ".claude"),
)
_REFTABLE = (
    "this repository keeps all its refs in one reftable, so a task's branch cannot be opened alone. "
    "`git refs migrate --ref-format=files` converts it."
)
_COPIED_GIT_FILES = ("config", "hooks", "info", "HEAD", "packed-refs")


def sandbox_problem(team: Team) -> str:
    """Why `"sandbox": true` cannot work for this team, or nothing if it can."""
    return _REFTABLE if has_reftable(team.repository) else bubblewrap.fault()


def sandbox_argv(
    environment: Environment, *, writable: Iterable[Path] = (), argv: Iterable[str] = ()
) -> list[str]:
    """What to put in front of `argv` to run it in our sandbox, where it may also write `writable`."""
    repository = environment.team.repository
    if environment.run and environment.settings.sandbox and has_reftable(repository):
        raise TeamError(f"The sandbox cannot work here: {_REFTABLE}")  # It was turned on after `start`.
    programs = map(Path, filter(os.path.isabs, [*argv, *os.get_exec_path()]))
    return bubblewrap.isolate(
        writable=[*environment.writable, *writable],
        read_only=environment.read_only,
        needed=[repository, common_git_folder(repository), environment.folder, *programs],
    )


@contextmanager
def command_sandbox(environment: Environment) -> Iterator[list[str]]:
    """What to put in front of `setup` or `check`. It is empty where nothing confines them."""
    if environment.settings.sandbox:
        yield sandbox_argv(environment)
    elif environment.is_confined and not unconfined_commands_reason():
        with tempfile.TemporaryDirectory(dir=environment.team.run, ignore_cleanup_errors=True) as copy:
            yield _protect_users_files(environment, Path(copy))
    else:
        yield []


@cache
def unconfined_commands_reason() -> str:
    """Why `permissions: "sandboxed"` cannot confine `setup` and `check` here, or nothing if it can."""
    return bubblewrap.fault()


def _protect_users_files(environment: Environment, copy: Path) -> list[str]:
    """Only writes are stopped, so a database's or Docker's socket stays within reach.

    `git submodule update` and installers of hooks fail unless they can write git's configuration and hooks.
    They get a copy of those, which is thrown away.
    """
    common = common_git_folder(environment.team.repository)
    shared = []
    for path in common.iterdir():
        if path.name in _COPIED_GIT_FILES and path.is_dir():
            shutil.copytree(path, copy / path.name, symlinks=True)
        elif path.name in _COPIED_GIT_FILES:
            shutil.copy(path, copy)
        elif path.is_symlink():
            (copy / path.name).symlink_to(path.readlink())
        elif path.suffix != ".lock":
            shared.append(path)
    temporary = (
        "/tmp",
        "/var/tmp",
        *filter(None, map(environment.variables.get, ("TMPDIR", RUNTIME_VARIABLE))),
    )
    users = (Path("/"), Path.home(), environment.team.repository, environment.checkout.parent)
    return bubblewrap.protect(
        read_only=[*users, *shared, *environment.read_only],
        writable=[*map(Path, temporary), *environment.writable],
        replaced={common: copy},
    )


def disable_git_push(env: Mapping[str, str]) -> dict[str, str]:
    """Our sandbox leaves the network open. With these variables, a push over it fails."""
    prefixes = ("https://", "http://", "ssh://", "git://", "git@")
    rewrites = [("url.agents-may-not-push://.pushInsteadOf", prefix) for prefix in prefixes]
    return git_config_variables(env, *rewrites)


def remove_placeholders(worktree: Path, git: Git) -> None:
    """Delete those that stay behind if Claude Code is ended during a command. Call this before a commit."""
    if not any(_is_placeholder(worktree / name) for name in PLACEHOLDERS):
        return
    for name in git.paths("ls-files", "--others", "--exclude-standard"):
        if set(Path(name).parts) & set(PLACEHOLDERS) and _is_placeholder(worktree / name):
            (worktree / name).unlink(missing_ok=True)


def _is_placeholder(path: Path) -> bool:
    with suppress(OSError):
        status = path.lstat()
        return stat.S_ISREG(status.st_mode) and status.st_size == 0 and not status.st_mode & stat.S_IWUSR
    return False
