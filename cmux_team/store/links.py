"""The `.team/` inside a worktree: a folder of links to the live one, with the task's own `output`.

Each `output` here is the name of a folder in `.team/output/`. See `output_name`.
"""

import shutil
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp

from cmux_team.store.files import atomic_write
from cmux_team.store.team import Team

_COPIED = {".gitignore", "team.json"}
# git takes a link for a file, and so ignores everything here. Gemini CLI takes it for a folder, and would
# refuse to read below one that is ignored.
_IGNORED = "*\n!/*/\n!/*/**\n"


def own_folders(team: Team, output: str) -> list[Path]:
    """Where an agent may write, besides its worktree."""
    return [*([team.output(output)] if output else []), team.artifacts, team.specs]


def create_symlinks(team: Team, output: str, worktree: Path) -> None:
    """Safe to repeat while agents work: only what is broken is laid again."""
    folder = worktree / ".team"
    if folder.is_symlink() or folder.is_file():
        folder.unlink()
    folder.mkdir(exist_ok=True)
    atomic_write(folder / ".gitignore", _IGNORED, durable=False)
    for own in own_folders(team, output):
        own.mkdir(parents=True, exist_ok=True)
    for name, target in _targets(team, output).items():
        link = folder / name
        if not (link.is_symlink() and link.readlink() == target):
            _rescue(team, output, link)
            link.symlink_to(target)
    if team.settings_file.exists():
        atomic_write(folder / "team.json", team.settings_file.read_bytes(), mode=0o444, durable=False)


def remove_symlinks(team: Team, output: str, worktree: Path) -> None:
    """git must not meet the links: it would write through them, or refuse to."""
    folder = worktree / ".team"
    if folder.is_dir() and not folder.is_symlink():
        for path in folder.iterdir():
            if path.name not in _COPIED:
                _rescue(team, output, path)
    remove_folder(worktree)


def remove_folder(worktree: Path) -> None:
    """Drop the worktree's `.team/` when all it holds is what git put there."""
    folder = worktree / ".team"
    if folder.is_symlink():
        folder.unlink()
    shutil.rmtree(folder, ignore_errors=True)


def _targets(team: Team, output: str) -> dict[str, Path]:
    shared = (team.tasks, team.state_file, team.specs, team.artifacts)
    return {path.name: path for path in shared} | {"output": team.output(output)}


def _rescue(team: Team, output: str, path: Path) -> None:
    """Clear a link's place. What an agent wrote there after breaking the link is kept."""
    if path.is_symlink():
        path.unlink()
        return
    if path.name == "output" and path.is_dir():
        for written in list(filter(Path.is_file, path.iterdir())):
            atomic_write(team.output(output) / written.name, written.read_bytes())
            written.unlink()
        with suppress(OSError):
            path.rmdir()
    if path.exists():
        shutil.move(path, mkdtemp(prefix="rescued-", dir=team.output(output)))
