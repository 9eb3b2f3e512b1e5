"""What a task may write to: in our sandbox (`sandbox: true`), and in an agent program's own."""

import os
import stat
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from cmux_team.errors import TeamError
from cmux_team.model.agent import Agent
from cmux_team.model.run import Run
from cmux_team.store.inbox import inbox_folder
from cmux_team.store.links import own_folders
from cmux_team.store.runs import AgentFiles, run_folder
from cmux_team.store.settings import live_settings
from cmux_team.store.team import OWNER_FILE, Team, common_git_folder, git_folder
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


def sandbox_problem(team: Team) -> str:
    """Why the sandbox cannot work for this team; empty if it can."""
    return _REFTABLE if has_reftable(team.repository) else bubblewrap.fault()


def sandbox_argv(
    team: Team,
    run: Run | None,
    *,
    checkout: Path | None = None,
    writable: Iterable[Path] = (),
    argv: Iterable[str] = (),
) -> list[str]:
    """What to put in front of a command of this task's, or with no task, of the Master's.

    The command may write to `checkout`, which by default is the task's worktree.
    """
    own = own_folders(team, run.id if run else "")
    git_paths, read_only = _checkout_paths(team, run, checkout or Path(run.worktree)) if run else ([], [])
    programs = [*argv, *os.get_exec_path()]
    needed = [
        team.repository,
        common_git_folder(team.repository),
        *map(Path, filter(os.path.isabs, programs)),
    ]
    return bubblewrap.argv(writable=[*own, *git_paths, *writable], read_only=read_only, needed=needed)


def sandbox_environment(team: Team, run: Run | None) -> dict[str, str]:
    """Home is read-only, so the usual caches go to a folder of the task's."""
    env = {"TMPDIR": "/tmp"}
    if run:
        cache = cache_folder(team, run.id)
        env |= {"XDG_CACHE_HOME": str(cache), "npm_config_cache": str(cache / "npm")}
    return env


def cache_folder(team: Team, task_id: str) -> Path:
    return run_folder(team, task_id) / "tools.cache"


def command_paths(team: Team, agent: Agent, worktree: Path, branch: str) -> list[Path]:
    """For an agent program's own sandbox: what commands may write besides the worktree."""
    return [
        *own_folders(team, agent.task_id),
        *commit_paths(team, worktree, branch),
        cache_folder(team, agent.task_id),
        AgentFiles(team, agent.id).rpc_dir,
        inbox_folder(team),
    ]


def commit_paths(team: Team, worktree: Path, branch: str) -> list[Path]:
    """The parts of the repository that a commit on a task's branch writes.

    Whoever can write a reftable can move the base, so it is left out. Commands can then stage their work,
    and the manager commits it.
    """
    common = common_git_folder(team.repository)
    paths = [git_folder(worktree), common / "objects", common / "lfs"]
    if has_reftable(team.repository):
        return paths
    prefix = branch.partition("/")[0]  # git writes a lock file beside the branch
    refs = [common / place / prefix for place in ("refs/heads", "logs/refs/heads")]
    if prefix != branch:
        for folder in refs:
            folder.mkdir(parents=True, exist_ok=True)  # a sandbox cannot open what does not exist
    return [*paths, *refs]


def has_reftable(checkout: Path) -> bool:
    """Whether the repository keeps all its refs in one table, and not in a file each."""
    return (common_git_folder(checkout) / "reftable").is_dir()


def disable_git_push(env: Mapping[str, str]) -> dict[str, str]:
    """Our sandbox leaves the network open. With these variables, a push over it fails."""
    prefixes = ("https://", "http://", "ssh://", "git://", "git@")
    rewrites = [("url.agents-may-not-push://.pushInsteadOf", prefix) for prefix in prefixes]
    return git_config_variables(env, *rewrites)


def remove_placeholders(worktree: Path, git: Git) -> None:
    """They stay behind if Claude Code is ended while a command runs. Call this before a commit."""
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


def _checkout_paths(team: Team, run: Run, worktree: Path) -> tuple[list[Path], list[Path]]:
    """What is writable, and what stays read-only within that because it tells git what to run."""
    if has_reftable(team.repository) and live_settings(team).settings.sandbox:  # turned on after `start`
        raise TeamError(f"The sandbox cannot work here: {_REFTABLE}")
    common = common_git_folder(team.repository)
    own = git_folder(worktree)
    cache = cache_folder(team, run.id)
    cache.mkdir(parents=True, exist_ok=True)
    if own.is_dir():
        (own / "config.worktree").touch()
    pointers = [own / name for name in ("commondir", "gitdir", "config.worktree", OWNER_FILE)]
    read_only = [worktree / ".git", *pointers, common / "objects/pack", common / "objects/info"]
    return [worktree, *commit_paths(team, worktree, run.branch), cache], read_only
