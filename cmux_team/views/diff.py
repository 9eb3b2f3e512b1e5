"""What a task has changed, wherever its work is now: in a worktree, on a branch or landed."""

import re
from contextlib import suppress
from typing import NamedTuple

from cmux_team.errors import TeamError
from cmux_team.model.events import Shown
from cmux_team.model.parts import delivered_work
from cmux_team.model.permissions import Caller
from cmux_team.model.run import Phase
from cmux_team.store.history import History
from cmux_team.store.runs import last_ended_run, read_run
from cmux_team.store.task_sync import read_tasks
from cmux_team.store.team import Team
from cmux_team.system.git import WHOLE_DIFF, Git


class Change(NamedTuple):
    patch: str
    files: list[str]
    revision: int | None = None  # set once the work is committed; an approval can name it
    change_id: str = ""
    version: str = ""  # see `Comparison.version`


class Comparison(NamedTuple):
    """The two commits or trees whose difference is a task's change."""

    old: str
    new: str
    revision: int | None = None
    change_id: str = ""

    @property
    def version(self) -> str:
        """Names exactly these lines and their numbers. A revision does not: it outlasts a newer base."""
        return f"{self.old}..{self.new}"

    @classmethod
    def of_version(cls, version: str) -> "Comparison":
        if not (names := re.fullmatch(r"([0-9a-f]{7,64}\^?)\.\.([0-9a-f]{7,64})", version)):
            raise TeamError(f"{version!r} is no version of a diff. Look at the diff again.")
        return cls(names[1], names[2])


def show_change(team: Team, caller: Caller, task_id: str, *, stat: bool = False) -> Change:
    """For a person who asks to see it: their next `approve-task` is for this revision."""
    change = read_change(team, task_id, stat=stat)
    if change.revision and not caller.agent_id:
        with suppress(OSError):
            shown = Shown(change.revision, change.change_id, change.version, task_id=task_id, by=caller.name)
            History(team).append(shown)
    return change


def read_change(team: Team, task_id: str, *, stat: bool = False) -> Change:
    """The change of a task that is split is that of each finished part, one after the other."""
    store = read_tasks(team)
    if store[task_id].split and (work := delivered_work(store[task_id].parts, store.entries)):
        changes = [read_change(team, part.id, stat=stat) for part in work]
        files = dict.fromkeys(path for change in changes for path in change.files)
        return Change("\n".join(change.patch for change in changes), list(files))
    return read_comparison(team, find_comparison(team, task_id), stat=stat)


def read_comparison(team: Team, comparison: Comparison | None, *, stat: bool = False) -> Change:
    if not comparison:
        return Change("", [])
    old, new, revision, change_id = comparison
    git = Git(team.repository)
    patch = git(*WHOLE_DIFF, *(["--stat"] if stat else []), old, new, "--")
    files = git.paths(*WHOLE_DIFF, "--name-only", old, new, "--")
    return Change(patch, files, revision, change_id, comparison.version)


def old_paths(team: Team, comparison: Comparison) -> dict[str, str]:
    """For each file that the diff shows as renamed or copied, the path that it had before."""
    options = ("--name-status", "--diff-filter=RC")
    words = Git(team.repository).paths(*WHOLE_DIFF, *options, comparison.old, comparison.new, "--")
    return dict(zip(words[2::3], words[1::3], strict=True))


def is_same_change(team: Team, first: Comparison | None, second: Comparison | None) -> bool:
    """Whether a person who has read one has read the other. A commit, or a newer base, changes nothing."""

    def trees(comparison: Comparison | None) -> tuple[str, str] | None:
        if not comparison:
            return None
        old, new = Git(team.repository)("rev-parse", *(f"{each}^{{tree}}" for each in comparison[:2])).split()
        return None if old == new else (old, new)

    if first and second and first.change_id and first.change_id == second.change_id:
        return True
    return first == second or trees(first) == trees(second)


def find_comparison(team: Team, task_id: str) -> Comparison | None:
    """None if the task has no work anywhere."""
    entry, git = read_tasks(team)[task_id], Git(team.repository)
    if run := read_run(team, task_id):
        from cmux_team.adapters.workspace.commits import working_tree
        from cmux_team.adapters.workspace.worktree import Worktree

        if run.candidate and run.phase not in (
            Phase.PREPARING,
            Phase.WORKING,
            Phase.VERIFYING,
            Phase.COMMITTING,
        ):
            return Comparison(run.candidate.base, run.candidate.head, run.revision, run.candidate.change_id)
        if (worktree := Worktree(team, run)).is_valid:
            start = worktree.git("merge-base", "HEAD", worktree.base_sha())
            return Comparison(start, working_tree(worktree)[0])
    work, last = entry.deliverable, last_ended_run(team, task_id)
    if work and work.kind == "merged" and git.resolve(f"{work.sha}^{{commit}}"):
        return Comparison(f"{work.sha}^", work.sha)
    if work and work.sha and last and last.candidate:
        return Comparison(last.candidate.base, last.candidate.head)
    branch = entry.branch or (work.branch if work and work.kind == "branch" else "")
    if branch and (tip := git.branch_sha(branch)):
        base = f"refs/heads/{last.base}" if last else "HEAD"
        return Comparison(git("merge-base", base, tip), tip)
    return None
