"""Where a team is, and where each of its files lives: in `.team/`, or in the git folder."""

import os
import zlib
from contextlib import AbstractContextManager
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from cmux_team.errors import TeamError
from cmux_team.store.files import locked, read_text

FORMAT = 2
# A file in a worktree's own git folder, which nothing done to the worktree's files can remove.
OWNER_FILE = "cmux-team-root"


@lru_cache
def _join(root: Path, relative: str) -> Path:
    """Join a path once and remember it. That is slow, and the manager asks for the same few all the time."""
    return root / relative


@lru_cache
def _run_folder(root: Path) -> Path:
    """The team's folder in the git folder. Its name does not depend on where the repository is."""
    if not (repository := find_repository(root)):
        return root / ".team/run"
    place = os.fsencode(root.relative_to(repository))
    return (
        git_folder(repository) / "cmux-team" / ("team" if place == b"." else f"team-{zlib.crc32(place):08x}")
    )


class Team(NamedTuple):
    """The folder that holds `.team/`."""

    root: Path

    @property
    def folder(self) -> Path:
        return _join(self.root, ".team")

    @property
    def settings_file(self) -> Path:
        return self.folder / "team.json"

    @property
    def state_file(self) -> Path:
        return self.folder / "task-state.json"

    @property
    def format_file(self) -> Path:
        return self.folder / "format"

    @property
    def tasks(self) -> Path:
        return self.folder / "tasks"

    @property
    def specs(self) -> Path:
        return self.folder / "specs"

    @property
    def artifacts(self) -> Path:
        return self.folder / "artifacts"

    @property
    def roles(self) -> Path:
        return self.folder / "roles"

    @property
    def skills(self) -> Path:
        return self.folder / "skills"

    @property
    def templates(self) -> Path:
        return self.folder / "templates"

    @property
    def traces(self) -> Path:
        return self.run / "traces"

    @property
    def logs(self) -> Path:
        return self.folder / "logs"

    @property
    def outputs(self) -> Path:
        return self.folder / "output"

    @property
    def run(self) -> Path:
        """Holds the history and the live state. It is in the git folder, where `git clean` does not reach."""
        return _run_folder(self.root)

    @property
    def history_file(self) -> Path:
        return _join(self.run, "history.db")

    @property
    def manager_lock_file(self) -> Path:
        return self.run / "manager.lock"

    @property
    def git_trace(self) -> Path:
        """Where git records the commands that tasks run."""
        return self.run / "git-trace.jsonl"

    @property
    def key(self) -> str:
        """Tells this team from every other on the machine, in eight characters."""
        return f"{zlib.crc32(os.fsencode(self.root)):08x}"

    @property
    def repository(self) -> Path:
        return find_repository(self.root) or self.root

    def output(self, task_id: str) -> Path:
        return self.outputs / task_id

    def ensure_history(self) -> None:
        """Create the history if there is none, from whatever an earlier version has stored."""
        if not self.history_file.exists():
            from cmux_team.store.upgrade import create_history

            create_history(self)

    def lock(self) -> AbstractContextManager[int]:
        """The one lock that writers of shared files take. It is not re-entrant."""
        return locked(self.run / "team.lock")


def find_repository(start: Path) -> Path | None:
    # Not any `.git`: Codex's sandbox makes an empty one in each folder that it may write to.
    entries = (folder / ".git" for folder in (start, *start.parents))
    return next((entry.parent for entry in entries if entry.is_file() or (entry / "HEAD").exists()), None)


def git_folder(checkout: Path) -> Path:
    """A checkout's own git folder, which for a worktree is elsewhere."""
    entry = checkout / ".git"
    if entry.is_file():
        return checkout / os.fsdecode(entry.read_bytes()).removeprefix("gitdir: ").rstrip("\n")
    return entry


def common_git_folder(checkout: Path) -> Path:
    """The git folder that a checkout shares with every worktree of its repository."""
    own = git_folder(checkout)
    pointer = own / "commondir"
    return (own / os.fsdecode(pointer.read_bytes()).strip()).resolve() if pointer.exists() else own.resolve()


def nearest_team(start: Path | None = None) -> Team | None:
    here = (start or Path.cwd()).resolve()
    repository = find_repository(here)
    if repository and (owner := git_folder(repository) / OWNER_FILE).is_file():
        candidates = [Path(os.fsdecode(owner.read_bytes()))]
    elif not repository and (named := os.environ.get("CMUX_TEAM_ROOT")):
        candidates = [Path(named).resolve()]
    else:
        candidates = [up for up in (here, *here.parents) if up.is_relative_to(repository or here.anchor)]
    for team in map(Team, candidates):
        if team.folder.is_dir() or team.history_file.exists():  # `git clean` may have deleted all of `.team/`
            _refuse_newer_format(team)
            return team
    return None


def find_team(start: Path | None = None, *, upgrade: bool = True) -> Team:
    if team := nearest_team(start):
        if upgrade:
            team.ensure_history()
        return team
    raise TeamError("There is no .team/ here. Run `cmux-team init` in your git repository.")


def _refuse_newer_format(team: Team) -> None:
    found = read_text(team.format_file).strip() if team.format_file.exists() else str(FORMAT)
    if not found.isdecimal():
        raise TeamError(f"{team.format_file} should hold a number, such as {FORMAT}. Restore it from git.")
    if int(found) > FORMAT:
        raise TeamError(
            f"{team.folder} is in format {found}, and this cmux-team reads up to {FORMAT}. Upgrade cmux-team."
        )
