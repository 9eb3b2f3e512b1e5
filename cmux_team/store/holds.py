"""Refs that keep `git gc` from deleting the commits that a task still needs, though no branch has them."""

import os
from collections.abc import Collection, Iterable, Mapping
from zlib import crc32

from cmux_team.store.team import Team
from cmux_team.system.git import Git


def hold(team: Team, task_id: str, *commits: str) -> None:
    """Keep these commits from `git gc`. Call it before they are recorded anywhere."""
    _update(team, (f"update {hold_ref(team, task_id, commit)} {commit}" for commit in set(commits) if commit))


def update_holds(team: Team, wanted: Mapping[str, Collection[str]], finished: Collection[str]) -> None:
    """Hold what is wanted, by task, unless it is gone already. Release all that the finished tasks hold."""
    git = Git(team.repository)
    held = set(git("for-each-ref", "--format=%(refname)", _prefix(team)).split())
    refs = {hold_ref(team, task_id, commit): commit for task_id in wanted for commit in wanted[task_id]}
    new = [
        f"update {ref} {refs[ref]}" for ref in refs.keys() - held if git.resolve(f"{refs[ref]}^{{commit}}")
    ]
    _update(team, [*new, *(f"delete {ref}" for ref in held if ref.split("/")[-2] in finished)])


def hold_ref(team: Team, task_id: str, name: str) -> str:
    return f"{_prefix(team)}/{task_id}/{name}"


def _prefix(team: Team) -> str:
    """The start of this team's refs. A repository may have several teams, in its folders and worktrees."""
    own = team.run.parent.parent
    worktree = f"{crc32(os.fsencode(own.name)):08x}-" if own.parent.name == "worktrees" else ""
    return f"refs/cmux-team/{worktree}{team.run.name}"


def _update(team: Team, commands: Iterable[str]) -> None:
    if script := "".join(f"{command}\n" for command in commands):
        Git(team.repository)("update-ref", "--stdin", stdin=script)
