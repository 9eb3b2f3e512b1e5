"""Runs the project's git hooks for a worktree. The manager's other git commands there run none."""

import os
from collections.abc import Callable
from pathlib import Path

from cmux_team.adapters.workspace.worktree import Worktree
from cmux_team.errors import ToolTimeout
from cmux_team.model.settings import Settings
from cmux_team.system.git import Git
from cmux_team.system.process import Result

SHORTEST_HOOK_TIMEOUT = 10.0
LONGEST_HOOK_TIMEOUT = 120.0
TIMEOUT_HINT = "It timed out: a git hook may hang, or a signer may be waiting for a passphrase."
# As an alias, a hook gets git's environment and the sandbox. `git hook run` needs git 2.36.
_RUN_HOOK = ("-c", "alias.run-hook=!true && exec", "run-hook")

Hook = Callable[[Settings, list[str]], Result]  # runs it with these arguments


def find_hook(worktree: Worktree, name: str) -> Hook | None:
    """All that git would run for this event, from a file or from its configuration. None if nothing."""
    git = worktree.git_with_hooks
    if git.configured_hooks() and git.run("hook", "list", name).ok:  # it fails in a git that ignores them
        run = ("hook", "run", "--ignore-missing", name, "--")
        return lambda settings, args: run_with_timeout(git, settings, *run, *args)
    return _find(git, worktree.hooks_folder / name)


def find_message_hook(worktree: Worktree) -> Hook | None:
    """Hook files that a tool generates, as husky does, may be in the user's checkout only."""
    path, own = worktree.hooks_folder / "commit-msg", find_hook(worktree, "commit-msg")
    users = None if _find(worktree.git_with_hooks, path) else _find(worktree.repository, path)
    if not (own and users):
        return own or users
    return lambda settings, args: users(settings, args) if (first := own(settings, args)).ok else first


def run_with_timeout(git: Git, settings: Settings, *args: str, stdin: str = "") -> Result:
    """Run a git command that may wait for a hook or a signer."""
    timeout = min(max(settings.check_timeout, SHORTEST_HOOK_TIMEOUT), LONGEST_HOOK_TIMEOUT)
    try:
        return git.run(*args, stdin=stdin, timeout=timeout)
    except ToolTimeout as error:
        raise ToolTimeout(f"{error} {TIMEOUT_HINT}") from None


def _find(git: Git, hook: Path) -> Hook | None:
    path = git.folder / hook
    if not (path.is_file() and os.access(path, os.X_OK)):
        return None
    return lambda settings, args: run_with_timeout(git, settings, *_RUN_HOOK, str(path), *args)
