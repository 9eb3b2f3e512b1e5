"""A task's worktree: making it, keeping git away from our files in it, and removing it."""

import json
import os
import re
import shutil
import stat
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path

from cmux_team.adapters.environment import Environment, environment_folder, excludes_file
from cmux_team.adapters.sandbox import sandbox_argv
from cmux_team.adapters.workspace import spares
from cmux_team.adapters.workspace.status import hide_false_edits, read_status
from cmux_team.errors import TeamError
from cmux_team.model.agent import Copy, output_name
from cmux_team.model.run import Run
from cmux_team.store import links
from cmux_team.store.files import atomic_write, file_signature
from cmux_team.store.runs import RPC_DIR_VARIABLE, run_folder
from cmux_team.store.settings import live_settings
from cmux_team.store.team import OWNER_FILE, Team, common_git_folder, git_folder
from cmux_team.system.git import REFTABLE_LOCK, Git

# git fails if it reads the files of another worktree while that one is being added or removed.
WORKTREE_ADMIN_LOCK = threading.Lock()
_OBJECT_ID = re.compile(rb"[0-9a-f]{40}|[0-9a-f]{64}")


@dataclass
class WorktreeState:
    """What git itself cannot tell about a worktree."""

    merge_base_sha: str = ""  # the base commit that was last merged in
    copied: list[str] = field(default_factory=list)  # these never land
    # Caches and `setup`'s files. Only `git add -f` adds them.
    excluded: list[str] = field(default_factory=list)
    setup_outputs: list[str] = field(default_factory=list)  # all that `setup` left, ignored or not
    setup_sha: str = ""  # the commit on which `setup` last passed
    # While `setup` runs: the files that were untracked or edited before it began.
    dirty_before_setup: list[str] | None = None
    setup_ended_ns: int = 0  # An agent has written whatever is newer.
    ignored_before_setup: list[str] = field(default_factory=list)  # the agents' files, when it last began
    ignored_sources: list[str] = field(default_factory=list)  # the agents' ignored files that look like work


class Worktree:
    """A task's worktree, or a copy, which is on no branch. Every method blocks on git."""

    def __init__(self, team: Team, run: Run, copy: Copy | None = None) -> None:
        self.team, self.run, self.copy = team, run, copy
        self.path = Path(run.in_copy(copy).worktree)
        self.output_name = output_name(run.verifier_id if copy is Copy.VERIFY else run.lead_id)
        self.repository = Git(team.repository)
        self._git_file_signature = self._owner_file = ""
        self._state_file = run_folder(team, run.id) / f"{copy or 'worktree'}.json"

    @cached_property
    def state(self) -> WorktreeState:
        # The standard library's JSON, since it can hold a file name that is not UTF-8.
        try:
            return WorktreeState(**json.loads(self._state_file.read_bytes()))
        except FileNotFoundError:
            return WorktreeState()
        except (ValueError, TypeError) as error:
            raise TeamError(f"{self._state_file} is damaged ({error}). Restore it, or delete it.") from None

    def save_state(self) -> None:
        atomic_write(self._state_file, json.dumps(asdict(self.state)))

    @property
    def git(self) -> Git:
        """git without hooks, which may need what `setup` has yet to make, or change files unseen."""
        return task_git(self.team, self.run, self.path)

    @property
    def git_with_hooks(self) -> Git:
        """A hook runs the project's code, so it gets the task's variables."""
        return task_git(self.team, self.run, self.path, hooks=True)

    @cached_property
    def hooks_folder(self) -> Path:
        """Where git looks for hooks. The path is relative to the checkout if `core.hooksPath` is."""
        return Path(self.git_with_hooks("rev-parse", "--git-path", "hooks", raw=True))

    @property
    def is_valid(self) -> bool:
        """Whether it is still our worktree. Without its `.git`, git could act on a repository above."""
        # The manager asks after every change, so the path that `.git` names is read only if it has to be.
        if not os.path.isfile(f"{self.path}/.git"):
            return False
        signature = file_signature(f"{self.path}/.git")
        if signature != self._git_file_signature:
            self._git_file_signature, self._owner_file = signature, f"{git_folder(self.path)}/{OWNER_FILE}"
        return os.path.isfile(self._owner_file)

    @property
    def is_merging(self) -> bool:
        return (git_folder(self.path) / "MERGE_HEAD").exists()

    def base_sha(self) -> str:
        if sha := branch_tip(self.team.repository, self.run.base):
            return sha
        raise TeamError(
            f"There is no branch {self.run.base!r} to land on. "
            'Create it, or if it has a new name, set "base_branch" in .team/team.json.'
        )

    def head(self) -> str:
        tip = is_on_branch(self.path, self.run.branch) and branch_tip(self.path, self.run.branch)
        return tip or self.git("rev-parse", "HEAD")

    def create(self, *, at: str = "", repair: bool = False) -> None:
        """On the task's branch, or detached `at` a commit. A repair keeps a broken worktree's files."""
        if self.is_valid:
            return
        remains = self.set_aside("broken") if self.path.exists() else None
        self._add(at)
        prepare_git_folder(self.team, self.path)
        if repair and remains:
            self._take_files_from(remains)
        else:
            self._write_files()
        links.remove_folder(self.path)
        links.create_symlinks(self.team, self.output_name, self.path)
        self.state.setup_sha = ""
        atomic_write(git_folder(self.path) / OWNER_FILE, os.fsencode(self.team.root), durable=False)

    def is_team_path(self, name: str) -> bool:
        folders = (".team", str(self.team.folder.relative_to(self.team.repository)))
        return any(name == folder or name.startswith(f"{folder}/") for folder in folders)

    def skip_team_files(self) -> None:
        """Make git ignore the tracked files of `.team/`, and no other file that an agent has hidden."""
        to_skip, to_show = [], []
        for line in self.git.paths("ls-files", "-v"):
            flag, name = line[0], line[2:]  # `S` is skip-worktree, and lower case is assume-unchanged
            if name.startswith(".team/"):
                if flag in "Hh":
                    to_skip.append(name)
            elif flag in "hSs" and os.path.lexists(self.path / name):  # a missing one is a sparse checkout's
                to_show.append(name)
        self._update_index("--skip-worktree", to_skip)
        self._update_index("--no-skip-worktree", to_show)
        self._update_index("--no-assume-unchanged", to_show)

    @contextmanager
    def without_symlinks(self) -> Iterator[None]:
        links.remove_symlinks(self.team, self.output_name, self.path)
        try:
            yield
        finally:
            if (self.path / ".team").exists():  # git has written tracked files there
                self.skip_team_files()
                links.remove_folder(self.path)
            links.create_symlinks(self.team, self.output_name, self.path)

    def clear_stale_locks(self) -> None:
        """Remove what a killed git left. Call it only when no process of the task is at work."""
        own, common = git_folder(self.path), common_git_folder(self.path)
        own_locks = [own / name for name in ("index.lock", "HEAD.lock", REFTABLE_LOCK)]
        for lock in (*own_locks, common / f"refs/heads/{self.run.branch}.lock"):
            if lock.exists():
                time.sleep(1)  # enough for a person's own git command to finish
                lock.unlink(missing_ok=True)

    def reset(self, commit: str) -> None:
        """Go to a commit, and drop every change but the ignored files."""
        place = ["--detach"] if self.copy else ["-B", self.run.branch]
        self.clear_stale_locks()
        with self.without_symlinks():
            self.git("checkout", "--quiet", "--force", *place, commit)
            self.git("clean", "-ffdq")

    def differs_from(self, commit: str) -> bool:
        status = read_status(self.git, untracked="normal")
        has_edits = any(not self.is_team_path(name) for name in status.changed)
        return has_edits or bool(status.untracked) or status.head != commit

    def set_aside(self, why: str) -> Path:
        spares.forget_checkout(self.path.parent, self.path)
        return self.path.rename(self.path.with_name(f"{self.path.name}.{why}-{time.time_ns() // 10**6}"))

    def remove(self) -> None:
        """This is quick: the files only move to the trash, which `empty_trash` deletes."""
        own = git_folder(self.path).resolve() if self.is_valid else None
        if self.path.is_dir():
            links.remove_symlinks(self.team, self.output_name, self.path)
            trash = _trash_folder(self.run)
            trash.mkdir(exist_ok=True)
            self.path.rename(trash / f"{self.path.name}-{time.time_ns()}")
        delete(environment_folder(self.path))
        with WORKTREE_ADMIN_LOCK:
            if own and own.parent == common_git_folder(self.team.repository) / "worktrees":
                (own / "gitdir").unlink(missing_ok=True)  # first, so that git ignores what a kill leaves
                delete(own)
            else:  # not `prune`, which would also forget the user's own unmounted worktrees
                self.repository.run("worktree", "remove", "--force", "--force", str(self.path))

    def _write_files(self) -> None:
        git = self.git
        if spares.fill_from_spare(self.path):
            self._clean_spare()
        if git("ls-tree", "HEAD", "--", ".team"):  # there may be thousands, and links take their place
            self._skip_team_files_of_head()
        git("checkout", "--quiet", "--force")
        if (self.path / ".gitattributes").exists():
            hide_false_edits(git, read_status(git).false_edits)
        spares.record_checkout(self.path)

    def _clean_spare(self) -> None:
        """Delete what does not belong, or all files if `.gitattributes` now has git write them otherwise."""
        same_attributes = ("diff-index", "--cached", "--quiet", "HEAD", "--", ":(glob)**/.gitattributes")
        # The files of a folder that was only moved look untouched, so `git clean` is needed too.
        if not (self.git.run(*same_attributes).ok and self.git.run("clean", "-ffdxq").ok):
            (git_folder(self.path) / "index").unlink()
            for entry in self.path.iterdir():
                if entry.name != ".git":
                    delete(entry)

    def _skip_team_files_of_head(self) -> None:
        if (git_folder(self.path) / "index").exists():  # It is a spare's. `-u` deletes what HEAD lacks.
            self.git("read-tree", "--reset", "-u", "HEAD")
        else:
            self.git("read-tree", "HEAD")
        self.skip_team_files()

    def _take_files_from(self, remains: Path) -> None:
        spares.forget_checkout(self.path.parent, self.path)
        self._skip_team_files_of_head()
        for entry in remains.iterdir():
            if entry.name not in (".git", ".team"):
                entry.rename(self.path / entry.name)
        self.git.run("checkout-index", "--all", "--quiet")  # only what is missing
        delete(remains)

    def _update_index(self, flag: str, names: list[str]) -> None:
        if names:
            self.git("update-index", flag, "-z", "--stdin", stdin="\0".join([*names, ""]))

    def _add(self, at: str) -> None:
        branch, path = self.run.branch, str(self.path)
        make_worktrees_folder(self.team, self.path.parent)
        add = ("worktree", "add", "--quiet", "--no-checkout", "--force", "--force")
        with WORKTREE_ADMIN_LOCK:
            if at:
                self.repository(*add, "--detach", path, at)
                return
            start = self.run.premade.commit if self.run.premade else f"refs/heads/{self.run.base}"
            on_new_branch = self.repository.run(*add, "--no-track", "-b", branch, path, start)
            if on_new_branch.ok:
                return
            self.base_sha()  # raises if a missing base is the cause
            if not self.repository.branch_sha(branch):
                raise TeamError(f"git cannot make the branch {branch}: {on_new_branch.output}")
            self.repository(*add, path, branch)


def task_git(
    team: Team, run: Run, folder: Path, *config: str, hooks: bool = False, index: Path | None = None
) -> Git:
    """git, in a folder that holds agents' files. Hooks and filters may run those, so the sandbox applies."""
    excludes = excludes_file(team, run.id)
    if excludes.exists():
        config += (f"core.excludesFile={excludes}",)
    config += ("rerere.enabled=false",)  # a recorded resolution would hide a conflict from the lead
    config += ("submodule.recurse=false",)  # git fails on a submodule that `setup` has yet to check out
    config += ("core.fsmonitor=",)  # it would start a daemon for each checkout
    environment = Environment(team, live_settings(team).settings, run, folder)
    if RPC_DIR_VARIABLE in os.environ:  # An agent's command has its variables and its sandbox already.
        return Git(folder, *config, hooks=hooks, index=index)
    env = environment.hook_variables if hooks else os.environ
    if not environment.settings.sandbox:
        return Git(folder, *config, hooks=hooks, index=index, env=env)
    # No signer can be reached from the sandbox. The commit that lands is still signed.
    argv = sandbox_argv(
        environment, writable=[*environment.branch_folders, *([index.parent] if index else [])]
    )
    return Git(folder, *config, "commit.gpgSign=false", hooks=hooks, index=index, sandbox_argv=argv, env=env)


def branch_tip(checkout: Path, branch: str) -> str | None:
    """A branch that has moved lately is a file of its own, which is far quicker to read than to ask git."""
    with suppress(OSError):
        text = (common_git_folder(checkout) / "refs/heads" / branch).read_bytes().strip()
        if _OBJECT_ID.fullmatch(text):
            return text.decode()
    return Git(checkout).branch_sha(branch)


def is_on_branch(checkout: Path, branch: str) -> bool:
    head = (git_folder(checkout) / "HEAD").read_bytes().strip()
    return head == os.fsencode(f"ref: refs/heads/{branch}") or Git(checkout).current_branch() == branch


def prepare_git_folder(team: Team, checkout: Path) -> None:
    """Give a new checkout what it needs from the user's, and none of what is true of theirs only."""
    own = git_folder(checkout)
    settings: dict[str, str] = {}
    # git-crypt looks for its keys here. Through a link, `git-crypt lock` would delete the user's.
    if (keys := git_folder(team.repository) / "git-crypt").is_dir():
        shutil.copytree(keys, own / "git-crypt", dirs_exist_ok=True)
    if (cone := own / "info/sparse-checkout").exists():  # agents need the whole tree, which the check sees
        cone.unlink()
        settings |= {"core.sparseCheckout": "false", "index.sparse": "false"}
    # With this extension, git applies the shared values of these two to every checkout.
    if b"worktreeconfig" in (common_git_folder(checkout) / "config").read_bytes().lower():
        settings |= {"core.bare": "false", "core.worktree": str(checkout)}
    for key, value in settings.items():
        Git(team.repository)("config", f"--file={own / 'config.worktree'}", key, value)


def make_worktrees_folder(team: Team, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if folder.is_relative_to(team.repository):
        atomic_write(folder / ".gitignore", "*\n", durable=False)


def empty_trash(run: Run, *, max_spares: int) -> None:
    """Reuse or delete the task's removed worktrees, and delete any that a kill has left there."""
    worktrees = Path(run.worktree).parent
    for path in _trash_folder(run).glob("*"):
        name, _, removed_at = path.name.rpartition("-")
        is_own = name.partition("-")[0] == run.id
        if is_own and spares.keep_as_spare(worktrees, path, max_spares):
            continue
        if is_own or time.time_ns() - int(removed_at) > 60 * 10**9:
            spares.forget_checkout(worktrees, path)
            delete(path)


def delete(path: Path) -> None:
    """Delete a file or a whole folder, even if a tool has made it read-only."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
    shutil.rmtree(path, ignore_errors=True)
    for parent, _, _ in os.walk(path):
        os.chmod(parent, stat.S_IRWXU)
    shutil.rmtree(path, ignore_errors=True)


def _trash_folder(run: Run) -> Path:
    return Path(run.worktree).with_name(".trash")
