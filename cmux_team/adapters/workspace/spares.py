"""Reuses the files of a removed worktree for a later task. In a large repository, writing them is slow.

Only the files that nothing has touched since git wrote them are kept, with the index of that moment. All
else is new, the worktree's git folder included, so nothing that the earlier task did can carry over.
"""

import os
import shutil
import stat
import threading
from contextlib import suppress
from pathlib import Path

from cmux_team.store.team import common_git_folder, git_folder

SPARES = ".spares"
MIN_INDEX_BYTES = 20_000  # about 250 files; fewer are quicker to write again
_LOCK = threading.Lock()


def record_checkout(worktree: Path) -> None:
    """Call it when git has written the files, and before anything else can touch them."""
    index, saved = git_folder(worktree) / "index", _saved_index(worktree.parent, worktree)
    saved.unlink(missing_ok=True)
    if index.exists() and index.stat().st_size >= MIN_INDEX_BYTES:
        saved.parent.mkdir(exist_ok=True)
        shutil.copy2(index, saved)


def forget_checkout(worktrees: Path, folder: Path) -> None:
    with suppress(FileNotFoundError):
        _saved_index(worktrees, folder).unlink()


def keep_as_spare(worktrees: Path, removed: Path, limit: int) -> bool:
    """Keep a removed worktree for reuse. Return False if it is of no use, or there are enough."""
    try:
        saved = _saved_index(worktrees, removed)
        if len(_list_spares(worktrees)) >= limit:
            return False
        _delete_touched(removed, saved.stat().st_ctime_ns, stat.S_IMODE(saved.parent.stat().st_mode))
        removed.rename(saved.with_suffix(""))
    except OSError:
        return False
    return True


def fill_from_spare(worktree: Path) -> bool:
    """Move a spare's files and index into a worktree that has none. False if there is no spare."""
    own, config = git_folder(worktree), common_git_folder(worktree) / "config"
    with _LOCK:
        for spare in _list_spares(worktree.parent):
            saved = spare.with_suffix(".index")
            # Newer settings may have git write a file in another way.
            if not saved.exists() or saved.stat().st_ctime_ns <= config.stat().st_mtime_ns:
                shutil.rmtree(spare, ignore_errors=True)
                saved.unlink(missing_ok=True)
                continue
            (worktree / ".git").rename(spare / ".git")
            spare.rename(worktree)
            shutil.move(saved, own / "index")
            return True
    return False


def _saved_index(worktrees: Path, folder: Path) -> Path:
    """Where a folder's index is saved. Its name is the inode, which stays when the folder is moved."""
    return worktrees / SPARES / f"{folder.stat().st_ino}.index"


def _list_spares(worktrees: Path) -> list[Path]:
    return [path for path in (worktrees / SPARES).glob("*") if not path.suffix]


def _delete_touched(folder: Path | str, since_ns: int, folder_mode: int) -> bool:
    """Delete each file whose ctime, which no program can set, has moved. Return whether any is left."""
    if stat.S_IMODE(os.stat(folder).st_mode) != folder_mode:
        os.chmod(folder, folder_mode)
    has_files = False
    for entry in list(os.scandir(folder)):
        if entry.is_dir(follow_symlinks=False):
            if _delete_touched(entry.path, 0 if entry.name == ".git" else since_ns, folder_mode):
                has_files = True
            else:
                os.rmdir(entry.path)
        elif entry.name == ".git" or entry.stat(follow_symlinks=False).st_ctime_ns >= since_ns:
            os.unlink(entry.path)
        else:
            has_files = True
    return has_files
