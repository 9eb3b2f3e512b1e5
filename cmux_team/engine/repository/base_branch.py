"""Builds the commit that lands, and moves the base to it without harming a person's checkout."""

from pathlib import Path

from cmux_team.engine.repository.committing import explain_timeout
from cmux_team.engine.repository.worktree import REGISTRY, Worktree
from cmux_team.errors import ToolError, ToolTimeout
from cmux_team.model.run import Snapshot
from cmux_team.model.text import last_lines
from cmux_team.store.team import git_folder
from cmux_team.system.git import Git

TRAILER = "Cmux-Task"
SIGNING_TIMEOUT = 60.0
_OPERATIONS = {"MERGE_HEAD": "merge", "CHERRY_PICK_HEAD": "cherry-pick", "REVERT_HEAD": "revert"}
# In these HEAD is detached, and the file names the branch that will be written at the end.
_DETACHED = {"rebase-merge/head-name": "rebase", "rebase-apply/head-name": "rebase", "BISECT_START": "bisect"}


class Obstructed(Exception):
    """The base is checked out somewhere that cannot follow it now."""

    def __init__(self, checkout: Path, reason: str) -> None:
        super().__init__(reason)
        self.checkout = checkout


def build_commit(worktree: Worktree, snapshot: Snapshot, *, squash: bool) -> str:
    """From the checked tree itself, so that what lands is what passed."""
    git, task = worktree.repository, worktree.run.task
    parents = ["-p", snapshot.base, *([] if squash else ["-p", snapshot.head])]
    signing = ["-S"] if git.query("config", "--type=bool", "commit.gpgSign") == "true" else []
    message = f"{task.title}\n\n{TRAILER}: {task.id}\n"
    try:
        return git("commit-tree", *signing, *parents, snapshot.tree, stdin=message, timeout=SIGNING_TIMEOUT)
    except ToolTimeout as error:
        raise explain_timeout(error) from None


def has_landed(worktree: Worktree) -> bool:
    git, landing = worktree.repository, worktree.run.landing
    tip = git.branch_sha(worktree.run.base) if landing else None
    return tip is not None and git.resolve(f"{landing}^{{commit}}") is not None and git.contains(tip, landing)


def move_base(worktree: Worktree, old: str, new: str) -> bool:
    """False if the base is no longer at `old`."""
    git, base = worktree.repository, worktree.run.base
    checkout = _checkout_of(git, base)
    if checkout:
        if Git(checkout)("rev-parse", "HEAD", "--symbolic-full-name", "HEAD").split() != [
            old,
            f"refs/heads/{base}",
        ]:
            return False
        options = ("--quiet", "--ff-only", "--no-squash", "--no-autostash", "--no-overwrite-ignore")
        result = Git(checkout).run("merge", *options, "--no-verify-signatures", new)
    else:
        result = git.run(
            "update-ref", "-m", f"cmux-team: task {worktree.run.id}", f"refs/heads/{base}", new, old
        )
    if result.ok or (tip := git.branch_sha(base)) == new:
        return True
    if tip != old:
        return False
    if checkout:
        raise Obstructed(checkout, f"git cannot fast-forward it:\n{last_lines(result.output, 8, 800)}")
    raise ToolError(f"git cannot move {base}: {result.output}")


def checkout_state(checkout: Path) -> object:
    """Differs once a person has done something there. Reading it takes none of git's locks."""
    folder = git_folder(checkout)
    markers = [(folder / name).exists() for name in (*_OPERATIONS, *_DETACHED, "index.lock")]
    return markers, Git(checkout).run("status", "--porcelain=v2", "--branch").out


def _checkout_of(git: Git, base: str) -> Path | None:
    with REGISTRY:
        checkouts = [checkout for checkout in git.checkouts() if checkout.path.is_dir()]
    for path, branch in checkouts:
        folder = git_folder(path)
        for name, operation in (_OPERATIONS if branch == base else _DETACHED).items():
            marker = folder / name
            if marker.exists() and (
                branch == base or marker.read_text().strip() in (base, f"refs/heads/{base}")
            ):
                raise Obstructed(path, f"a {operation} is under way there.")
    return next((path for path, branch in checkouts if branch == base), None)
