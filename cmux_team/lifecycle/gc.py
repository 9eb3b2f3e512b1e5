"""`gc`: removes what is no longer needed. It never removes the only copy of any work."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import anyio

from cmux_team.adapters.environment import ENVIRONMENTS
from cmux_team.adapters.executors.local import tear_down_pool
from cmux_team.adapters.workspace.checkout import pool_folder
from cmux_team.adapters.workspace.spares import SPARES
from cmux_team.adapters.workspace.worktree import delete
from cmux_team.errors import TeamError
from cmux_team.model.permissions import Caller, Permission
from cmux_team.model.run import BRANCH_PREFIX, OTHER_BRANCH_PREFIX
from cmux_team.store.live import LiveTeam
from cmux_team.store.runs import KEPT, old_records, worktrees_folder
from cmux_team.store.services import ManagerRecord, base_branch, manager_is_running
from cmux_team.store.settings import load_settings
from cmux_team.store.task_store import TaskStore
from cmux_team.store.task_sync import read_tasks
from cmux_team.store.team import OWNER_FILE, Team, git_folder
from cmux_team.system.git import Git
from cmux_team.trace.pruning import has_expired, prune


class Leftover(NamedTuple):
    what: str
    remove: Callable[[], object] | None = None
    kept_because: str = ""


def collect_garbage(team: Team, caller: Caller, *, dry_run: bool) -> list[Leftover]:
    caller.require(Permission.MANAGE_TASKS)
    store, found = read_tasks(team), []
    # Worktrees go first, because git does not delete a branch that is checked out.
    for finder in (_worktrees, _spare_checkouts, _branches, _old_logs, _traces):
        for leftover in list(finder(store)):
            found.append(leftover)
            if leftover.remove and not dry_run:
                leftover.remove()
    return found


def _has_ended_task(store: TaskStore, name: str) -> bool:
    """Whether the name starts with the id of a task that has ended, which the manager no longer uses."""
    entry = store.entries.get(match[0]) if (match := re.match(r"\d+", name)) else None
    return entry is not None and not entry.is_open


def _worktrees(store: TaskStore) -> Iterator[Leftover]:
    team, git = store.team, Git(store.team.repository)
    for folder in sorted(worktrees_folder(team, load_settings(team)).glob("[0-9]*")):
        if not _has_ended_task(store, folder.name):
            continue
        if _holds_no_work(folder):
            yield Leftover(f"worktree {folder}", partial(_remove_worktree, git, folder))
        else:
            yield Leftover(f"folder {folder}", kept_because="it may hold work that is on no branch")
    if (kept := worktrees_folder(team, load_settings(team)) / KEPT).exists():
        yield Leftover(f"folder {kept}", kept_because="it has the only copy of files that git ignores")


def _spare_checkouts(store: TaskStore) -> Iterator[Leftover]:
    """These hold nobody's work, and only save time."""
    pool = pool_folder(store.team, load_settings(store.team))
    folders = {"check folders": pool, "spare worktrees": pool.with_name(SPARES)}
    if not store.history.open_runs():  # A task that is to go on needs what its `setup` has installed.
        folders["caches"] = pool.with_name(ENVIRONMENTS)

    async def tear_down() -> None:
        await tear_down_pool(LiveTeam(store.team, ManagerRecord(pid=0, tmux_socket="")))

    def remove(folder: Path) -> None:
        if folder == pool:
            anyio.run(tear_down)
        delete(folder)

    for what, folder in folders.items():
        if folder.exists() and not manager_is_running(store.team):
            yield Leftover(f"{what} {folder}", partial(remove, folder))


def _holds_no_work(folder: Path) -> bool:
    if "." in folder.name or not (git_folder(folder) / OWNER_FILE).exists():
        return False
    git = Git(folder)
    is_clean = not git("status", "--porcelain", "--ignore-submodules=none")
    return is_clean and bool(git("branch", "--contains", "HEAD", "--list", "*/*"))


def _remove_worktree(git: Git, folder: Path) -> None:
    delete(folder)
    git("worktree", "remove", "--force", str(folder))


def _branches(store: TaskStore) -> Iterator[Leftover]:
    team, git = store.team, Git(store.team.repository)
    prefixes = (BRANCH_PREFIX, OTHER_BRANCH_PREFIX)
    listing = (
        "for-each-ref",
        "--format=%(refname:lstrip=2)",
        *(f"refs/heads/{prefix}" for prefix in prefixes),
    )
    try:
        base = base_branch(team, load_settings(team))
    except TeamError:
        return
    merged = set(git(*listing, f"--merged=refs/heads/{base}").split()) - {base}
    in_use = {checkout.branch for checkout in git.checkouts()}
    for branch in git(*listing).split():
        if _has_ended_task(store, branch.partition("/")[2]):
            if branch in merged - in_use:
                yield Leftover(f"branch {branch}", partial(git, "branch", "--delete", "--force", branch))
            else:
                yield Leftover(
                    f"branch {branch}", kept_because=f"it is checked out, or has work that {base} lacks"
                )


def _old_logs(store: TaskStore) -> Iterator[Leftover]:
    for path in old_records(store.team, store.entries):
        yield Leftover(f"log {path}", path.unlink)


def _traces(store: TaskStore) -> Iterator[Leftover]:
    days = load_settings(store.team).trace.keep_days
    if has_expired(store.team, days):
        yield Leftover(f"traces older than {days:g} days", partial(prune, store.team, days))
