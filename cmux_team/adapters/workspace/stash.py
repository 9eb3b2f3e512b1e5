"""Keeps the user's stash apart from the agents' work, although git has one stash for all worktrees.

Agents get a `git` that stashes elsewhere. A shell may still find another git first, so the user's entries are
also remembered: one that turns up in a task's work is put back, and that work does not land by itself.
"""

import json
import os
import re
import shlex
import shutil
from contextlib import suppress
from pathlib import Path

from cmux_team.model.agent import VERIFIER
from cmux_team.model.run import BRANCH_PREFIX, OTHER_BRANCH_PREFIX
from cmux_team.store.files import atomic_write, file_signature
from cmux_team.store.team import OWNER_FILE, Team, common_git_folder, git_folder
from cmux_team.system.git import ChangedFile, Git, literal

ENTRIES_REMEMBERED = 20
_PRIVATE_FOLDER = "cmux-team-stash"  # in a worktree's git folder
_MADE_BY_AGENT = re.compile(f"(WIP on|On) ({BRANCH_PREFIX}|{OTHER_BRANCH_PREFIX})[0-9]")
_signatures: dict[Team, list[str]] = {}


def install_git(team: Team) -> None:
    """Put our `git` in the folder that comes first on agents' `PATH`."""
    folder = team.run / "bin"
    elsewhere = os.pathsep.join(entry for entry in os.get_exec_path() if Path(entry) != folder)
    real = os.path.abspath(shutil.which("git", path=elsewhere) or "/usr/bin/git")
    values = {"real": real, "owner_file": OWNER_FILE, "stash_folder": _PRIVATE_FOLDER, "verifier": VERIFIER}
    header = " ".join(f"{name}={shlex.quote(value)}" for name, value in values.items())
    script = os.fsencode(f"#!/bin/sh\n{header}\n") + Path(__file__).with_name("git.sh").read_bytes()
    if not (folder / "git").exists() or (folder / "git").read_bytes() != script:
        atomic_write(folder / "git", script, mode=0o777, durable=False)


def keep_agents_stash(team: Team, worktree: Path, branch: str) -> list[str]:
    """Put each entry that the agents left in their stash on a branch, and return the branches."""
    log, git, branches = git_folder(worktree) / _PRIVATE_FOLDER / "logs/refs/stash", Git(team.repository), []
    for commit in re.findall(rb"^\w+ ([0-9a-f]{40,64}) ", log.read_bytes() if log.is_file() else b"", re.M):
        name = f"{branch}-stash-{commit[:7].decode()}"
        if git.run("update-ref", f"refs/heads/{name}", commit.decode()).ok:
            branches.append(name)
    return branches


def remember_users_stash(team: Team) -> None:
    """Note the entries that are in the stash now. It starts no process unless the stash may have changed."""
    common = common_git_folder(team.repository)
    files = [path for path in (common / "logs/refs/stash", common / "reftable/tables.list") if path.exists()]
    if (signature := list(map(file_signature, files))) == _signatures.get(team, []):
        return
    known, entries = _remembered(team), _entries(Git(team.repository))
    if new := [
        commit for commit in entries if commit not in known and not _MADE_BY_AGENT.match(entries[commit])
    ]:
        known = {commit: entries[commit] for commit in new} | known
        atomic_write(_record(team), json.dumps(dict(list(known.items())[:ENTRIES_REMEMBERED])), durable=False)
    _signatures[team] = signature


def files_from_users_stash(team: Team, base: str, head: str, changes: list[ChangedFile]) -> list[str]:
    """The files in which the work has a whole entry of the user's. An entry that is gone is put back."""
    git, changed, found = Git(team.repository), {change.path for change in changes}, []
    for commit, subject in _remembered(team).items() if changed else ():
        if not (parents := git.run("rev-parse", f"{commit}^@").out.split()):
            continue  # `git gc` has deleted it.
        edited = [change.path for change in git.changes(parents[0], commit)]
        added = git.paths("ls-tree", "-r", "--name-only", parents[2]) if parents[2:] else []
        if not ((files := edited + added) and changed.issuperset(files)):
            continue
        lines = _changed_lines(git, parents[0], commit, edited)
        lines |= _changed_lines(git, parents[0], parents[-1], added)
        if lines <= _changed_lines(git, base, head, files):
            found += files
            if commit not in _entries(git):
                git("stash", "store", f"--message={subject}", commit)
    return sorted(set(found))


def _changed_lines(git: Git, old: str, new: str, files: list[str]) -> set[str]:
    options = ("--patch", "--unified=0", "--text", "--no-renames")
    patch = git("diff-tree", *options, old, new, "--", *literal(files), raw=True) if files else ""
    return {line for line in patch.split("\n") if line.startswith(("+", "-"))}


def _entries(git: Git) -> dict[str, str]:
    """The subject of each entry by its commit, newest first."""
    listing = git.run(
        "log", "--walk-reflogs", "--no-show-signature", "--format=%H %gs", "refs/stash", "--"
    ).out
    return {line.partition(" ")[0]: line.partition(" ")[2] for line in listing.splitlines()}


def _remembered(team: Team) -> dict[str, str]:
    with suppress(FileNotFoundError, ValueError):
        return dict(json.loads(_record(team).read_bytes()))
    return {}


def _record(team: Team) -> Path:
    return team.run / "stash.json"
