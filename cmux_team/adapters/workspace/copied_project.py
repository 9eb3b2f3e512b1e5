"""A project that was copied in the middle of a task has records that name the original's worktrees.

The copy forgets them. Its tasks then start again from their branches, in worktrees of its own.
"""

import os
import shutil
from pathlib import Path

from cmux_team.errors import TeamError
from cmux_team.model.run import Run
from cmux_team.model.task import RunResult, Status
from cmux_team.store.files import atomic_write
from cmux_team.store.log import log
from cmux_team.store.runs import read_runs, remove_run_folder, worktrees_folder
from cmux_team.store.settings import live_settings
from cmux_team.store.task_sync import edit_tasks
from cmux_team.store.team import OWNER_FILE, Team, common_git_folder, git_folder


def forget_copied_runs(team: Team) -> None:
    """The caller holds the manager's lock."""
    for run in read_runs(team):
        if original := _original_of(team, run):
            run.has_unmerged_work = True
            with edit_tasks(team) as store:
                restart = RunResult(Status.READY, f"It was running in {original.root} when that was copied.")
                store.end_run(run, store[run.id].requested_result or restart)
            remove_run_folder(team, run.id)
            log(team, "copied_run_dropped", task=run.id, original=original.root)
    _forget_copied_worktrees(team)


def claim_worktrees_folder(team: Team) -> None:
    """A copy has the same `worktrees_dir` and the same task ids, so the two would take each other's."""
    folder = worktrees_folder(team, live_settings(team).settings)
    other = _other_team(team, folder / f".{OWNER_FILE}")
    if other and worktrees_folder(other, live_settings(other).settings) == folder:
        raise TeamError(
            f"The team in {other.root} keeps its worktrees in {folder} too. "
            'Give this one another "worktrees_dir" in .team/team.json.'
        )
    if folder.is_relative_to(team.repository):
        atomic_write(folder / ".gitignore", "*\n", durable=False)
    atomic_write(folder / f".{OWNER_FILE}", os.fsencode(team.root), durable=False)


def _original_of(team: Team, run: Run) -> Team | None:
    worktree = Path(run.worktree)
    if (worktree / ".git").is_file():
        return _other_team(team, git_folder(worktree) / OWNER_FILE)
    return _other_team(team, worktree.with_name(f".{OWNER_FILE}"))


def _forget_copied_worktrees(team: Team) -> None:
    """git would take the task's branch for checked out, and `git worktree repair` would take the worktree."""
    common = common_git_folder(team.repository)
    for owner_file in common.glob(f"worktrees/*/{OWNER_FILE}"):
        other = _other_team(team, owner_file)
        if other and common_git_folder(other.repository) != common:
            shutil.rmtree(owner_file.parent)


def _other_team(team: Team, owner_file: Path) -> Team | None:
    """The team that the file names, if it is another and still there. A moved project is not a copy."""
    if not owner_file.is_file():
        return None
    other = Team(Path(os.fsdecode(owner_file.read_bytes())))
    return other if other.folder.is_dir() and not other.root.samefile(team.root) else None
