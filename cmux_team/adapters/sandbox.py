"""`sandbox: true`: what agents, `setup`, `check` and git in a worktree may write to."""

import os
from collections.abc import Iterable
from pathlib import Path

from cmux_team.errors import TeamError
from cmux_team.model.run import BRANCH_PREFIX, Run
from cmux_team.store.links import own_folders
from cmux_team.store.runs import run_folder
from cmux_team.store.team import OWNER_FILE, Team, common_git_folder, git_folder
from cmux_team.system import bubblewrap

_REFTABLE = (
    "this repository keeps all its refs in one reftable, so a task's branch cannot be opened alone. "
    "`git refs migrate --ref-format=files` converts it."
)


def sandbox_problem(team: Team) -> str:
    """Why the sandbox cannot work for this team; empty if it can."""
    return _REFTABLE if _has_reftable(team) else bubblewrap.fault()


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
    opened, sealed = _worktree(team, run, checkout or Path(run.worktree)) if run else ([], [])
    programs = [*argv, *os.get_exec_path()]
    needed = [
        team.repository,
        common_git_folder(team.repository),
        *map(Path, filter(os.path.isabs, programs)),
    ]
    return bubblewrap.confine(writable=[*own, *opened, *writable], sealed=sealed, needed=needed)


def sandbox_environment(team: Team, run: Run | None) -> dict[str, str]:
    """Home is read-only, so the usual caches go to a folder of the task's."""
    env = {"TMPDIR": "/tmp"}
    if run:
        cache = _cache(team, run)
        env |= {"XDG_CACHE_HOME": str(cache), "npm_config_cache": str(cache / "npm")}
    return env


def _worktree(team: Team, run: Run, worktree: Path) -> tuple[list[Path], list[Path]]:
    """Enough of the repository to commit on the task's branch, and none of what tells git what to run."""
    if _has_reftable(team):  # the sandbox was turned on after `start`
        raise TeamError(f"The sandbox cannot work here: {_REFTABLE}")
    common = common_git_folder(team.repository)
    own = git_folder(worktree)
    refs = [common / place / BRANCH_PREFIX for place in ("refs/heads", "logs/refs/heads")]
    for folder in (*refs, _cache(team, run)):
        folder.mkdir(parents=True, exist_ok=True)
    if own.is_dir():
        (own / "config.worktree").touch()
    opened = [worktree, own, common / "objects", common / "lfs", *refs, _cache(team, run)]
    pointers = [own / name for name in ("commondir", "gitdir", "config.worktree", OWNER_FILE)]
    return opened, [worktree / ".git", *pointers, common / "objects/pack", common / "objects/info"]


def _has_reftable(team: Team) -> bool:
    return (common_git_folder(team.repository) / "reftable").is_dir()


def _cache(team: Team, run: Run) -> Path:
    return run_folder(team, run.id) / "tools.cache"
