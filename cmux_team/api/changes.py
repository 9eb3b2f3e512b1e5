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


def task_change(team: Team, caller: Caller, task_id: str, *, stat: bool = False) -> Change:
    git = Git(team.repository)
    diff_range, revision = _diff_range(team, task_id)
    if not diff_range:
        return Change("", [])
    if revision and not caller.agent_id:
        with suppress(OSError):
            write_record(shown_revision_path(team, task_id), revision, durable=False)
    patch = git(*WHOLE_DIFF, *(["--stat"] if stat else []), *diff_range, "--")
    return Change(patch, git.paths(*WHOLE_DIFF, "--name-only", *diff_range, "--"), revision)


def _diff_range(team: Team, task_id: str) -> tuple[tuple[str, ...], int | None]:
    entry, git = read_tasks(team)[task_id], Git(team.repository)
    if run := read_run(team, task_id):
        from cmux_team.adapters.workspace.unfinished import working_tree
        from cmux_team.adapters.workspace.worktree import Worktree

        if run.candidate and run.phase not in (Phase.PREPARING, Phase.WORKING, Phase.COMMITTING):
            return (run.candidate.base, run.candidate.head), run.revision
        if (worktree := Worktree(team, run)).is_valid:
            return (worktree.git("merge-base", "HEAD", worktree.base_sha()), working_tree(worktree)[0]), None
    work, history = entry.deliverable, read_history(team, task_id)
    if work and work.kind == "merged" and git.resolve(f"{work.sha}^{{commit}}"):
        return (f"{work.sha}^", work.sha), None
    if work and work.sha and history and history.run.candidate:
        return (history.run.candidate.base, history.run.candidate.head), None
    branch = entry.branch or (work.branch if work and work.kind == "branch" else "")
    base = f"refs/heads/{history.run.base}" if history else "HEAD"
    return ((f"{base}...refs/heads/{branch}",) if branch and git.branch_sha(branch) else ()), None
