"""Whole-file writes and advisory locks, which everything in `.team/` goes through."""

import fcntl
import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import msgspec

from cmux_team.errors import TeamError

T = TypeVar("T")


def read_text(path: Path, limit: int | None = None) -> str:
    """A text file as people save it: a BOM is dropped and any line ending becomes `\\n`."""
    if limit is not None and path.stat().st_size > limit:
        raise TeamError(f"{path} is larger than the limit of {limit:,} bytes. Shorten or split it.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise TeamError(f"{path}, line {line}: this is not UTF-8 text. Save it as UTF-8.") from None


def read_regular_file(path: Path, limit: int) -> str:
    """Like `read_text`, for a file that was found in a folder. Reading a FIFO would never end."""
    if not stat.S_ISREG(path.stat().st_mode):
        raise TeamError(f"{path} is not a regular file. Remove it, or rename it.")
    return read_text(path, limit)


def atomic_write(
    path: Path, content: str | bytes, *, mode: int = 0o666, durable: bool = True, replace: bool = True
) -> None:
    """Replace a file so that a reader, a crash or a full disk finds the old one or the new one.

    What can be derived again need not be `durable`, which saves the wait for the disk.
    Without `replace`, a file that exists raises `FileExistsError`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{os.urandom(6).hex()}.tmp")
    try:
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            if durable:
                os.fsync(file.fileno())
        if replace:
            temporary.replace(path)
        else:
            os.link(temporary, path)
            temporary.unlink()
    except OSError as error:
        temporary.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from None


def write_record(path: Path, record: object, *, mode: int = 0o666, durable: bool = True) -> None:
    atomic_write(path, msgspec.json.encode(record), mode=mode, durable=durable)


def read_record(path: Path, kind: type[T]) -> T | None:
    """One of our own JSON files, or None if it is not there."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except FileNotFoundError:
        return None
    except msgspec.DecodeError as error:
        raise TeamError(f"{path} is damaged ({error}). Restore it, or delete it.") from None


def read_or_none(path: Path, kind: type[T]) -> T | None:
    """A record that can be derived again, so that damage is as good as absence."""
    try:
        return read_record(path, kind)
    except TeamError:
        return None


def file_signature(path: Path | str) -> str:
    """Changes whenever the file does; empty if there is none."""
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return ""
    return f"{status.st_ino}-{status.st_size}-{status.st_mtime_ns}"


def open_lock(path: Path) -> int:
    path.parent.mkdir(parents=True, exist_ok=True)
    return os.open(path, os.O_RDONLY | os.O_CREAT, 0o666)


def try_lock(descriptor: int, *, shared: bool = False) -> bool:
    """Take the lock without waiting. Return False if another process is in the way."""
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def lock_within(descriptor: int, seconds: float) -> bool:
    """Like `try_lock`, but keep trying for this long."""
    deadline = time.monotonic() + seconds
    while not try_lock(descriptor):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True


@contextmanager
def locked(path: Path, *, shared: bool = False) -> Iterator[int]:
    descriptor = open_lock(path)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
        yield descriptor
    finally:
        os.close(descriptor)


def is_locked(path: Path, *, shared: bool = False) -> bool:
    """Whether a living process holds this lock. Unlike a stored pid, it cannot outlive its owner.

    Say `shared` if that is how its holders take it.
    """
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        return not try_lock(descriptor, shared=not shared)
    finally:
        os.close(descriptor)
