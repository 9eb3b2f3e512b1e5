"""Checkouts that belong to the manager alone, and the links that give any checkout the user's neighbours.

No agent works in such a checkout, so what is in it can be trusted. It shares the repository's objects, refs
and settings, as a worktree does. But its git folder lies beside it, so `git worktree list` does not show it,
no sparse checkout applies, and deleting it is all the clean-up that it needs.
"""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from cmux_team.adapters.environment import ENVIRONMENTS, has_reftable
from cmux_team.adapters.workspace.changelogs import resolve_changelogs
from cmux_team.adapters.workspace.worktree import (
    delete,
    make_worktrees_folder,
    prepare_git_folder,
    task_git,
)
from cmux_team.errors import ToolError
from cmux_team.model.run import Run
from cmux_team.model.settings import Settings
from cmux_team.store.runs import worktrees_folder
from cmux_team.store.settings import live_settings
from cmux_team.store.team import OWNER_FILE, Team, common_git_folder, git_folder
from cmux_team.system.git import Git

_SCRATCH_LOCK = threading.Lock()
MIRRORED_LEVELS = 3
MAX_MIRRORED_ENTRIES = 2000  # in one folder
_RELATIVE_PATH = r"(\.\./)+[[:alnum:]_@+.-]+"
_OUR_NAMES = re.compile(r"(\d+|checks|doctor|kept|merge|kubernetes)(-review|-verify|\..*)?|\..*")


class Merged(NamedTuple):
    commit: str
    conflicts: list[str]


class PrivateCheckout:
    """One of the manager's checkouts. Every method blocks on git."""

    def __init__(self, team: Team, path: Path) -> None:
        self.team, self.path = team, path
        self.git_folder = path.with_name(f"{path.name}.git")

    def git(self, run: Run) -> Git:
        return task_git(self.team, run, self.path, "core.sparseCheckout=false")

    def switch(self, run: Run, commit: str) -> bool:
        """Make every tracked file that of the commit. False if the checkout had to be made anew."""
        args = ("checkout", "--quiet", "--force", "--detach", commit)
        if self.is_valid and self.git(run).run(*args).ok:
            return True
        self.create(commit)
        self.git(run)(*args)
        return False

    @property
    def is_valid(self) -> bool:
        """One that was copied or moved with its project still points at the old place."""
        owner = self.git_folder / OWNER_FILE
        is_ours = owner.is_file() and owner.read_bytes() == os.fsencode(self.team.root)
        return is_ours and git_folder(self.path) == self.git_folder

    def create(self, commit: str) -> None:
        """Make the checkout anew, at this commit and with no files yet."""
        common = common_git_folder(self.team.repository)
        make_worktrees_folder(self.team, self.path.parent)
        for folder in (self.git_folder, self.path):
            delete(folder)
            folder.mkdir()
        is_reftable = has_reftable(self.team.repository)
        if is_reftable:
            (self.git_folder / "reftable").mkdir()
        files = {
            self.path / ".git": f"gitdir: {self.git_folder}\n",
            self.git_folder / "gitdir": f"{self.path / '.git'}\n",
            self.git_folder / "commondir": f"{common}\n",
            self.git_folder / "HEAD": "ref: refs/heads/.invalid\n" if is_reftable else f"{commit}\n",
        }
        for path, text in files.items():
            path.write_bytes(os.fsencode(text))
        prepare_git_folder(self.team, self.path)
        Git(self.path, hooks=False)("update-ref", "--no-deref", "HEAD", commit)
        (self.git_folder / OWNER_FILE).write_bytes(os.fsencode(self.team.root))


def pool_folder(team: Team, settings: Settings) -> Path:
    return worktrees_folder(team, settings) / "checks"


@contextmanager
def scratch_checkout(team: Team, run: Run, commit: str) -> Iterator[Git]:
    """Lend the checkout in which commits that are on no branch are made."""
    checkout = PrivateCheckout(team, pool_folder(team, live_settings(team).settings) / "merge")
    with _SCRATCH_LOCK:
        checkout.switch(run, commit)
        yield checkout.git(run)


def automatic_merge(team: Team, run: Run, ours: str, theirs: str, *, keep_both: bool = False) -> Merged:
    """A merge by plain code, with any conflicts left in its files. With `keep_both`, lines do not conflict.

    It takes a checkout, since `git merge-tree --write-tree` needs git 2.38.
    """
    config = ("-c", "merge.default=union") if keep_both else ()
    options = ("--quiet", "--ff", "--commit", "--no-squash", "--no-gpg-sign", "--no-verify-signatures")
    message = f"Merge {run.base} into {run.branch}"
    with scratch_checkout(team, run, ours) as git:
        if (result := git.run(*config, "merge", *options, "-m", message, theirs)).ok:
            return Merged(git("rev-parse", "HEAD"), [])
        if not (conflicts := git.paths("diff", "--name-only", "--diff-filter=U")):
            raise ToolError(f"`git merge` failed in {git.folder}: {result.output}")
        if conflicts := resolve_changelogs(git, conflicts, ours_first=True):
            git.for_paths("add", "--force", paths=conflicts)
        parents = ("-p", ours, "-p", theirs)
        return Merged(
            git("commit-tree", "--no-gpg-sign", *parents, git("write-tree"), stdin=message), conflicts
        )


def link_siblings(team: Team, settings: Settings, git: Git) -> None:
    """Beside this checkout, link to each of the user's folders that its manifests or commands name."""
    manifests = [f":(glob)**/{glob}" for glob in (*settings.setup_inputs, "tsconfig*.json") if glob[0] != "!"]
    search = ("grep", "-I", "-z", "-o", "-E", "--no-line-number", "--no-column", "--no-color")
    found = git.run(*search, "-e", _RELATIVE_PATH, "--", *manifests).out
    paths = [Path(line.partition("\0")[0]).parent / line.partition("\0")[2] for line in found.splitlines()]
    paths += map(Path, re.findall(r"(?<![\w./])\.\./[\w@+.-]+", f"{settings.setup} {settings.check}"))
    for path in set(map(os.path.normpath, paths)):
        up, _, name = path.partition("/")
        if up == ".." and name and not _OUR_NAMES.fullmatch(name):
            _link(team, git.folder.parent / name, team.repository.parent / name)


def mirror_surroundings(team: Team, scratch: Path) -> Path:
    """Return a place in `scratch` that has the name of the user's checkout, and links to all around it."""
    users = team.repository
    levels = users.parents[:MIRRORED_LEVELS]
    place = scratch / users.relative_to(levels[-1])
    place.mkdir(parents=True)
    for theirs, ours in zip(levels, place.parents, strict=False):
        with suppress(OSError):  # A folder above the checkout may be closed to the user.
            for entry in islice(theirs.iterdir(), MAX_MIRRORED_ENTRIES):
                if entry.name not in (ENVIRONMENTS, ".git") and not entry.name.startswith(f"{users.name}."):
                    _link(team, ours / entry.name, entry)
    return place


def _link(team: Team, link: Path, target: Path) -> None:
    """No link may lead into the user's checkout, whose files would then be checked in place of the task's."""
    real = Path(os.path.realpath(target))
    if os.path.exists(real) and not (
        real.is_relative_to(team.repository) or team.repository.is_relative_to(real)
    ):
        with suppress(FileExistsError):
            link.symlink_to(target)
