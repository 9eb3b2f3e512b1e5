"""A task's worktree: making it, keeping git away from our files in it, and removing it."""

import os
import re
import shutil
import stat
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from cmux_team.adapters.environment import excludes_file
from cmux_team.adapters.sandbox import sandbox_argv
from cmux_team.errors import TeamError
from cmux_team.model.run import Run
from cmux_team.model.settings import Settings
from cmux_team.model.text import slug
from cmux_team.store import links
from cmux_team.store.files import atomic_write
from cmux_team.store.runs import RPC_DIR_VARIABLE
from cmux_team.store.settings import live_settings
from cmux_team.store.team import OWNER_FILE, Team, common_git_folder, git_folder
from cmux_team.system.git import Git

# git trips over the half-made record of another worktree that is being added or removed.
REGISTRY = threading.Lock()


def worktrees_folder(team: Team, settings: Settings) -> Path:
    if settings.worktrees_dir:
        return (team.repository / Path(settings.worktrees_dir).expanduser()).resolve()
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    return (state / "cmux-team" / f"{slug(team.root.name, 'repo')}-{team.key}").resolve()


def literal(paths: Iterable[str]) -> list[str]:
    return [f":(literal){path}" for path in paths]


class Worktree:
    """Every method blocks on git: the manager calls them from a thread."""

    def __init__(self, team: Team, run: Run) -> None:
        self.team, self.run, self.path = team, run, Path(run.worktree)
        self.ignored_files = self.path.with_suffix(".ignored")  # where they wait while the work is judged
        self.repository = Git(team.repository)
        self.team_paths = sorted({".team", str(team.folder.relative_to(team.repository))})

    def git_with(self, index: Path | None = None) -> Git:
        excludes = excludes_file(self.team, self.run.id)
        config = [f"core.excludesFile={excludes}"] if excludes.exists() else []
        config.append("rerere.enabled=false")  # a recorded resolution would hide a conflict from the lead
        if not self.is_sandboxed or RPC_DIR_VARIABLE in os.environ:  # with a box, we are inside already
            return Git(self.path, *config, index=index)
        # Hooks and filters run the agents' files. No signer is in reach; the commit that lands is signed.
        confined = sandbox_argv(self.team, self.run, writable=[index.parent] if index else [])
        return Git(self.path, *config, "commit.gpgSign=false", index=index, sandbox_argv=confined)

    @property
    def git(self) -> Git:
        return self.git_with()

    @property
    def is_sandboxed(self) -> bool:
        return live_settings(self.team).settings.sandbox

    @property
    def is_sound(self) -> bool:
        """Without its `.git`, a git command here could act on some repository above."""
        return (self.path / ".git").is_file() and (git_folder(self.path) / OWNER_FILE).is_file()

    def base_tip(self) -> str:
        if tip := self.repository.branch_sha(self.run.base):
            return tip
        raise TeamError(f"There is no branch {self.run.base!r} to land on. Create it, or abort the task.")

    def create(self, *, at: str = "", mend: bool = False) -> None:
        """On the task's branch, or detached `at` a commit. To `mend` keeps a broken worktree's files."""
        if self.is_sound:
            return
        remains = self.set_aside("broken") if self.path.exists() else None
        self._add(at)
        self.git("read-tree", "HEAD")
        self.hide_team()
        if mend and remains:
            for entry in remains.iterdir():
                if entry.name not in (".git", ".team"):
                    entry.rename(self.path / entry.name)
            self.git.run("checkout-index", "--all", "--quiet")  # only what is missing
            delete(remains)
        else:
            self.git("checkout", "--quiet", "--force")
        links.remove_folder(self.path)
        links.create_symlinks(self.team, self.run.id, self.path)
        atomic_write(git_folder(self.path) / OWNER_FILE, os.fsencode(self.team.root), durable=False)

    def copy_in(self, globs: tuple[str, ...]) -> list[str]:
        """Copy the untracked files that `copy` and `.worktreeinclude` name."""
        root, others = self.team.repository, ("ls-files", "--others")
        patterns = [f":(glob){glob.rstrip('/')}{inside}" for glob in globs for inside in ("", "/**")]
        names = self.repository.paths(*others, "--", *patterns) if patterns else []
        if (root / ".worktreeinclude").is_file():
            names += self.repository.paths(*others, "--ignored", "--exclude-from=.worktreeinclude")
        copied = sorted({name for name in names if not self.is_team_path(name) and not name.endswith("/")})
        for name in copied:
            target = self.path / name
            if not os.path.lexists(target) and target.parent.resolve().is_relative_to(self.path):
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(root / name, target, follow_symlinks=(root / name).is_file())
        return copied

    def exclude_ours(self) -> None:
        """Our excludes file replaces the user's global one, so it begins with theirs."""
        if ours := self.run.copied + self.run.set_up:
            config = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
            theirs = Path(
                self.repository.query("config", "--path", "core.excludesFile") or config / "git/ignore"
            )
            lines = "".join("\n/" + re.sub(r"[][*?\\ ]", r"\\\g<0>", name) for name in ours)
            before = theirs.read_bytes() if theirs.is_file() else b""
            atomic_write(excludes_file(self.team, self.run.id), before + lines.encode() + b"\n")

    def is_team_path(self, name: str) -> bool:
        return any(name == folder or name.startswith(f"{folder}/") for folder in self.team_paths)

    def hide_team(self) -> None:
        """Make git blind to the tracked files of `.team/`, and to nothing else that is here."""
        entries = [(line[0], line[2:]) for line in self.git.paths("ls-files", "-v")]
        showing = [name for tag, name in entries if tag in "Hh" and name.startswith(".team/")]
        hidden = [name for tag, name in entries if tag in "hSs" and not name.startswith(".team/")]
        hidden = [
            name for name in hidden if os.path.lexists(self.path / name)
        ]  # the rest is a sparse checkout
        changes = (
            ("--skip-worktree", showing),
            ("--no-skip-worktree", hidden),
            ("--no-assume-unchanged", hidden),
        )
        for flag, names in changes:
            if names:
                self.git("update-index", flag, "-z", "--stdin", stdin="\0".join([*names, ""]))

    @contextmanager
    def without_links(self) -> Iterator[None]:
        links.remove_symlinks(self.team, self.run.id, self.path)
        try:
            yield
        finally:
            if (self.path / ".team").exists():  # git has written tracked files there
                self.hide_team()
                links.remove_folder(self.path)
            links.create_symlinks(self.team, self.run.id, self.path)

    def clear_stale_locks(self) -> None:
        """What a killed git left. Call it only when nothing of the task's is at work."""
        own, common = git_folder(self.path), common_git_folder(self.path)
        for lock in (own / "index.lock", own / "HEAD.lock", common / f"refs/heads/{self.run.branch}.lock"):
            if lock.exists():
                time.sleep(1)  # a person's own git would have finished
                lock.unlink(missing_ok=True)

    def restore(self, commit: str) -> None:
        """Back to a commit on the task's branch, undoing whatever was done here since."""
        self.clear_stale_locks()
        with self.without_links():
            self.git("checkout", "--quiet", "--force", "-B", self.run.branch, commit)
            self.git("clean", "-ffdq")

    def changes_since(self, commit: str) -> tuple[list[str], list[str]]:
        """The tracked files that differ from this commit, and the untracked ones."""
        lines = self.git.paths(
            "status", "--porcelain=v2", "--branch", "--no-renames", "--untracked-files=normal"
        )
        changed = [line.split(" ", 8)[8] for line in lines if line[0] in "1u"]
        moved = [] if f"# branch.oid {commit}" in lines else ["(HEAD has moved)"]
        untracked = [line[2:] for line in lines if line[0] == "?"]
        return moved + [name for name in changed if not self.is_team_path(name)], untracked

    def set_aside(self, why: str) -> Path:
        return self.path.rename(self.path.with_name(f"{self.path.name}.{why}-{time.time_ns() // 10**6}"))

    def remove(self) -> None:
        if self.path.is_dir():
            links.remove_symlinks(self.team, self.run.id, self.path)
        delete(self.path)
        delete(self.ignored_files)
        with REGISTRY:  # not `prune`, which would also forget the user's own unmounted worktrees
            self.repository.run("worktree", "remove", "--force", "--force", str(self.path))

    def _add(self, at: str) -> None:
        branch, base = self.run.branch, f"refs/heads/{self.run.base}"
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if self.path.is_relative_to(self.team.repository):
            atomic_write(self.path.parent / ".gitignore", "*\n", durable=False)
        add = ("worktree", "add", "--quiet", "--no-checkout", "--force", "--force")
        with REGISTRY:
            if at:
                self.repository(*add, "--detach", str(self.path), at)
            elif not (new := self.repository.run(*add, "--no-track", "-b", branch, str(self.path), base)).ok:
                self.base_tip()
                if not self.repository.branch_sha(branch):
                    raise TeamError(f"git cannot make the branch {branch}: {new.output}")
                self.repository(*add, str(self.path), branch)


def delete(path: Path) -> None:
    """A file or a whole folder. Some tools make their caches read-only."""
    if path.is_symlink() or path.is_file():
        path.unlink()
    shutil.rmtree(path, ignore_errors=True)
    for parent, _, _ in os.walk(path):
        os.chmod(parent, stat.S_IRWXU)
    shutil.rmtree(path, ignore_errors=True)
