"""A skill's files as a whole: copied without following a link out of their source, and fingerprinted."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from cmux_team.errors import TeamError
from cmux_team.skills.skill import NOT_CONTENT, files_under

MAX_ENTRIES = 10_000
MAX_BYTES = 200 * 1024 * 1024


def confined(path: Path, boundary: Path) -> Path:
    """Where `path` really is, which must be among the files of `boundary`."""
    real, top = Path(os.path.realpath(path)), boundary.resolve()
    if not real.is_relative_to(top) or ".git" in (part.lower() for part in real.relative_to(top).parts):
        shown = os.path.relpath(path, boundary)
        raise TeamError(f"{shown} leads out of {boundary.name}, to {real}. Put a copy in its place.")
    return real


def copy(folder: Path, target: Path, boundary: Path) -> None:
    """The copy has plain files only: a link within `boundary` becomes what it leads to."""
    size = 0
    for count, (source, destination) in enumerate(_entries(folder, target, boundary, ()), 1):
        size += source.stat().st_size
        if count > MAX_ENTRIES or size > MAX_BYTES:
            limits = f"{MAX_ENTRIES:,} files and {MAX_BYTES // 2**20} MB"
            raise TeamError(f"{folder.name} is over the limits of {limits}. Remove what it does not need.")
        if source.is_dir():
            destination.mkdir()
        else:
            shutil.copyfile(source, destination)
            destination.chmod(0o755 if source.stat().st_mode & 0o100 else 0o644)


def digest(folder: Path) -> str:
    whole = hashlib.sha256()
    for path in files_under(folder):
        content = (folder / path).read_bytes() if (folder / path).is_file() else b""
        # git may change the line ends of a committed skill, which is no edit.
        whole.update(os.fsencode(path) + b"\0" + hashlib.sha256(content.replace(b"\r\n", b"\n")).digest())
    return whole.hexdigest()


def _entries(
    path: Path, target: Path, boundary: Path, above: tuple[Path, ...]
) -> Iterator[tuple[Path, Path]]:
    real = confined(path, boundary)
    if real in above or not (os.path.isdir(real) or os.path.isfile(real)):
        raise TeamError(f"{os.path.relpath(path, boundary)} is a loop, a broken link or a device. Remove it.")
    yield real, target
    for name in sorted(os.listdir(real)) if real.is_dir() else []:
        if name not in NOT_CONTENT and name.lower() != ".git":
            yield from _entries(path / name, target / name, boundary, (*above, real))
