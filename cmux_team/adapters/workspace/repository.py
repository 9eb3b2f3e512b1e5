"""The `Repository`: reads commits for the gates, and moves the base without harming a person's checkout."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain, count
from pathlib import Path

from msgspec.structs import replace

from cmux_team.adapters.environment import has_reftable
from cmux_team.adapters.workspace.blobs import blobs_in, file_stats, new_blobs, new_secrets, read_texts
from cmux_team.adapters.workspace.checkout import automatic_merge
from cmux_team.adapters.workspace.hooks import TIMEOUT_HINT
from cmux_team.adapters.workspace.status import hide_false_edits, read_status
from cmux_team.adapters.workspace.variants import commit_failing, commit_part
from cmux_team.adapters.workspace.worktree import WORKTREE_ADMIN_LOCK, Worktree, branch_tip, is_on_branch
from cmux_team.analysis.secrets import Secret
from cmux_team.errors import ToolError, ToolTimeout
from cmux_team.model.candidate import KEY_TRAILER, TRAILER, Blob, Candidate, CheckoutBlocked, Landing
from cmux_team.model.marks import FileStat
from cmux_team.model.run import BRANCH_PREFIX, OTHER_BRANCH_PREFIX, Run
from cmux_team.model.text import last_lines, valid_text
from cmux_team.model.times import epoch
from cmux_team.store import holds
from cmux_team.store.live import LiveTeam
from cmux_team.store.team import common_git_folder, git_folder
from cmux_team.system.git import WHOLE_DIFF, Git, literal
from cmux_team.system.process import Result
from cmux_team.system.waiting import in_thread

SIGNING_TIMEOUT = 60.0
CLOCK_SKEW_SECONDS = 2 * 86400  # between machines, or in a date that has no time zone
_OPERATIONS = {"MERGE_HEAD": "merge", "CHERRY_PICK_HEAD": "cherry-pick", "REVERT_HEAD": "revert"}
# During these, HEAD is detached, and the file names the branch that will be written at the end.
_DETACHED = {"rebase-merge/head-name": "rebase", "rebase-apply/head-name": "rebase", "BISECT_START": "bisect"}


class GitRepository:
    def __init__(self, live: LiveTeam) -> None:
        self._live = live
        self._git = Git(live.team.repository)

    # Reading.

    @in_thread
    def base_sha(self, run: Run) -> str:
        return Worktree(self._live.team, run).base_sha()

    @in_thread
    def tree_of(self, commit: str) -> str:
        return self._git("rev-parse", f"{commit}^{{tree}}")

    @in_thread
    def branch_contains(self, branch: str, commit: str) -> bool:
        return branch_contains(self._git, branch, commit)

    @in_thread
    def diff(self, candidate: Candidate, *options: str) -> str:
        return self._git(*WHOLE_DIFF, *options, candidate.baseline, candidate.head)

    @in_thread
    def list_files(self, commit: str) -> list[str]:
        return list(map(valid_text, self._git.paths("ls-tree", "-r", "--name-only", commit)))

    @in_thread
    def read_files(self, commit: str, paths: Iterable[str]) -> dict[str, str]:
        return read_texts(self._git, blobs_in(self._git, commit, paths))

    @in_thread
    def blobs_in(self, commit: str, paths: Iterable[str]) -> list[Blob]:
        return blobs_in(self._git, commit, paths)

    @in_thread
    def file_stats(self, old: str, new: str) -> list[FileStat]:
        return file_stats(self._git, old, new)

    @in_thread
    def lines_with(self, commit: str, word: str, *, except_in: Collection[str]) -> str:
        others = (f":(exclude,literal){path}" for path in except_in)
        search = ("grep", "-h", "-I", "--no-line-number", "--no-column", "--fixed-strings", "-e", word)
        return self._git.query(*search, commit, "--", *others) or ""

    @in_thread
    def new_blobs(self, candidate: Candidate) -> list[Blob]:
        return new_blobs(self._git, candidate)

    @in_thread
    def new_secrets(self, candidate: Candidate, blobs: list[Blob], limit: int) -> list[Secret]:
        return new_secrets(self._git, candidate, blobs, limit)

    @in_thread
    def landings(self, old: str, new: str, paths: Iterable[str]) -> list[Landing]:
        return self._landings("--min-parents=1", f"{old}..{new}", "--", *literal(paths))

    @in_thread
    def find_landing(self, run: Run) -> Landing | None:
        """Another clone's team may use the same id for another task, so only the key tells."""
        if not self._git.branch_sha(run.base):
            return None
        since = f"--max-age={max(0, int(epoch(run.task.created_at)) - CLOCK_SKEW_SECONDS)}"
        search = ("--fixed-strings", f"--grep={KEY_TRAILER}: {run.key}", since)
        found = self._landings(*search, f"refs/heads/{run.base}", "--")
        return next((landing for landing in found if landing.task_id == run.id), None)

    @in_thread
    def new_branch_name(self, name: str, key: str) -> str:
        plain = self._branch_prefix() + name
        if not self._git.branch_sha(plain):
            return plain
        keyed = f"{plain}-{key.partition('-')[2]}"
        names = chain([keyed], (f"{keyed}-{number}" for number in count(2)))
        return next(each for each in names if not self._git.branch_sha(each))

    def _branch_prefix(self) -> str:
        """git cannot have both `team` and `team/001`, here or on a remote."""
        if any(common_git_folder(self._git.folder).glob(f"refs/heads/{BRANCH_PREFIX}*")):
            return BRANCH_PREFIX
        name = f"{BRANCH_PREFIX[:-2]}[{BRANCH_PREFIX[-2]}]"  # as a glob, it does not match what is under it
        is_taken = self._git("for-each-ref", "--ignore-case", f"refs/heads/{name}", f"refs/remotes/*/{name}")
        return OTHER_BRANCH_PREFIX if is_taken else BRANCH_PREFIX

    # Writing.

    @in_thread
    def archive_branch(self, branch: str) -> str | None:
        if not self._git.branch_sha(branch):
            return None
        names = (f"{branch}-earlier-{number}" for number in count(1))
        new_name = next(name for name in names if not self._git.branch_sha(name))
        self._git("branch", "--move", branch, new_name)
        return new_name

    @in_thread
    def merge_ahead(self, run: Run, candidate: Candidate, ahead: Candidate) -> Candidate | None:
        with suppress(ToolError):  # the merge in its own worktree will meet that too, and report it
            head, conflicts = automatic_merge(self._live.team, run, ahead.head, candidate.head)
            if not conflicts:
                tree = self._git("rev-parse", f"{head}^{{tree}}")
                return replace(candidate, base=ahead.head, head=head, tree=tree)
        return None

    @in_thread
    def commit_part(self, old: str, new: str, paths: Collection[str], texts: Mapping[str, str]) -> str:
        return commit_part(self._git, old, new, paths, texts)

    @in_thread
    def commit_failing(self, commit: str, paths: Collection[str]) -> str:
        return commit_failing(self._git, commit, paths)

    @in_thread
    def create_commit(self, candidate: Candidate, message: str, *, squash: bool) -> str:
        parents = ["-p", candidate.base] if squash else ["-p", candidate.base, "-p", candidate.head]
        signing = ["-S"] if self._git.query("config", "--type=bool", "commit.gpgSign") == "true" else []
        try:
            return self._git(
                "commit-tree", *signing, *parents, candidate.tree, stdin=message, timeout=SIGNING_TIMEOUT
            )
        except ToolTimeout as error:
            raise ToolTimeout(f"{error} {TIMEOUT_HINT}") from None

    @in_thread
    def move_base(self, run: Run, old: str, new: str) -> bool:
        return move_base(self._git, run, old, new)

    @in_thread
    def update_holds(self, wanted: Mapping[str, Collection[str]], finished: Collection[str]) -> None:
        holds.update_holds(self._live.team, wanted, finished)

    @in_thread
    def checkout_state(self, checkout: Path) -> object:
        """Reading it takes none of git's locks."""
        folder = git_folder(checkout)
        markers = [(folder / name).exists() for name in (*_OPERATIONS, *_DETACHED, "index.lock")]
        return markers, Git(checkout).run("status", "--porcelain=v2", "--branch").out

    def _landings(self, *args: str) -> list[Landing]:
        shown = f"--format=%H%x00%(trailers:key={TRAILER},valueonly,unfold,separator=%x2C)%x00%ae%x00%an"
        rows = [
            line.split("\0") for line in self._git("log", "--first-parent", shown, *args).split("\n") if line
        ]
        user = self._git.run("var", "GIT_AUTHOR_IDENT").out.lower() if rows else ""
        return [
            Landing(commit, task_id, "" if f"<{email.lower()}>" in user else name or email)
            for commit, task_id, email, name in rows
        ]


def branch_contains(git: Git, branch: str, commit: str) -> bool:
    tip = git.branch_sha(branch)
    return tip is not None and git.resolve(f"{commit}^{{commit}}") is not None and git.contains(tip, commit)


def move_base(git: Git, run: Run, old: str, new: str) -> bool:
    """False if the base is no longer at `old`. Where it is checked out, it is fast-forwarded there."""
    ref, checkout = f"refs/heads/{run.base}", _find_checkout(git, run.base)
    if not checkout:
        result = git.run("update-ref", "-m", f"cmux-team: task {run.id}", ref, new, old)
    elif is_on_branch(checkout, run.base) and branch_tip(checkout, run.base) == old:
        result = _fast_forward(Git(checkout), old, new)
    else:
        return False
    if result.ok:
        return True
    tip = git.branch_sha(run.base)
    if tip != old:
        return tip == new  # a hook may have failed after the move
    if checkout:
        raise CheckoutBlocked(checkout, f"git cannot fast-forward it:\n{last_lines(result.output, 8, 800)}")
    raise ToolError(f"git cannot move {run.base}: {result.output}")


def _fast_forward(git: Git, old: str, new: str) -> Result:
    options = ("--quiet", "--ff-only", "--no-squash", "--no-autostash", "--no-overwrite-ignore")
    merge = partial(git.run, "merge", *options, "--no-verify-signatures", new)
    result = merge()
    if result.ok or (git_folder(git.folder) / "index.lock").exists():
        return result
    landing = {change.path for change in git.changes(old, new)}
    if false_edits := [name for name in read_status(git).false_edits if name in landing]:
        hide_false_edits(git, false_edits)
        return merge()
    return result


def _find_checkout(git: Git, base: str) -> Path | None:
    """Where the base is checked out. Raises if a person is in the middle of an operation on it."""
    with WORKTREE_ADMIN_LOCK:
        checkouts = [checkout for checkout in git.checkouts() if (checkout.path / ".git").exists()]
    for path, branch in checkouts:
        if operation := _operation_on(base, path, is_checked_out=branch == base):
            raise CheckoutBlocked(path, f"a {operation} is under way there.")
    return next((path for path, branch in checkouts if branch == base), None)


def _operation_on(base: str, checkout: Path, *, is_checked_out: bool) -> str:
    folder = git_folder(checkout)
    for name, operation in (_OPERATIONS if is_checked_out else _DETACHED).items():
        marker = folder / name
        if marker.exists() and (is_checked_out or marker.read_text().strip() in (base, f"refs/heads/{base}")):
            return operation
        if is_checked_out and has_reftable(checkout) and Git(checkout).resolve(name):  # it is no file there
            return operation
    return ""
