"""What a task has changed, wherever its work is now: in a worktree, on a branch or landed."""

from contextlib import suppress
from typing import NamedTuple

from cmux_team.model.permissions import Caller
from cmux_team.model.run import Phase
from cmux_team.store.files import write_record
from cmux_team.store.runs import read_history, read_run, shown_revision_path
from cmux_team.store.task_sync import read_tasks
from cmux_team.store.team import Team
from cmux_team.system.git import WHOLE_DIFF, Git


class Change(NamedTuple):
    patch: str
    files: list[str]
    revision: int | None = None  # set once the work is committed; an approval can name it


class Comparison(NamedTuple):
    """The two commits or trees whose difference is a task's change."""

    old: str
    new: str
    revision: int | None = None


def task_change(team: Team, caller: Caller, task_id: str, *, stat: bool = False) -> Change:
    """A person's next `approve-task` is for this revision."""
    change = read_change(team, task_id, stat=stat)
    if change.revision and not caller.agent_id:
        with suppress(OSError):
            write_record(shown_revision_path(team, task_id), change.revision, durable=False)
    return change


def read_change(team: Team, task_id: str, *, stat: bool = False) -> Change:
    if not (comparison := find_comparison(team, task_id)):
        return Change("", [])
    old, new, revision = comparison
    git = Git(team.repository)
    patch = git(*WHOLE_DIFF, *(["--stat"] if stat else []), old, new, "--")
    return Change(patch, git.paths(*WHOLE_DIFF, "--name-only", old, new, "--"), revision)


def find_comparison(team: Team, task_id: str) -> Comparison | None:
    """None if the task has no work anywhere."""
    entry, git = read_tasks(team)[task_id], Git(team.repository)
    if run := read_run(team, task_id):
        from cmux_team.adapters.workspace.unfinished import working_tree
        from cmux_team.adapters.workspace.worktree import Worktree

        if run.candidate and run.phase not in (Phase.PREPARING, Phase.WORKING, Phase.COMMITTING):
            return Comparison(run.candidate.base, run.candidate.head, run.revision)
        if (worktree := Worktree(team, run)).is_valid:
            start = worktree.git("merge-base", "HEAD", worktree.base_sha())
            return Comparison(start, working_tree(worktree)[0])
    work, history = entry.deliverable, read_history(team, task_id)
    if work and work.kind == "merged" and git.resolve(f"{work.sha}^{{commit}}"):
        return Comparison(f"{work.sha}^", work.sha)
    if work and work.sha and history and history.run.candidate:
        return Comparison(history.run.candidate.base, history.run.candidate.head)
    branch = entry.branch or (work.branch if work and work.kind == "branch" else "")
    if branch and (tip := git.branch_sha(branch)):
        base = f"refs/heads/{history.run.base}" if history else "HEAD"
        return Comparison(git("merge-base", base, tip), tip)
    return None
